"""What a released codeact stored must open whole in every later one."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from codeact_cli.core import records
from codeact_cli.store.codec import TYPES
from tests.scripted import py

SAMPLES = Path(__file__).parent / "samples"
EVENTS = {
    "session_started": "id model sandbox",
    "briefed": "messages",
    "asked": "task attachments images preface",
    "typed": "action",
    "replied": "step text usage thoughts calls",
    "action_started": "step action origin",
    "observed": "step observation origin",
    "called": "name arguments seconds error",
    "delegated": "agent action observation",
    "told": "text by_user",
    "cleared": "",
    "shrunk": "spared_steps size replies_too",
    "summarised": "spared_steps summary",
    "retracted": "steps remark",
    "finished": "result",
    "checkpointed": "snapshot time",
    "changed": "changes",
    "git_changed": "change time",
    "saved": "state",
    "copied": "snapshot protected waiting waiting_in_git",
    "equipped": "image setup packages layers",
    "contacted": "host port allowed reason",
    "undone": "",
    "redone": "",
}
RECORDS = {
    records.Action: "language code call_id",
    records.Observation: "status output seconds note refused_import has_run images",
    records.Answer: "value as_json",
    records.Thoughts: "text signed_blocks",
    records.ToolCall: "id name arguments",
    records.Message: "role text thoughts images calls call_id",
    records.Usage: "input_tokens output_tokens cost",
    records.Result: "status answer steps usage reason exit_status",
}


@pytest.mark.parametrize(
    ("kind", "pinned"), [*((TYPES[name], f) for name, f in EVENTS.items()), *RECORDS.items()]
)
def test_the_fields_of_format_1_stay_and_later_ones_are_optional(kind, pinned):
    fields = dataclasses.fields(kind)
    required = {field.name for field in fields if field.default is dataclasses.MISSING}
    assert required <= set(pinned.split()) <= {field.name for field in fields}


def test_its_conversation_variables_and_functions_come_back(codeact):
    shutil.copytree(SAMPLES / "format-1", codeact.home, dirs_exist_ok=True)
    (session,) = (codeact.home / "sessions").iterdir()
    done = codeact.run(py("final_answer(area(side))"), flags=["-r", session.name, "-C", "."])
    assert (done.stdout, "Damaged" in done.stderr) == ("9\n", False)
    assert "Measure the square" in codeact.model.everything_told()


def test_its_turns_are_undone_a_killed_one_too_and_its_copy_is_applied(cli):
    def texts():
        return {p.name: p.read_text().strip() for p in cli.workspace.rglob("[!.]*") if p.is_file()}

    shutil.copytree(SAMPLES / "checkpoints-1", cli.home, dirs_exist_ok=True)
    copied, _, killed = sorted((cli.home / "sessions").iterdir())
    (copied / "copy/gitignore").rename(copied / "copy/.gitignore")
    shutil.copytree(copied / "copy", cli.workspace, dirs_exist_ok=True)
    (cli.workspace / "b").unlink()
    for name, text in [("a", "2\n"), ("made", "new\n")]:
        (cli.workspace / name).write_text(text)
    for path in (*cli.workspace.rglob("*"), *(copied / "copy").rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (killed / "log.jsonl").touch()

    assert cli("undo", killed.name, "-C", ".").returncode == 0
    assert texts() == {"a": "1", "rows": "rows"}
    assert (cli("undo").returncode, cli("apply").returncode) == (0, 0)
    assert texts() == {"a": "0", "b": "copied", "rows": "rows"}
