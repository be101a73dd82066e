import subprocess
import sys
from pathlib import Path

from codeact_cli.serve.gate import MAX_BODY
from tests.scripted import bash, py
from tests.serve.service import assert_refused


def test_every_route_needs_the_token_and_the_servers_own_name(serve):
    service = serve("--server-name", "Agents.example")
    session = service.open()
    paths = service.get("/openapi.json").json()["paths"]
    probe = service.get("/health", headers={"Authorization": "", "Host": "agent.internal:8765"})
    assert (probe.status_code, probe.json()) == (200, {"status": "ok"})
    del paths["/health"]
    routes = [(m, p.replace("/sessions/{id}", session)) for p in paths for m in paths[p]]
    assert len(routes) == 22
    for method, path in [*routes, ("get", "/nowhere")]:
        for wrong in ("", "Bearer wrong", f"Basic {service.token}", b"Bearer \xe9"):
            assert_refused(service.request(method, path, headers={"Authorization": wrong}), 401)
        for foreign in ({"Host": "evil.example"}, {"Origin": "http://evil.example"}):
            assert_refused(service.request(method, path, headers=foreign), 403, "evil.example")
    for foreign in ({"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Host": "[x"}):
        assert_refused(service.get(session, headers=foreign), 403)
    for own in ({"Host": "agents.example"}, {"Host": "localhost:1"}, {"Origin": service.url}):
        assert service.get(session, headers=own).json()["state"] == "ready"


def test_bad_requests_name_their_cause_and_harm_nothing(serve, codeact, tmp_path):
    (tmp_path / "private").write_text("secret")
    (codeact.workspace / ".env").write_text("KEY=secret")
    (codeact.workspace / "link").symlink_to(tmp_path / "private")
    service = serve("--max-sessions", 1)
    session = service.open()
    service.ask(session, py("kept = 7; final_answer(0)"))
    turns, events = f"{session}/turns", service.events(session)
    for content, status, word in [
        (b'{"task": ', 400, "not JSON"),
        (b'{"task": "\xff"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"", 400, "JSON object"),
        (b" " * (MAX_BODY + 1), 413, "32 MB"),
        (iter([b" " * MAX_BODY, b" "]), 413, "32 MB"),
    ]:
        assert_refused(service.post(turns, content=content), status, word)
    for body, status, word in [
        ({"task": " "}, 400, "`task` must be text"),
        ({"network": "full"}, 400, "unknown field, `network`"),
        ({"schema": "yes"}, 400, "must be a JSON Schema"),
        ({"schema": {"type": "whole"}}, 400, "not a JSON Schema"),
        ({"files": {"..": ""}}, 400, "cannot name a file"),
        ({"files": {"a": {"base64": "a"}}}, 400, "`files` must be names"),
        ({"files": ["absent"]}, 400, "No such file"),
        ({"files": [".env"]}, 400, "hidden"),
        ({"files": ["link"]}, 400, "leads out"),
        ({"files": ["../private"]}, 403, "in the workspace"),
        ({"files": [str(tmp_path / "private")]}, 403, "in the workspace"),
    ]:
        assert_refused(service.post(turns, json={"task": "x", **body}), status, word)
    assert_refused(service.post("/sessions/nobody/turns", json={"task": "x"}), 404, "nobody")
    assert_refused(service.post("/sessions"), 429, "--max-sessions")
    assert_refused(service.put(session), 405, "no route PUT")
    assert_refused(service.get(f"{session}/events", headers={"Last-Event-ID": "99"}), 400, "99")
    assert service.events(session) == events
    saved_with_a_mark = '{"task": "Go on."}'.encode("utf-8-sig")
    codeact.model.script += [py("final_answer(kept)")]
    assert service.post(turns, content=saved_with_a_mark).json()["answer"] == 7


def test_a_workspace_gives_no_more_than_the_servers_own(serve, codeact, tmp_path):
    root = codeact.workspace
    for folder in ("app", "vault", ".git/hooks"):
        (root / folder).mkdir(parents=True)
    (root / ".codeactignore").write_text("vault/\n*.pem\n")
    (root / "app/key.pem").write_text("secret")
    (root / "app/plain").write_text("plain")
    (root / "link").symlink_to(tmp_path)
    service = serve("--idle-timeout", 1)
    for outside in ("..", str(tmp_path), "link", "app/../..", "vault", ".git/hooks"):
        assert_refused(service.post("/sessions", json={"workspace": outside}), 403)
    assert_refused(service.post("/sessions", json={"workspace": "absent"}), 400, "not a folder")
    assert service.get("/sessions").json() == []

    session = service.open(workspace=str(root / "app"))
    service.ask(session, bash("cat plain key.pem"), "Done.")
    assert "plain" in codeact.model.last_told()
    assert "secret" not in codeact.model.last_told()
    service.wait_until(session, "asleep")
    (root / "app").rename(root / "moved")
    (root / "app").symlink_to(tmp_path)
    assert_refused(service.post(f"{session}/turns", json={"task": "x"}), 403, "inside")


def test_the_routes_keep_to_their_document(serve, codeact, tmp_path):
    codeact.model.fallback = "true"
    service = serve("--max-sessions", 2)
    id = service.open().rpartition("/")[2]
    # A follower's stream never ends, and the session must last for the other routes to be reached.
    settings = f'[parameters]\n"path.id" = "{id}"\n"query.follow" = "false"\n'
    settings += '"path.name" = "diff"\n'  # The command `plan` would wait for an answer.
    (tmp_path / "schemathesis.toml").write_text(settings)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {service.token}", "--phases", "coverage,fuzzing"),
        *("--max-examples", "15", "--generation-deterministic", "--request-timeout", "60"),
        # The document cannot say which paths exist, nor which objects are JSON Schemas.
        *("--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all"),
    ]
    for selection in ("--exclude-operation-id", "--include-operation-id"):
        arguments = [*command, selection, "close_session"]
        done = subprocess.run(arguments, cwd=tmp_path, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert codeact.model.requests
