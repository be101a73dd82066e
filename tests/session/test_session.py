import asyncio
import os
import re
from pathlib import Path

import pytest

from codeact_cli import Agent
from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import User
from codeact_cli.session.configuring import config_for
from codeact_cli.session.feature import Feature
from codeact_cli.session.runtime import Runtime
from tests.scripted import Fail, ScriptedModel, bash, py, text_of


async def test_sessions_of_one_process_do_not_touch_one_another(codeact, options, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    other = ScriptedModel()
    theirs = {"workspace": elsewhere, "model": "openai/other", "api_base": f"{other.url}/v1"}
    codeact.model.script += [py("mine = 1; open('one', 'w')"), py("final_answer(mine)")]
    other.script += [bash("touch two"), py("final_answer('mine' in dir())")]
    runtime, seen = Runtime(), []
    async with (
        runtime.open(config_for(options), User(), seen.append) as first,
        runtime.open(config_for(theirs), User(), seen.append) as second,
    ):
        results = await asyncio.gather(first.ask("one"), second.ask("two"))
        await second.undo()
    other.stop()
    assert [result.answer.value for result in results] == [1, False]
    assert (os.listdir(codeact.workspace), os.listdir(elsewhere)) == (["one"], [])
    for session in (first, second):
        numbers = [each.seq for each in seen if each.session == session.status.id]
        assert numbers == list(range(1, len(numbers) + 1))
    assert any(isinstance(each.event, events.Undone) for each in seen)


async def test_a_sub_agents_events_arrive_whole_under_its_name(codeact, options):
    codeact.model.script += [py("final_answer(agent('add'))"), py("final_answer(2)")]
    seen = []
    async with Runtime().open(config_for(options), User(), seen.append) as session:
        await session.ask("delegate")
    own = [each for each in seen if each.agent == "agent-1"]
    assert "".join(e.event.text for e in own if isinstance(e.event, events.TextDelta)) == py(
        "final_answer(2)"
    )
    assert (type(own[-1].event), own[-1].turn) == (events.Finished, 1)


async def test_two_runs_at_once_take_turns_and_on_event_gets_the_files(codeact, options):
    def reply(request):
        last = text_of(request["messages"][-1])
        return bash(f"touch {last}") if last in "ab" else "done"

    codeact.model.fallback, seen = reply, []
    async with Agent(**options, on_event=seen.append) as agent:
        await asyncio.gather(agent.run("a"), agent.run("b"))
    turn = ["reply", "action", "observation", "reply", "files_changed", "result"]
    assert [event["type"] for event in seen] == ["session", *turn, *turn]
    assert seen[-2]["files"] == [{"path": "b", "change": "added", "ignored": False}]


async def test_what_on_event_raises_ends_the_turn_and_reaches_the_caller(codeact, options):
    def on_event(event):
        seen.append(event["type"])
        if event["type"] == "reply":
            raise KeyError("mine")

    codeact.model.script, seen = [bash("touch ran")], []
    async with Agent(**options, on_event=on_event) as agent:
        with pytest.raises(KeyError, match="mine"):
            await agent.run("go")
    assert (seen[-1], os.listdir(codeact.workspace)) == ("result", [])


@pytest.mark.parametrize("kind", ["tool_call", "files_changed", "result"])
async def test_what_on_event_raises_belongs_to_that_run_alone(codeact, options, kind):
    def on_event(event):
        if event["type"] == kind and not raised:
            raised.append(event)
            raise KeyError("mine")

    def tool() -> int:
        """A tool."""
        return 1

    codeact.model.script, raised = [py("open('made', 'w'); tool()")], []
    codeact.model.fallback = lambda request: "done"
    async with Agent(**options, tools=[tool], on_event=on_event) as agent:
        with pytest.raises(KeyError, match="mine"):
            await agent.run("go")
        assert len(codeact.model.requests) == (1 if kind == "tool_call" else 2)
        assert (await agent.run("again")).answer == "done"


async def test_closing_a_session_stops_its_turn_and_refuses_those_that_wait(codeact, options):
    codeact.model.script, seen, started = [bash("sleep 60")], [], asyncio.Event()

    def watch(envelope):
        seen.append(envelope.event)
        if isinstance(envelope.event, events.ActionStarted):
            started.set()

    async with Runtime().open(config_for(options), User(), watch) as session:
        running, waiting = (asyncio.create_task(session.ask(task)) for task in "ab")
        await started.wait()
    assert running.cancelled()
    with pytest.raises(UsageError, match="closed"):
        await waiting
    assert [e.result.status for e in seen if isinstance(e, events.Finished)] == ["interrupted"]
    assert not [e for e in seen if isinstance(e, events.Notice) and "lost" in e.text]


async def test_a_check_needs_no_turn(options):
    async with Runtime().open(config_for(options), User(), lambda _: None) as session:
        assert [(await session.check(c)).failed for c in ("true", "false")] == [False, True]


async def test_a_bug_is_told_without_a_key_that_came_from_a_file(options, tmp_path, add_feature):
    @add_feature
    class Buggy(Feature):
        async def before_turn(self, asked):
            raise ValueError(key)

    (file := tmp_path / "key").write_text(key := "sk-kept-in-a-file")
    config = config_for({**options, "api_key_file": file})
    async with Runtime().open(config, User(), lambda _: None) as session:
        reason = (await session.ask("go")).reason
    assert "ValueError: [key]" in reason
    assert key not in Path(reason.split()[-1]).read_text()


async def test_a_bug_ends_the_turn_with_a_result_and_a_log_and_the_session_goes_on(
    codeact, options, add_feature
):
    @add_feature
    class Buggy(Feature):
        async def after_step(self, step):
            raise ZeroDivisionError("oops")

    codeact.model.script, seen = [py("kept = 7"), py("final_answer(kept)")], []
    async with Runtime().open(config_for(options), User(), seen.append) as session:
        failed = await session.ask("go")
        assert (await session.ask("again")).answer.value == 7
    assert events.Finished(failed) in [each.event for each in seen]
    assert (failed.status, failed.exit_status, failed.reason.count("\n")) == ("failed", 1, 0)
    assert "after_step" in Path(failed.reason.split()[-1]).read_text()


def test_the_debug_log_has_requests_retries_and_frames_and_no_key(codeact):
    codeact.environment["OPENAI_API_KEY"] = key = "sk-a-secret-of-some-length"
    script = Fail(500, f"bad {key}", {"Retry-After": "0"}), py("print(1)"), "ok"
    done = codeact.run(*script, flags=["--debug"])
    log = Path(re.search(r"debug log is (\S+)", done.stderr)[1]).read_text()
    assert [part for part in ("codeact_cli.model", "500", "Observed") if part not in log] == []
    assert key not in log
