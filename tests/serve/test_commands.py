from concurrent.futures import ThreadPoolExecutor

from tests.harness import eventually
from tests.scripted import bash, py
from tests.serve.service import STREAM, assert_refused, events_of, next_of
from tests.toy_feature import add_tea


def run(service, session, name, argument=""):
    return service.post(f"{session}/commands/{name}", json={"argument": argument})


def take_turns(service, session):
    for n in (1, 2, 3):
        service.ask(session, py(f"n = {n}; open('{n}', 'w').close()"), "Done.", task=f"make {n}")


def names(codeact):
    return sorted(path.name for path in codeact.workspace.iterdir())


def test_rewind_takes_back_all_or_a_part(serve, codeact):
    service = serve()
    session = service.open()
    take_turns(service, session)
    assert run(service, session, "rewind").json()["table"][1] == ["2", "make 2"]
    for wrong in ({}, {"turn": 0}, {"turn": "2"}, {"turn": 2, "part": "half"}):
        assert_refused(service.post(f"{session}/rewind", json=wrong), 400, "must be")
    assert_refused(service.post(f"{session}/rewind", json={"turn": 9}), 409, "9")

    service.post(f"{session}/rewind", json={"turn": 3, "part": "conversation"})
    assert names(codeact) == ["1", "2", "3"]
    done = service.post(f"{session}/rewind", json={"turn": 2}).json()
    assert (done["outcome"], names(codeact)) == ("whole", ["1"])
    assert "Undid “make 2”" in "\n".join(done["notices"])
    assert service.ask(session, py("final_answer(n)"))["answer"] == 1


def test_a_fork_is_served_in_the_same_workspace_and_counts_as_a_session(serve, codeact):
    (codeact.workspace / "app").mkdir()
    service = serve("--max-sessions", 3)
    session = service.open(workspace="app")
    assert_refused(service.post(f"{session}/fork"), 409, "nothing to fork")
    take_turns(service, session)
    early = service.post(f"{session}/fork", json={"turn": 1}).json()
    late = run(service, session, "fork").json()["session"]
    for fork, n in [(early, 1), (late, 3)]:
        assert (fork["state"], fork["workspace"]) == ("asleep", str(codeact.workspace / "app"))
        assert service.ask(f"/sessions/{fork['id']}", py("final_answer(n)"))["answer"] == n
    assert_refused(service.post(f"{session}/fork"), 429, "--max-sessions")
    assert_refused(run(service, session, "fork"), 429, "--max-sessions")
    assert len(list(codeact.home.glob("sessions/*"))) == 3


def test_commands_give_data_and_none_goes_beyond_the_options(serve):
    service = serve()
    session = service.open()
    offered = {command["name"] for command in service.get(f"{session}/commands").json()}
    assert {"undo", "vars", "plan", "review", "skills"} <= offered
    for name in ("py", "model", "effort", "allow-import", "install", "publish", "nothing"):
        assert name not in offered
        assert_refused(run(service, session, name, "x"), 404, name)
    service.ask(session, py("n = 1; open('a', 'w').write('hi\\n')"), "Done.")
    events = service.events(session)
    assert run(service, session, "vars").json()["table"][0][:2] == ["n", "int"]
    assert "+hi\n" in service.post(f"{session}/commands/diff").json()["diff"]
    assert_refused(run(service, session, "btw"), 400, "/btw QUESTION")
    assert_refused(run(service, session, "diff", "some"), 400, "/diff all")
    assert "Undid" in run(service, session, "undo").json()["notices"][0]
    assert_refused(run(service, session, "undo"), 409, "no turn to undo")
    assert service.events(session) == events


def test_only_some_commands_run_during_a_turn(serve, codeact):
    service = serve()
    session = service.open()
    waiting = bash("until [ -e go ]; do sleep .05; done")
    with service.streaming(session, waiting, "Aside.", "Done.") as response:
        events = events_of(response)
        next_of(events, "action")
        assert run(service, session, "btw", "why?").json()["text"] == "Aside."
        assert_refused(run(service, session, "clear"), 409, "busy")
        (codeact.workspace / "go").touch()
        assert list(events)[-1]["answer"] == "Done."


def test_a_command_that_takes_a_turn_gives_its_result_or_streams_it(serve):
    service = serve()
    session = service.open()
    service.model.script += ["1. Look.", bash("echo 1 > a"), "Done.", "It is fine."]
    body = {"argument": "tidy up"}
    with service.stream("POST", f"{session}/commands/plan", json=body, headers=STREAM) as response:
        events = events_of(response)
        assert next_of(events, "question")["question"] == "Follow this plan?"
        service.post(f"{session}/answers", json={"answer": "yes"})
        assert list(events)[-1]["answer"] == "Done."
    assert run(service, session, "review").json()["result"]["answer"] == "It is fine."
    assert service.events(session)[-1]["answer"] == "It is fine."

    assert "starts with a plan" in run(service, session, "plan").json()["notices"][0]
    with service.streaming(session, "1. Guess.") as response:
        assert next_of(events_of(response), "question")["kind"] == "plan"
        service.post(f"{session}/cancel")
    assert service.ask(session, "No plan.")["answer"] == "No plan."


def test_a_new_features_command_and_question_need_no_code_here(serve, codeact):
    add_tea(codeact)
    service = serve()
    session = service.open()
    assert "Order some tea." in service.get(f"{session}/commands").text
    with ThreadPoolExecutor() as pool:
        ordering = pool.submit(run, service, session, "tea", "green")
        (question,) = eventually(lambda: service.get(session).json()["questions"])
        refused = service.post(f"{session}/answers", json={"answer": "other"})
        service.post(f"{session}/answers", json={"answer": "other", "text": "a pot"})
    assert (question["kind"], question["choices"][0]) == ("tea_size", "small")
    assert_refused(refused, 400, "`text`")
    assert ordering.result().json()["table"] == [["green", "other", "a pot"]]
    assert [event["type"] for event in service.events(session)] == ["question"]
