"""Renaming or removing one of these fields takes a new format and a migration."""

import dataclasses

import pytest

from codeact_cli.core import records
from codeact_cli.store.codec import TYPES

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
    "checkpointed": "time",
    "changed": "changes",
    "git_changed": "change time",
    "saved": "state",
    "copied": "waiting waiting_in_git",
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
def test_the_fields_of_format_2_stay_and_later_ones_are_optional(kind, pinned):
    fields = dataclasses.fields(kind)
    required = {field.name for field in fields if field.default is dataclasses.MISSING}
    assert required <= set(pinned.split()) <= {field.name for field in fields}
