"""Carries out the actions of a reply, as far as the session's rules and its features allow."""

import asyncio
import contextlib
import dataclasses
import io
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.actions.looking import ends_in_search
from codeact_cli.agent import prompts
from codeact_cli.agent.participant import Rejection, Rewrite, TurnParticipant
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import ActionStarted, Notice, Observed, Origin, Printed, Sink, Told
from codeact_cli.core.questions import Question, User
from codeact_cli.core.records import Action, ActionLanguage, Observation, Outcome
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.sandbox.output import Output
from codeact_cli.sandbox.process import ProcessOutput
from codeact_cli.sandbox.transfer import in_one_chunk, upload
from codeact_cli.wire.messages import OVERFLOW_BYTES, RunResult

_TIME_TO_STOP = 5
_MISSING_FILE = re.compile(r"No such file or directory: '([^']+)'|: ([^:\n]+): No such file")
_INTERRUPTED = Observation("interrupted", "Interrupted.", note="Interrupted.")


class ActionRunner:
    def __init__(
        self,
        interpreter: Interpreter,
        languages: Sequence[ActionLanguage],
        allowlist: Allowlist,
        participants: Sequence[TurnParticipant],
        user: User,
        recording: Callable[[], contextlib.AbstractAsyncContextManager[None]],
        emit: Sink,
    ) -> None:
        """`recording` wraps each action, to learn what it does to the workspace."""
        self._interpreter = interpreter
        self._languages = languages
        self._allowlist = allowlist
        self._participants = participants
        self._user = user
        self._recording = recording
        self._emit = emit

    def allow_import(self, module: str) -> None:
        self._allowlist.extra.append(module)
        self._emit(Told(prompts.remark("import_allowed", module=module)))

    async def run_all(self, step: int, actions: Sequence[Action]) -> Outcome | None:
        """Run the model's actions in order, up to the first failure or answer."""
        outcome = None
        for number, action in enumerate(actions, 1):
            outcome = await self._run_if_allowed(step, action)
            if outcome.answer:
                break
            if outcome.failed and not _found_nothing(outcome) and (left := len(actions) - number):
                why = "not_run_yet" if outcome.observation.status == "background" else "not_run"
                self._emit(Told(prompts.remark(why, failed=number, count=left)))
                break
        return outcome

    async def prepare_for(self, action: Action) -> None:
        sandbox = self._interpreter.sandbox
        await sandbox.ready()
        for participant in self._participants:
            await participant.before_run(action, sandbox)

    async def run_check(self, step: int, command: str, timeout: float) -> Outcome:
        """Run a command as a plain process, which the model's `cd` or functions cannot sway."""
        action = Action("bash", command)
        await self.prepare_for(action)
        async with self._recording():
            self._emit(ActionStarted(step, action, "check"))
            output = Output(self._interpreter.max_output, lambda text: self._emit(Printed(text)))
            ending = RunResult("interrupted", "Interrupted.")
            try:
                ending = await self._run_plainly(command, timeout, output)
            finally:
                observation = output.observe(ending)
                self._emit(Observed(step, observation, "check"))
        return Outcome(action, observation)

    async def run(
        self,
        step: int,
        action: Action,
        origin: Origin = "model",
        participants: Sequence[TurnParticipant] = (),
    ) -> Outcome:
        """`participants` hear its output. If cancelled, stop the action and record what it did."""
        interpreter, stop = self._interpreter, asyncio.Event()
        policy = self._allowlist.policy() if origin == "model" else None
        screens = [
            participant for participant in participants if participant.screens_output(action)
        ]
        await self.prepare_for(action)
        async with self._recording():
            self._emit(ActionStarted(step, action, origin))
            running = asyncio.create_task(
                interpreter.run(action, policy, lambda text: self._emit(Printed(text)), stop)
            )
            try:
                observation = await asyncio.shield(running)
                ran = Outcome(action, observation, interpreter.answer, interpreter.has_running_jobs)
                outcome = await _screened(await _with_remarks(ran, participants), screens)
            except asyncio.CancelledError:
                stop.set()
                observation = _INTERRUPTED
                with contextlib.suppress(TimeoutError, asyncio.CancelledError):
                    observation = await asyncio.wait_for(running, _TIME_TO_STOP)
                self._emit(Observed(step, _INTERRUPTED if screens else observation, origin))
                raise
            self._emit(Observed(step, outcome.observation, origin))
            for participant in participants if observation.has_run else ():
                await participant.after_action(outcome)
        if missing := re.search(r"ModuleNotFoundError: No module named '(\w+)", observation.output):
            self._emit(Notice(f"If {missing[1]} is a package, /install or --with adds it."))
        if advice := _about_links(observation.output, interpreter.sandbox.folder.root):
            self._emit(Notice(advice))
        return outcome

    async def _run_plainly(self, command: str, timeout: float, output: Output) -> RunResult:
        sandbox, printed, file = self._interpreter.sandbox, io.BytesIO(), ""

        def take(piece: ProcessOutput) -> None:
            output.add(piece.data)
            printed.write(piece.data[: OVERFLOW_BYTES - printed.tell()])

        try:
            status, _, _ = await sandbox.run(
                ["bash", "-c", command], timeout=timeout, merges_stderr=True, on_output=take
            )
        except SandboxError as error:
            if not sandbox.link.ended:
                raise
            return RunResult("killed", str(error))
        if printed.tell() > self._interpreter.max_output:
            with contextlib.suppress(SandboxError):  # A full disk costs only this file.
                file = await upload(sandbox, "output-check.txt", in_one_chunk(printed.getvalue()))
        if status is None:
            note = f"Timed out: stopped at the limit of {timeout:g} s."
            return RunResult("timeout", note, overflow_file=file)
        if status:
            return RunResult("error", f"Exit status {status}.", overflow_file=file)
        return RunResult("ok", overflow_file=file)

    async def _run_if_allowed(self, step: int, action: Action) -> Outcome:
        allowed = await self._allowed(action)
        if isinstance(allowed, Rejection):
            return self._deny(step, action, allowed.reason)
        if isinstance(allowed, Rewrite):
            action = allowed.action
            self._emit(
                Told(prompts.remark("rewritten", language=action.language, code=action.code))
            )
        elif allowed != action:
            self._emit(Told(prompts.remark("edited", language=action.language, code=allowed.code)))
            return await self.run(step, allowed, "user", participants=self._participants)

        outcome = await self.run(step, action, participants=self._participants)
        while module := outcome.observation.refused_import:
            question = Question("import", f"Allow importing {module}?", subject=module)
            if not await self._user.agrees(question):
                self._emit(Notice(f"To let the model import it, pass --allow-import {module}."))
                break
            self.allow_import(module)
            if outcome.observation.has_run:  # Its first part must not run twice.
                break
            outcome = await self.run(step, action, participants=self._participants)
        return outcome

    async def _allowed(self, action: Action) -> Action | Rewrite | Rejection:
        if action.language not in (*self._languages, "tool"):
            return Rejection(prompts.remark("language_off", language=action.language))
        allowed: Action | Rewrite = action
        for participant in self._participants:
            verdict = await participant.before_action(action)
            if isinstance(verdict, Rejection):
                return verdict
            if verdict != action:
                allowed = verdict
                action = verdict.action if isinstance(verdict, Rewrite) else verdict
        return allowed

    def _deny(self, step: int, action: Action, reason: str) -> Outcome:
        observation = Observation("denied", reason, note=reason, has_run=False)
        self._emit(ActionStarted(step, action))
        self._emit(Observed(step, observation))
        return Outcome(action, observation)


def _found_nothing(outcome: Outcome) -> bool:
    action, seen = outcome.action, outcome.observation
    is_one = action.language == "bash" and seen.note.startswith("Exit status 1.")
    return is_one and ends_in_search(action.code)


async def _with_remarks(outcome: Outcome, participants: Sequence[TurnParticipant]) -> Outcome:
    seen = outcome.observation
    remarks = [await each.remarks_on(outcome) for each in participants] if seen.has_run else []
    if not (text := "\n".join(filter(None, remarks))):
        return outcome
    output, note = (f"{each.rstrip()}\n{text}".lstrip("\n") for each in (seen.output, seen.note))
    return dataclasses.replace(
        outcome, observation=dataclasses.replace(seen, output=output, note=note)
    )


async def _screened(outcome: Outcome, participants: Sequence[TurnParticipant]) -> Outcome:
    for participant in participants if outcome.observation.has_run else ():
        if rejection := await participant.screen_output(outcome):
            reason = rejection.reason
            seen = dataclasses.replace(outcome.observation, output=reason, note=reason, images=())
            return dataclasses.replace(outcome, observation=seen)
    return outcome


def _about_links(output: str, workspace: Path) -> str | None:
    """A file that the user sees is missing in the sandbox, if a link leads out to it."""
    if "No such file" not in output or not (missing := _MISSING_FILE.search(output)):
        return None
    name = (missing[1] or missing[2]).removeprefix(f"{WORKSPACE}/").removeprefix(f"{workspace}/")
    if os.path.isabs(name) or ".." in name or not os.path.exists(workspace / name):
        return None
    if (real := (workspace / name).resolve()).is_relative_to(workspace):
        return None
    return f"A link leads {name} out of the workspace. To let the sandbox read it: --mount {real}"
