"""Tells the user's hooks what happens in a session, and does as they answer."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from codeact_cli.agent.participant import Rejection, Rewrite, Step, ask_to_run, with_demand
from codeact_cli.core.errors import BlockedError, SandboxError
from codeact_cli.core.events import Asked, Notice, Told, Working
from codeact_cli.core.records import Action, Answer, Observation, Outcome
from codeact_cli.core.text import one_line
from codeact_cli.features.user_hooks.guarding import guarded_hooks
from codeact_cli.features.user_hooks.reading import GEMINIS_TOOLS, HookCommand, load_hooks
from codeact_cli.features.user_hooks.running import run_in_sandbox, run_on_host
from codeact_cli.features.user_hooks.verdicts import (
    Verdict,
    cause_of,
    contexts_of,
    objections_of,
    verdict_of,
)
from codeact_cli.sandbox.process import ProcessResult
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Beginning, Feature
from codeact_cli.workspace.changes import net

if TYPE_CHECKING:
    from codeact_cli.agent.conversation import Entry

MAX_FILES = 100  # of one action, that hooks hear of one by one
_PATIENCE = 1.0  # seconds before a hook is shown as running
_BLOCKED = "The user's {hook} blocked this, so it was not run: {reason}"
_OBJECTS = "The user's {hook} says: {reason}"
_WITHHOLDS = "This ran, but the user's {hook} withholds its output: {reason}"
_TOO_EARLY = "Your answer was not taken. First deal with what the hook said."


class UserHooks(Feature):
    """The hooks that match run one after another, and one that fails only earns a warning."""

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._commands: Sequence[HookCommand] = ()
        self._untold: list[str] = []  # what the hooks gave as the session started
        self._prompt = ""
        self._has_sent_back = False  # in this turn
        self._screened: list[Verdict] = []  # on the output of the action in hand
        self._last_objections: list[Verdict] = []  # to the last action
        self._changes_heard = 0
        self._background: set[asyncio.Task[Verdict]] = set()

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        root, on_branch = self.config.workspace.project, bool(self.context.checkout)
        self._commands, files = guarded_hooks(self.config.hooks, root, self.emit, on_branch)
        return spec | SandboxSpec(guarded=files)

    async def open(self) -> None:
        """A server or a batch refuses a wrong file here, before it opens any session."""
        if not self._commands:
            load_hooks(self.config.hooks)

    async def start(self) -> None:
        self.cleanup.push_async_callback(self._fire_end, "exit")

    async def on_conversation(self, how: Beginning) -> None:
        await self._fire_start(how)

    async def on_clear(self) -> None:
        await self._fire_end("clear")

    def for_sub_agent(self) -> UserHooks:
        fresh = UserHooks(self.context)
        fresh._commands = self._commands
        return fresh

    async def admit(self, words: str) -> str:
        if not self._is_main:
            return ""
        verdicts = await self._fire("UserPromptSubmit", "", {"prompt": words})
        for verdict in verdicts:
            if reason := verdict.objection or verdict.stop_reason:
                raise BlockedError(f"The {verdict.hook} dropped the prompt: {reason}")
        return "\n\n".join(contexts_of(verdicts))

    async def before_turn(self, asked: Asked) -> Asked:
        self._prompt, self._has_sent_back = asked.task, False
        untold, self._untold = self._untold, []
        return with_demand(asked, "\n\n".join(untold))

    async def before_action(self, action: Action) -> Action | Rewrite | Rejection:
        tool = _tool_of(action)
        verdicts = await self._fire("PreToolUse", tool, _about(action), action.code)
        self._heed(verdicts)
        if objections := objections_of(verdicts, _BLOCKED):
            return Rejection(objections)
        codes = [
            code for each in verdicts for code in each.new_codes if code and code != action.code
        ]
        action = dataclasses.replace(action, code=codes[-1]) if codes else action
        allowed: Action | Rewrite = Rewrite(action) if codes else action
        asking = [verdict for verdict in verdicts if verdict.asks_user]
        if asking and not self.context.approves_each_action:  # Otherwise the user is asked anyway.
            approved = await ask_to_run(action, self.user, why=asking[0].message)
            if isinstance(approved, Rejection):
                return approved
            allowed = allowed if approved == action else approved
        self._changed_files()  # What has changed up to now is not this action's work.
        return allowed

    def screens_output(self, action: Action) -> bool:
        return any(hook.screens_output for hook in self._commands)

    async def screen_output(self, outcome: Outcome) -> Rejection | None:
        action, facts = outcome.action, _about_outcome(outcome)
        screens = [hook for hook in self._commands if hook.screens_output]
        self._screened = await self._fire(
            "PostToolUse", _tool_of(action), facts, action.code, screens
        )
        objections = objections_of(self._screened, _WITHHOLDS)
        return Rejection(objections) if objections else None

    async def after_action(self, outcome: Outcome) -> None:
        action, seen = outcome.action, outcome.observation
        tool, facts = _tool_of(action), _about_outcome(outcome)
        screened, self._screened = self._screened, []
        files = self._changed_files()
        others = [hook for hook in self._commands if not hook.screens_output]
        verdicts = await self._fire("PostToolUse", tool, facts, action.code, others)
        if outcome.failed:
            failure = {**facts, "error": seen.output}
            verdicts += await self._fire("PostToolUseFailure", tool, failure, action.code)
        if len(files) > MAX_FILES:
            self._warn(f"Hooks hear of {MAX_FILES} of the {len(files):,} files that changed.")
        for tool, path in files[:MAX_FILES]:
            verdicts += await self._fire("PostToolUse", tool, {}, path)
        self._last_objections = [each for each in (*screened, *verdicts) if each.objection]
        if objections := objections_of(verdicts, _OBJECTS):
            self.emit(Told(objections))
            self._warn(one_line(objections, 300))
        self._heed([*screened, *verdicts])

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        if step.actions and self._last_objections:
            return Rejection(_TOO_EARLY, cause_of(self._last_objections))
        event = "Stop" if self._is_main else "SubagentStop"
        if not any(hook.event == event for hook in self._commands):
            return answer
        facts = {"stop_hook_active": self._has_sent_back, "prompt": self._prompt}
        facts |= dict.fromkeys(["last_assistant_message", "prompt_response"], answer.text)
        async with self.session.recording():
            verdicts = await self._fire(event, "", facts)
        objections = objections_of(verdicts, _OBJECTS)
        if not objections or any(verdict.stop_reason for verdict in verdicts):
            return answer
        self._has_sent_back = True
        return Rejection(objections, cause_of(verdicts))

    async def after_compaction(self, before: Sequence[Entry]) -> None:
        await self._fire_start("compact")
        while self._untold:
            self.emit(Told(self._untold.pop(0)))

    @property
    def _is_main(self) -> bool:
        return not self.session.depth

    async def _fire_start(self, source: str) -> None:
        if self._is_main:
            verdicts = await self._fire("SessionStart", source, {"source": source})
            self._untold += contexts_of(verdicts)

    async def _fire_end(self, reason: str) -> None:
        self._untold = []
        await self._fire("SessionEnd", reason, {"reason": reason})

    def _heed(self, verdicts: Sequence[Verdict]) -> None:
        for context in contexts_of(verdicts):
            self.emit(Told(context))
        for verdict in verdicts:
            if verdict.stop_reason:
                raise BlockedError(f"The {verdict.hook} ended the turn: {verdict.stop_reason}")

    def _changed_files(self) -> list[tuple[str, str]]:
        """Return the files changed since the last call, with another agent's tool for each."""
        if not (self._is_main and any(hook.watches_files for hook in self._commands)):
            return []  # A sub-agent's changes count for the action that called it.
        changes = self.session.sandbox.exchange.copy.journal.changes[self._changes_heard :]
        self._changes_heard += len(changes)
        return [
            ("Edit" if change.old else "Write", change.path)
            for change in net(changes)
            if change.new and change.new.is_file and not change.zone
        ]

    async def _fire(
        self,
        event: str,
        subject: str,
        facts: Mapping[str, Any],
        text: str = "",
        among: Sequence[HookCommand] | None = None,
    ) -> list[Verdict]:
        """`subject` is for the matcher. `text` is the action's code, or the changed file's path."""
        verdicts = []
        for hook in self._commands if among is None else among:
            is_for_it = hook.watches_files or subject not in ("Edit", "Write")
            if hook.event != event or not is_for_it:
                continue
            if hook.matches(subject) and hook.admits(subject, text):
                running = self._run(hook, self._payload(hook, subject, facts, text))
                if hook.in_background:
                    self._background.add(task := asyncio.create_task(running))
                    task.add_done_callback(self._background.discard)
                else:
                    verdicts.append(await running)
        return verdicts

    def _payload(
        self, hook: HookCommand, subject: str, facts: Mapping[str, Any], text: str
    ) -> dict[str, Any]:
        context, sandbox = self.context, self.session.sandbox
        transcript = str(context.log.stored.log) if context.log and not hook.in_sandbox else ""
        root = sandbox.backend.folders.workspace if hook.in_sandbox else str(sandbox.folder.root)
        payload = {
            "session_id": context.id,
            "transcript_path": transcript,
            "cwd": root,
            "hook_event_name": hook.written_event,
            "model": context.model().name,
            "timestamp": datetime.datetime.now(datetime.UTC).isoformat(),
            **facts,
        }
        if "ToolUse" in hook.event:
            payload["tool_name"] = (
                GEMINIS_TOOLS.get(subject, subject) if hook.is_geminis else subject
            )
        if subject in ("Edit", "Write"):
            path = f"{root if hook.in_sandbox else sandbox.files.root}/{text}"
            payload["tool_input"] = {"file_path": path}
            payload["tool_response"] = {"filePath": path, "success": True}
        return payload

    async def _run(self, hook: HookCommand, payload: Mapping[str, Any]) -> Verdict:
        showing = asyncio.get_running_loop().call_later(
            _PATIENCE, self.emit, Working(f"Running the {hook}")
        )
        if hook.in_background:
            showing.cancel()
        try:
            ending = await self._ending_of(hook, payload)
        except (OSError, SandboxError) as error:
            ending = ProcessResult(1, "", str(error))
        finally:
            showing.cancel()
        verdict = verdict_of(hook, ending)
        if verdict.message:
            self.emit(Notice(verdict.message, "info" if ending.status == 0 else "warning"))
        return verdict

    async def _ending_of(self, hook: HookCommand, payload: Mapping[str, Any]) -> ProcessResult:
        sandbox = self.session.sandbox
        if not hook.in_sandbox:
            async with self._claiming(hook):
                return await run_on_host(hook, payload, sandbox.folder.root)
        await self.session.runner.prepare_for(Action("bash", hook.command))
        return await run_in_sandbox(hook, payload, sandbox)

    def _claiming(self, hook: HookCommand) -> contextlib.AbstractAsyncContextManager[None]:
        """What a formatter makes of the model's files is undone with them."""
        if hook.in_background or not (hook.event.startswith("Post") or hook.event.endswith("Stop")):
            return contextlib.nullcontext()
        exchange = self.session.sandbox.exchange
        journal = exchange.copy.journal
        written = set() if journal.holds_back else {change.path for change in journal.changes}
        return exchange.claiming(written.__contains__)

    def _warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))


def _tool_of(action: Action) -> str:
    return "Bash" if action.language == "bash" else "Python"


def _about(action: Action) -> dict[str, Any]:
    python = {} if action.language == "bash" else {"code": action.code}
    return {"tool_input": {"command": action.code, **python}}


def _about_outcome(outcome: Outcome) -> dict[str, Any]:
    return {**_about(outcome.action), "tool_response": _response(outcome.observation)}


def _response(seen: Observation) -> dict[str, Any]:
    """This has the fields that Claude Code's hooks read, and those that Gemini's do."""
    output = dict.fromkeys(["stdout", "llmContent"], seen.output)
    return {"status": seen.status, "stderr": "", "interrupted": seen.status == "timeout", **output}
