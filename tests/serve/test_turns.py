import base64
import json
import socket
import subprocess
import sys
from pathlib import Path

from tests.harness import eventually, of_type
from tests.scripted import Fail, Say, bash, py
from tests.serve.service import assert_refused, events_of, next_of
from tests.session.test_hooks import Hooks, on

EXAMPLES = Path(__file__).parents[2] / "examples"
WAIT_FOR_GO = (
    "import os, time\nopen('waiting', 'w')\nwhile not os.path.exists('go'): time.sleep(.02)"
)


def test_a_stream_is_the_events_of_json_with_the_text(serve, codeact):
    script = [Say(f"Let me see.\n{py('print(6 * 7)')}", "Hmm."), "It is 42."]
    printed = codeact.events(*script)
    service = serve()
    session = service.open()
    with service.streaming(session, *script) as response:
        events = list(events_of(response))
    assert [event["#"] for event in events] == list(range(1, len(events) + 1))
    kept = [e for e in events if e["type"] not in ("text", "reasoning", "reply_started")]
    printed[-1] |= {"files": [], "images": [], "verified": None}
    assert [[*event] for event in kept] == [[*event, "#"] for event in printed]
    assert events[-1] == {**printed[-1], "#": len(events)}
    assert f"/sessions/{events[0]['id']}" == session
    assert "".join(e["text"] for e in of_type(events, "text") if e["step"] == 2) == "It is 42."
    assert [event["text"] for event in of_type(events, "reasoning")] == ["Hmm."]
    assert service.events(session) == events
    assert service.events(session, after=5) == events[5:]
    assert service.ask(session, *script) == printed[-1]
    assert service.ask(session, Fail(400, "no such model"))["status"] == "failed"


def test_a_result_names_what_the_turn_made_and_a_client_can_fetch_it(serve, codeact):
    del codeact.environment["CODEACT_VERIFY"]
    (codeact.workspace / ".env").write_text("KEY=made-up")
    (codeact.workspace / "mine.txt").write_text("mine")
    service = serve("--copy", "--verify-with", "test -e out/a.py")
    session = service.open()
    plot = py("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")
    write = py("import os; os.mkdir('out'); open('out/a.py', 'w').write('x = 1')")
    result = service.ask(session, plot, write, "done")
    assert result["files"] == [{"path": "out/a.py", "change": "added", "ignored": False}]
    assert result["verified"]["complete"] and result["verified"]["fixed"]
    assert service.get(f"{session}/files/out/a.py").content == b"x = 1"
    (image,) = result["images"]
    assert service.get(f"{session}/images/{image}").content.startswith(b"\x89PNG")
    for other in ("files/.env", "files/mine.txt", "files/out", "files/%2e%2e/x", "images/a.png"):
        assert_refused(service.get(f"{session}/{other}"), 404, "The session has")
    assert service.ask(session, "Nothing.")["files"] == []


def test_history_diff_and_undo(serve, codeact):
    service = serve()
    session = service.open()
    assert_refused(service.post(f"{session}/undo"), 409, "no turn to undo")
    service.ask(session, py("n = 1; final_answer(n)"), task="first")
    service.ask(session, py("n = 2; open('a.txt', 'w').write('hi\\n')"), "Done.", task="second")
    assert "+++ b/a.txt\n@@ -0,0 +1 @@\n+hi\n" in service.get(f"{session}/diff").json()["diff"]
    history = service.get(f"{session}/history").json()
    assert [said["text"] for said in history if said["kind"] == "task"] == ["first", "second"]
    assert "Undid “second”" in service.post(f"{session}/undo").json()["notices"][0]
    assert not (codeact.workspace / "a.txt").exists()
    service.post(f"{session}/redo")
    assert (codeact.workspace / "a.txt").exists()
    service.post(f"{session}/undo")
    service.delete(f"{session}/history")
    assert service.get(f"{session}/history").json() == []
    assert service.ask(session, py("final_answer(n)"))["answer"] == 1


def test_what_is_not_utf8_or_a_float_arrives_whole(serve):
    service = serve()
    session = service.open()
    writing = bash(r"printf 'caf\xe9\n' > $'caf\xe9'")
    answering = py(
        "import decimal; final_answer(['\\udce9', decimal.Decimal('0.1000000000000000001')])"
    )
    service.model.script += [writing, answering]
    assert ", 0.1000000000000000001]" in service.post(f"{session}/turns", json={"task": "x"}).text
    assert "+caf\udce9\n" in service.get(f"{session}/diff").json()["diff"]
    assert of_type(service.events(session), "files_changed")[0]["files"][0]["path"] == "caf\udce9"
    assert "caf" in service.post(f"{session}/undo").json()["notices"][0]


def test_a_task_that_a_hook_drops_has_a_result(serve, tmp_path):
    service = serve(*Hooks(tmp_path)(on("UserPromptSubmit", "echo Not that. >&2; exit 2")))
    result = service.ask(service.open())
    assert (result["status"], "Not that." in result["reason"]) == ("failed", True)


def test_a_copy_waits_to_be_applied(serve, codeact):
    service = serve("--copy")
    session = service.open()
    service.ask(session, bash("echo 1 > kept"), "Done.")
    assert not (codeact.workspace / "kept").exists()
    service.post(f"{session}/apply")
    service.ask(session, bash("echo 2 > dropped"), "Done.")
    service.post(f"{session}/discard")
    assert service.get(f"{session}/diff").json() == {"diff": ""}
    assert [path.name for path in codeact.workspace.iterdir()] == ["kept"]


def test_a_schema_and_files_belong_to_one_turn(serve, codeact):
    (codeact.workspace / "own.txt").write_text("from the workspace")
    service = serve()
    session = service.open()
    files = {"docs/a.txt": "héllo", "b.bin": {"base64": base64.b64encode(b"\0\xff").decode()}}
    body = {"schema": {"type": "array"}, "files": files}
    reading = bash("od -An -tx1 $(find /var/tmp /tmp -name b.bin)")
    assert service.ask(session, reading, '"text"', "[1]", **body)["answer"] == [1]
    assert "a.txt, from docs/a.txt, holds:\nhéllo" in codeact.model.last_told(0)
    assert "00 ff" in codeact.model.last_told(1)
    assert service.ask(session, "Words.", files=["own.txt"])["answer"] == "Words."
    assert "own.txt holds:\nfrom the workspace" in codeact.model.last_told()
    assert [path.name for path in codeact.workspace.iterdir()] == ["own.txt"]


def test_a_turn_outlives_its_connection_and_refuses_a_second(serve, codeact):
    service = serve()
    session = service.open()
    with service.streaming(session, py(WAIT_FOR_GO), "Done.") as response:
        seen = next_of(events_of(response), "action")["#"]
    assert_refused(service.post(f"{session}/turns", json={"task": "too"}), 409, "busy")
    assert_refused(service.post(f"{session}/undo"), 409, "busy")
    with service.stream("GET", f"{session}/events", headers={"Last-Event-ID": str(seen)}) as again:
        (codeact.workspace / "go").touch()
        rest = list(events_of(again))
    assert (rest[0]["#"], rest[0]["type"], rest[-1]["answer"]) == (seen + 1, "observation", "Done.")


def test_a_follower_stays_until_the_session_is_closed(serve):
    service = serve()
    session = service.open()
    with service.stream("GET", f"{session}/events?follow=true") as following:
        service.ask(session, "One.")
        service.ask(session, "Two.")
        service.delete(session)
        results = of_type(list(events_of(following)), "result")
    assert [result["answer"] for result in results] == ["One.", "Two."]


def test_cancel_keeps_the_variables(serve, codeact):
    service = serve()
    session = service.open()
    with service.streaming(session, py(f"kept = 7\n{WAIT_FOR_GO}")) as response:
        eventually((codeact.workspace / "waiting").exists)
        assert service.post(f"{session}/cancel").json()["state"] == "ready"
        assert list(events_of(response))[-1]["status"] == "interrupted"
    assert service.post(f"{session}/cancel").status_code == 200
    assert service.ask(session, py("final_answer(kept)"))["answer"] == 7


def test_questions_are_answered(serve, codeact):
    service = serve("--approve", "always", "--plan")
    session = service.open()
    script = ["1. Guess.", "1. Look.", bash("touch no"), bash("touch yes"), "Done."]

    def answer(**body):
        return service.post(f"{session}/answers", json=body)

    assert_refused(answer(answer="yes"), 404, "No such question")
    with service.streaming(session, *script) as response:
        events = events_of(response)
        assert next_of(events, "question")["text"] == "1. Guess."
        assert_refused(answer(answer="amend"), 400, "`text`")
        answer(answer="amend", text="Do not guess.")
        plan = next_of(events, "question")
        assert [each["id"] for each in service.get(session).json()["questions"]] == [plan["id"]]
        answer(id=plan["id"], answer="yes")
        assert next_of(events, "question")["text"] == "touch no"
        assert_refused(answer(id=plan["id"], answer="yes"), 404)
        assert_refused(answer(answer="amend", text="x"), 400, "yes, no")
        answer(answer="no", text="Wrong name.")
        assert next_of(events, "question")["language"] == "bash"
        answer(answer="yes")
        assert list(events)[-1]["answer"] == "Done."
    assert [path.name for path in codeact.workspace.iterdir()] == ["yes"]
    assert all(w in codeact.model.everything_told() for w in ("Do not guess.", "Wrong name."))


def test_a_client_that_never_reads_holds_up_nobody(serve):
    service = serve()
    session = service.open()
    long = Say(
        "".join(f"Line {number} of a long answer.\n" for number in range(100_000)), chunk=9000
    )
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.connect((service.base_url.host, service.base_url.port))
        head = f"Host: localhost\r\nAuthorization: Bearer {service.token}"
        deaf.sendall(f"GET {session}/events?follow=true HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert service.ask(session, long)["answer"] == long.text.strip()
        assert service.ask(service.open(), "Hello.")["answer"] == "Hello."
        assert "Traceback" not in service.stop()


def test_curl_and_the_review_example(serve, codeact):
    service = serve("--read-only")
    curl = ["curl", "-sSf", "--noproxy", "*", "-H", f"Authorization: Bearer {service.token}"]
    session = json.loads(subprocess.check_output([*curl, "-XPOST", f"{service.url}/sessions"]))[
        "id"
    ]
    codeact.model.script += ["Hello."]
    turn = [f"{service.url}/sessions/{session}/turns", "-d", '{"task": "Greet me."}']
    assert json.loads(subprocess.check_output([*curl, *turn]))["answer"] == "Hello."

    findings = {"verdict": "revise", "problems": ["It divides by zero."]}
    codeact.model.script += ["Looks bad.", json.dumps(findings)]
    command = [sys.executable, EXAMPLES / "review_service.py", "0"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env={}) as example:
        try:
            print(json.dumps({"url": service.url, "token": service.token}), file=example.stdin)
            example.stdin.flush()
            address = example.stdout.readline().split()[-1]
            reviewed = subprocess.check_output([*curl[:4], "--data-binary", "+x = 1 / 0", address])
        finally:
            example.terminate()
    assert json.loads(reviewed) == findings
    assert "+x = 1 / 0" in codeact.model.everything_told()
    assert [each["id"] for each in service.get("/sessions").json()] == [session]
