"""Runs a session's actions again, with no model, on a copy of the workspace as it is today."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeact_cli.agent.attachments import opened
from codeact_cli.agent.tool import Tool
from codeact_cli.agent.tool_calls import ToolCalls
from codeact_cli.config.sections import Config, HooksConfig, StoreConfig, ToolsConfig
from codeact_cli.core import home
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Sink
from codeact_cli.core.images import ImageStore
from codeact_cli.core.questions import User
from codeact_cli.core.records import STDIN, Action, Answer, Input, Observation
from codeact_cli.core.text import shorten
from codeact_cli.core.threads import in_thread
from codeact_cli.export.attached import put_in_copy, todays_files
from codeact_cli.export.partial_runs import what_ran
from codeact_cli.export.parts import (
    Document,
    RanAction,
    TurnEnd,
    UserMessage,
    document_of,
    without_answer,
)
from codeact_cli.portable import exact_json
from codeact_cli.sandbox.inputs import Inputs
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.transfer import chunks_of
from codeact_cli.session.runtime import Runtime
from codeact_cli.store.codec import LONGEST_ANSWER
from codeact_cli.store.store import StoredSession
from codeact_cli.workspace.copying import copy_tree, remove_tree
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import survey

# These differ from run to run, whatever the data.
_INCIDENTAL = re.compile(r"(?<=<action )\d+|(?<= at 0x)[0-9a-f]+|(?<=/output-)\w+")


@dataclass(frozen=True)
class Comparison:
    """This compares what one action printed or, with no `action`, a turn's answer."""

    action: Action | None
    before: str
    now: str
    new_figures: tuple[str, ...] = ()  # those that are not among the session's

    @property
    def differs(self) -> bool:
        return self.before != self.now or bool(self.new_figures)


@dataclass(frozen=True)
class Choices:
    piped: AsyncIterator[bytes] | None = None  # in place of the session's own piped data
    keep: Path | None = None  # a new folder for the copy, which is then not removed
    calls_tools: bool = False
    files: Sequence[Path] = ()  # in place of those that were attached


async def replay(
    stored: StoredSession,
    config: Config,
    choices: Choices,
    emit: Sink,
    report: Callable[[Comparison], None],
) -> list[str]:
    """Return the inputs, such as piped data, for which the session's own copies had to do."""
    document = await in_thread(document_of, stored)
    if not any(isinstance(part, RanAction) for part in document.parts):
        raise UsageError(f"Session {stored.id} ran no code, so there is nothing to replay.")
    workspace, old_inputs = config.workspace.workspace, []
    files = await in_thread(todays_files, document, choices.files, workspace)
    config = config.with_values(max_output=document.started.max_output)
    if (config.sandbox.sandbox, document.started.sandbox) == ("auto", "bubblewrap"):
        # bubblewrap has other programs than the image.
        config = config.with_values(sandbox="bubblewrap")
    async with contextlib.AsyncExitStack() as cleanup:
        copy = await _on_copy(config, choices.keep, cleanup)
        await in_thread(put_in_copy, files, workspace, copy.workspace.workspace)
        # The tools keep the user's own folder. In the copy, the host would run what actions write.
        called = config.tools if choices.calls_tools else ToolsConfig(no_project_mcp=True)
        options = _options_for_replay(copy, called)
        opening = Runtime().open(
            options, User(), for_user(emit), has_model=False, built=document.equipped
        )
        session = await cleanup.enter_async_context(opening)
        sandbox = session.sandbox
        figures = ImageStore(lambda: home.private_folder(stored.folder / "replayed"))
        interpreter = Interpreter(sandbox, copy.sandbox, images=figures)
        tools = [tool for tool in session.tools if tool.is_listed]
        ToolCalls([*_stand_ins(document), *tools], interpreter, User(), emit).offer()
        inputs, piped = Inputs(sandbox, document.inputs), choices.piped
        for part in document.parts:
            if isinstance(part, UserMessage):
                for each in part.inputs:
                    if not await _send_todays(each, files.get(each), piped, inputs, workspace):
                        old_inputs.append(await _send_stored(each, inputs))
            elif isinstance(part, RanAction) and (action := _to_repeat(part)):
                await session.runner.prepare_for(action)
                report(_compared(part, await interpreter.run(action)))
            elif isinstance(part, TurnEnd) and part.answer:
                report(Comparison(None, _in_lines(part.answer), _in_lines(interpreter.answer)))
    return list(dict.fromkeys(old_inputs))


async def _on_copy(config: Config, keep: Path | None, cleanup: contextlib.AsyncExitStack) -> Config:
    """Copy the workspace. Nothing of the user's can be changed from there, even by a --mount."""
    workspace = config.workspace
    if keep and keep.resolve().is_relative_to(workspace.workspace):
        raise UsageError(f"{keep} is in the workspace that is copied. Name a folder outside it.")
    try:
        if keep:
            (root := keep.resolve()).mkdir(parents=True)
        else:  # An engine in a virtual machine often does not share /tmp.
            (parent := home.cache_folder() / "tasks").mkdir(parents=True, exist_ok=True)
            root = Path(tempfile.mkdtemp(prefix="replay-", dir=parent)).resolve()
            cleanup.push_async_callback(in_thread, remove_tree, root)
        hidden = (await in_thread(survey, workspace)).hidden
        await in_thread(copy_tree, Folder(workspace.workspace, hidden), root)
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}"
        raise UsageError(
            f"Cannot copy the workspace ({cause}). --keep names a new folder."
        ) from None
    mounts = tuple(shared._replace(writable=False) for shared in config.sandbox.mount)
    return config.with_values(workspace=root, shown_at=workspace.workspace, mount=mounts)


def _options_for_replay(config: Config, tools: ToolsConfig) -> Config:
    """A replay stores nothing, opens no port, and runs none of the user's hooks."""
    config = dataclasses.replace(
        config, tools=tools, hooks=HooksConfig(), store=StoreConfig(no_session=True)
    )
    return config.with_values(copy=False, publish=(), schema=None)


def _stand_ins(document: Document) -> list[Tool]:
    """A tool may do what cannot be taken back, so it is not called again unasked."""

    async def refuse(_: dict[str, Any]) -> None:
        raise RuntimeError("a replay has no model, and calls tools only with --call-tools")

    schema: dict[str, Any] = {"properties": {"given": {}}}
    return [
        Tool(name, "", schema, refuse, rest="given", is_listed=False) for name in document.calls
    ]


async def _send_todays(
    wanted: Input,
    source: Path | None,
    piped: AsyncIterator[bytes] | None,
    inputs: Inputs,
    workspace: Path,
) -> bool:
    """Return whether there was any data of today's."""
    if wanted.name == STDIN and piped and (first := await anext(piped, b"")):
        await inputs.send(STDIN, _chained(first, piped))
        return True
    if source:
        with opened(source, Folder(workspace)) as file:
            await inputs.send(wanted.name, chunks_of(file))
    return bool(source)


async def _send_stored(wanted: Input, inputs: Inputs) -> str:
    """Send the session's copy of what never was a file here, and return its name in words."""
    name = "the piped data" if wanted.name == STDIN else wanted.name
    if not await inputs.send_again(wanted):
        remedy = "Pipe it in again" if wanted.name == STDIN else "Give it with -f"
        raise UsageError(f"The session has no copy of {name}. {remedy}.")
    return name


async def _chained(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk


def _to_repeat(run: RanAction) -> Action | None:
    """What was stopped, by the clock or the user, is run only as far as it came."""
    if run.observation.status == "error":
        return run.action
    whole = what_ran(run).whole
    return dataclasses.replace(run.action, code=whole) if whole.strip() else None


def _compared(run: RanAction, now: Observation) -> Comparison:
    before = run.observation
    # Only a part of the action ran, and so only a failure is news.
    if before.status not in ("ok", "error"):
        return Comparison(run.action, "", "" if now.status == "ok" else now.output)
    known = {Path(path).name for path in before.images}  # Each is named by its content.
    new = tuple(path for path in now.images if Path(path).name not in known)
    outputs = (_INCIDENTAL.sub("_", without_answer(seen.output)) for seen in (before, now))
    return Comparison(run.action, next(outputs), next(outputs), new)


def _in_lines(answer: Answer | None) -> str:
    """Spread an answer over lines, for a diff. The log holds only part of a huge answer."""
    if not answer:
        return "(no answer)"
    is_huge = len(answer.text) > LONGEST_ANSWER
    value = shorten(answer.text, LONGEST_ANSWER) if is_huge else answer.value
    with contextlib.suppress(ValueError, RecursionError):  # --schema would have read it so.
        value = exact_json.loads(value) if isinstance(value, str) else value
    if isinstance(value, list):
        return "\n".join(Answer(item, as_json=True).text for item in value)
    return (
        value if isinstance(value, str) else exact_json.dumps(value, ensure_ascii=False, indent=1)
    )
