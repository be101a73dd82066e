"""Instructions, plans, longer actions, checks and ports, through the real command."""

import socket
import subprocess

from tests.harness import assert_clear_failure, of_type
from tests.scripted import bash, py


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_instructions_come_from_the_user_and_then_from_the_root_down(codeact):
    root = codeact.workspace
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    write(codeact.home, {"AGENTS.md": "rule-user"})
    write(root, {"AGENTS.md": "rule-root", "CLAUDE.md": "rule-unused", ".env": "rule-secret"})
    write(root, {"a/b/AGENTS.md": " \n", "a/b/CLAUDE.md": "\ufeffrule-own\r\n"})
    (root / "a/AGENTS.md").symlink_to("../.env")
    codeact.workspace = root / "a/b"
    codeact.run("ok")
    words = codeact.model.everything_told().split()
    assert [word for word in words if "rule-" in word] == ["rule-user", "rule-root", "rule-own"]


def test_a_subfolders_instructions_come_once_when_the_model_works_there(codeact):
    folders = ("named", "api", "web", "web/ui", "apiary")
    write(codeact.workspace, {f"{name}/AGENTS.md": f"rule-{name}." for name in folders})
    script = [bash("ls api/"), bash("ls ./api; cd web"), py("open('ui/new', 'w')"), "ok"]
    codeact.run(*script, task="Mend named/file.py.")
    told = "\n".join(map(str, codeact.model.requests[-1]["messages"]))
    assert [told.count(f"rule-{name}.") for name in folders] == [1, 1, 1, 1, 0]
    assert "rule-named" in codeact.model.last_told(0)
    assert "rule-web/ui" not in codeact.model.last_told(2)


def test_a_plan_can_read_and_run_but_changes_nothing_until_it_is_accepted(codeact, tmp_path):
    write(codeact.workspace, {"app.py": "damson"})
    subprocess.run(["git", "init", "-q"], cwd=codeact.workspace, check=True)
    (shared := tmp_path / "shared").mkdir()
    trying = (
        "touch early /shared/early; git commit -qm early --allow-empty; cat app.py $CODEACT_STDIN"
    )
    script = [bash(trying), py("agent('touch early')"), "1. Do it.", bash("touch late"), "ok"]
    flags = ["--plan", "--git-commit", "--mount", f"{shared}:/shared:rw"]
    assert codeact.run(*script, flags=flags, input="piped").stdout == "ok\n"
    assert "damsonpiped" in codeact.model.last_told(1)
    assert {path.name for path in tmp_path.rglob("*")} & {"early", "late"} == {"late"}
    assert (codeact.workspace / "late").exists()
    assert not list((codeact.workspace / ".git/refs/heads").iterdir())


def test_without_a_sandbox_a_plan_runs_nothing(cli):
    cli.run(bash("touch early"), "1. Do it.", "ok", flags=["--plan", "--sandbox", "host"])
    assert "nothing will run" in cli.model.last_told(1)
    assert not (cli.workspace / "early").exists()


def test_an_action_can_have_more_time_up_to_the_users_limit(codeact):
    script = [bash("sleep 60"), bash("# timeout: 4\nsleep 1"), py("# timeout: 99\nwhile 1: pass")]
    events = codeact.events(*script, "ok", flags=["--timeout", 0.5, "--max-timeout", 5])
    short, longer, longest = of_type(events, "observation")
    assert "`# timeout: SECONDS`, up to 5." in short["output"]
    assert longer["status"] == "ok"
    assert "limit of 5 s" in longest["output"]
    assert "# timeout: SECONDS" in codeact.model.requests[0]["messages"][0]["content"]


def test_a_failed_check_names_the_variables_that_it_did_not_get(codeact):
    script = [bash("export MODE=on; cd /tmp"), "done", bash("touch /workspace/ok"), "done"]
    done = codeact.run(*script, flags=["--check", 'test -e ok -o "$MODE" = on'])
    assert done.returncode == 0
    assert "environment variables: MODE." in codeact.model.last_told(2)


def test_the_whole_output_of_a_long_check_is_kept_in_a_file(codeact):
    script = ["done", bash("wc -l </var/tmp/codeact/output-check.txt; touch ok"), "done"]
    assert codeact.run(*script, flags=["--check", "seq 99999; test -e ok"]).returncode == 0
    assert "all of it is in /var/tmp/codeact/output-check.txt" in codeact.model.last_told(1)
    assert "99999" in codeact.model.last_told(2)


def test_a_port_that_is_taken_fails_before_any_call(codeact):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = codeact.run(flags=["--publish", taken.getsockname()[1]])
    assert_clear_failure(done, 2, "already in use", "OTHER:")
    assert not codeact.model.requests
