import resource
import sys

import pytest

from tests.harness import of_type
from tests.scripted import bash, py
from tests.serve.service import assert_refused, events_of

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has prlimit.")


def cap_files(service, size):
    """A cap on the size of files stands for a full disk."""
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_undo_and_apply_are_whole_partial_or_failed(serve, codeact):
    service = serve("--copy")
    session = service.open()
    service.ask(session, bash("echo model | tee a b"), "Done.")
    (codeact.workspace / "a").write_text("mine")
    assert_refused(failed := service.post(f"{session}/apply"), 409, "Nothing was applied")
    (codeact.workspace / "a").unlink()
    whole = service.post(f"{session}/apply")
    (codeact.workspace / "a").write_text("mine")
    assert_refused(partial := service.post(f"{session}/undo"), 409, "left out a")
    outcomes = [each.json()["outcome"] for each in (failed, whole, partial)]
    assert (whole.status_code, outcomes) == (200, ["failed", "whole", "partial"])
    assert "Undid" in partial.json()["notices"][0]
    service.ask(session, "Hello.")
    assert "left these files as they were" in codeact.model.everything_told()


@pytest.mark.whole
@needs_prlimit
def test_a_turn_on_a_full_disk_is_partial_and_is_saved_with_the_next(serve):
    service = serve()
    session = service.open()
    service.ask(session, py("final_answer(0)"))
    cap_files(service, 1)
    with service.streaming(session, py("kept = 7; final_answer(1)"), task="keep it") as response:
        streamed = list(events_of(response))
    assert (streamed[-1]["status"], streamed[-1]["answer"]) == ("partial", 1)
    assert "Could not save" in streamed[-1]["reason"]
    assert service.delete(f"{session}/history").json()["outcome"] == "partial"
    cap_files(service, resource.RLIM_INFINITY)
    assert service.ask(session, py("final_answer(2)"))["status"] == "answered"
    service.process.kill()
    service.stop()

    again = serve()
    assert again.events(session, streamed[0]["#"] - 1)[: len(streamed)] == streamed
    assert again.ask(session, py("final_answer(kept)"))["answer"] == 7


@pytest.mark.whole
@needs_prlimit
def test_a_result_that_only_the_journal_refuses_is_partial_for_every_client(serve):
    service = serve("--no-session")
    session = service.open()
    service.ask(session, "Hello.")
    cap_files(service, 1)
    assert service.ask(session, "Again.")["status"] == "partial"
    results = of_type(service.events(session), "result")
    assert [result["status"] for result in results] == ["answered", "partial"]
