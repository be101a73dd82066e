"""Tells the user's hooks what happens in a session, and does as they answer."""

import asyncio
import contextlib
import dataclasses
import datetime
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codeact_cli.agent.conversation import Entry
from codeact_cli.agent.participant import Rejection, Rewrite, Step, TurnParticipant, with_demand
from codeact_cli.agent.prompts import remark
from codeact_cli.core.errors import BlockedError, SandboxError
from codeact_cli.core.events import Asked, Notice, Sink, Told, Working
from codeact_cli.core.records import Action, Answer, Observation, Outcome
from codeact_cli.core.text import one_line, printable, shorten
from codeact_cli.features.user_hooks.reading import GEMINIS_TOOLS, HookCommand
from codeact_cli.features.user_hooks.running import Ending, run_in_sandbox, run_on_host
from codeact_cli.session.context import SessionContext
from codeact_cli.workspace.changes import net

MAX_TOLD = 10_000  # characters from each hook
MAX_FILES = 100  # of one action, that hooks hear of one by one
_PATIENCE = 1.0  # seconds before a hook is shown as running
_TIME_TO_FINISH = 5  # for hooks in the background, as the session ends
_PRINT_CONTEXT = ("SessionStart", "UserPromptSubmit")  # whose plain output is for the model


@dataclass(frozen=True)
class _Verdict:
    hook: HookCommand
    objection: str = ""
    context: str = ""  # for the model
    message: str = ""  # for the user
    stop_reason: str = ""
    asks_user: bool = False
    new_codes: tuple[str, ...] = ()  # Python's is given under two names, and either may be changed


class UserHooks(TurnParticipant):
    """Those that match run one after another, and one that fails only earns a warning."""

    def __init__(
        self,
        resources: SessionContext,
        recording: Callable[[], contextlib.AbstractAsyncContextManager[None]],
        is_main: bool,
        emit: Sink,
    ) -> None:
        """`recording` wraps work whose changes to files belong to the turn."""
        self._resources = resources
        self._commands = resources.hook_commands
        self._recording = recording
        self._is_main = is_main
        self._emit = emit
        self._untold: list[str] = []  # what the hooks gave as the session started
        self._prompt = ""
        self._has_sent_back = False  # in this turn
        self._screened: list[_Verdict] = []  # on the output of the action in hand
        self._last_objections: list[_Verdict] = []  # to the last action
        self._changes_heard = 0
        self._background: set[asyncio.Task[_Verdict]] = set()

    async def start(self, source: str) -> None:
        if self._is_main:
            verdicts = await self._fire("SessionStart", source, {"source": source})
            self._untold += _contexts(verdicts)

    async def end(self, reason: str) -> None:
        self._untold = []
        if self._is_main:
            await self._fire("SessionEnd", reason, {"reason": reason})

    async def submit(self, prompt: str) -> list[str]:
        """Offer words of the user's. Return what the hooks add. Raises BlockedError."""
        verdicts = await self._fire("UserPromptSubmit", "", {"prompt": prompt})
        for verdict in verdicts:
            if reason := verdict.objection or verdict.stop_reason:
                raise BlockedError(f"The {verdict.hook} dropped the prompt: {reason}")
        return list(_contexts(verdicts))

    async def admit(self, asked: Asked) -> Asked:
        """Before the turn, so that a task that is dropped leaves no trace. Raises BlockedError."""
        self._prompt, self._has_sent_back = asked.task, False
        if not self._is_main:
            return asked
        contexts = await self.submit(asked.task)
        contexts, self._untold = [*self._untold, *contexts], []
        return with_demand(asked, "\n\n".join(contexts))

    async def admits_interjection(self, text: str) -> bool:
        try:
            for context in await self.submit(text):
                self._emit(Told(context))
        except BlockedError as error:
            self._warn(str(error))
            return False
        return True

    async def before_action(self, action: Action) -> Action | Rewrite | Rejection:
        tool = _tool_of(action)
        verdicts = await self._fire("PreToolUse", tool, _about(action), action.code)
        self._heed(verdicts)
        if objections := _objections(verdicts, "hook_blocked"):
            return Rejection(objections)
        codes = [
            code for each in verdicts for code in each.new_codes if code and code != action.code
        ]
        action = dataclasses.replace(action, code=codes[-1]) if codes else action
        allowed: Action | Rewrite = Rewrite(action) if codes else action
        asking = [verdict for verdict in verdicts if verdict.asks_user]
        if asking and not self._resources.needs_approval():  # or it is asked anyway
            approved = await self._resources.user.approve(action)
            if isinstance(approved, str):
                reason = f"{asking[0].message} {approved}".strip()
                return Rejection(remark("refused", reason=reason).strip())
            allowed = allowed if approved == action else approved
        self._changed_files()  # which are somebody else's work
        return allowed

    def screens_output(self, action: Action) -> bool:
        return any(hook.screens_output for hook in self._commands)

    async def screen_output(self, outcome: Outcome) -> Rejection | None:
        action, facts = outcome.action, _about_outcome(outcome)
        screens = [hook for hook in self._commands if hook.screens_output]
        self._screened = await self._fire(
            "PostToolUse", _tool_of(action), facts, action.code, screens
        )
        objections = _objections(self._screened, "hook_withholds")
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
        if files[MAX_FILES:]:
            self._warn(f"Hooks hear of {MAX_FILES} of the {len(files):,} files that changed.")
        for tool, path in files[:MAX_FILES]:
            verdicts += await self._fire("PostToolUse", tool, {}, path)
        self._last_objections = [each for each in (*screened, *verdicts) if each.objection]
        if objections := _objections(verdicts, "hook_objects"):
            self._emit(Told(objections))
            self._warn(one_line(objections, 300))
        self._heed([*screened, *verdicts])

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        if step.actions and self._last_objections:
            return Rejection(remark("hook_before_answer"), _cause(self._last_objections))
        event = "Stop" if self._is_main else "SubagentStop"
        if not any(hook.event == event for hook in self._commands):
            return answer
        facts = {"stop_hook_active": self._has_sent_back, "prompt": self._prompt}
        facts |= dict.fromkeys(["last_assistant_message", "prompt_response"], answer.text)
        async with self._recording():
            verdicts = await self._fire(event, "", facts)
        objections = _objections(verdicts, "hook_objects")
        if not objections or any(verdict.stop_reason for verdict in verdicts):
            return answer
        self._has_sent_back = True
        return Rejection(objections, _cause(verdicts))

    async def after_compaction(self, before: Sequence[Entry]) -> None:
        await self.start("compact")
        while self._untold:
            self._emit(Told(self._untold.pop(0)))

    def _heed(self, verdicts: Sequence[_Verdict]) -> None:
        for context in _contexts(verdicts):
            self._emit(Told(context))
        for verdict in verdicts:
            if verdict.stop_reason:
                raise BlockedError(f"The {verdict.hook} ended the turn: {verdict.stop_reason}")

    def _changed_files(self) -> list[tuple[str, str]]:
        """Since the last call, each with the tool that another agent would have used for it."""
        if not (self._is_main and any(hook.watches_files for hook in self._commands)):
            return []  # what a sub-agent changes, the action that called it has changed
        changes = self._resources.sandbox.exchange.copy.journal.changes[self._changes_heard :]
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
    ) -> list[_Verdict]:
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
        resources, sandbox = self._resources, self._resources.sandbox
        root = sandbox.backend.folders.workspace if hook.in_sandbox else str(sandbox.folder.root)
        payload = {
            "session_id": resources.id,
            "transcript_path": "" if hook.in_sandbox else str(resources.transcript or ""),
            "cwd": root,
            "hook_event_name": hook.written_event,
            "model": resources.model().name,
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

    async def _run(self, hook: HookCommand, payload: Mapping[str, Any]) -> _Verdict:
        showing = asyncio.get_running_loop().call_later(
            _PATIENCE, self._emit, Working(f"Running the {hook}")
        )
        if hook.in_background:
            showing.cancel()
        try:
            ending = await self._ending_of(hook, payload)
        except (OSError, SandboxError) as error:
            ending = Ending(1, "", str(error))
        finally:
            showing.cancel()
        verdict = _verdict_of(hook, ending)
        if verdict.message:
            self._emit(Notice(verdict.message, "info" if ending.status == 0 else "warning"))
        return verdict

    async def _ending_of(self, hook: HookCommand, payload: Mapping[str, Any]) -> Ending:
        resources, sandbox = self._resources, self._resources.sandbox
        if not hook.in_sandbox:
            async with self._claiming(hook):
                return await run_on_host(hook, payload, sandbox.folder.root)
        await sandbox.ready()
        if problems := await resources.environment.ready_for(Action("bash", hook.command)):
            self._emit(Told(remark("environment", problems="\n".join(problems))))
        return await run_in_sandbox(hook, payload, sandbox, resources.config.sandbox)

    def _claiming(self, hook: HookCommand) -> contextlib.AbstractAsyncContextManager[None]:
        """What a formatter makes of the model's files is undone with them."""
        if hook.in_background or not (hook.event.startswith("Post") or hook.event.endswith("Stop")):
            return contextlib.nullcontext()
        exchange = self._resources.sandbox.exchange
        journal = exchange.copy.journal
        written = set() if journal.holds_back else {change.path for change in journal.changes}
        return exchange.claiming(written.__contains__)

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))


def _verdict_of(hook: HookCommand, ending: Ending) -> _Verdict:
    status, stdout, stderr = ending
    if status is None:
        return _Verdict(hook, message=f"The {hook} was stopped after {hook.seconds:g} s.")
    can_object = not (hook.in_background or hook.event.startswith("Session"))
    if status == 2 and can_object:
        return _Verdict(hook, objection=_text(stderr) or _text(stdout) or "It gave no reason.")
    if status:
        said = one_line((stderr.strip() or stdout.strip()).rpartition("\n")[2], 300)
        failed = f"The {hook} failed with status {status}"
        return _Verdict(hook, message=f"{failed}: {said}" if said else f"{failed}.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(stdout), dict):
            return _verdict_in(answer, hook)
    return _Verdict(hook, context=_text(stdout) if hook.event in _PRINT_CONTEXT else "")


def _verdict_in(answer: dict[str, Any], hook: HookCommand) -> _Verdict:
    def table(within: dict[str, Any], key: str) -> dict[str, Any]:
        return value if isinstance(value := within.get(key), dict) else {}

    own = table(answer, "hookSpecificOutput")
    decisions = [own.get("permissionDecision"), answer.get("decision")]
    reason = _text(own.get("permissionDecisionReason") or answer.get("reason"))
    objects, asks = "deny" in decisions or "block" in decisions, "ask" in decisions
    changed = table(own, "updatedInput") or table(own, "tool_input")
    stops = answer.get("continue") is False
    return _Verdict(
        hook,
        objection=(reason or "It gave no reason.") if objects else "",
        context=_text(own.get("additionalContext")),
        message=_text(answer.get("systemMessage")) or (reason if asks else ""),
        stop_reason=(_text(answer.get("stopReason")) or reason or "No reason.") if stops else "",
        asks_user=asks,
        new_codes=tuple(
            code for code in map(changed.get, ("command", "code")) if type(code) is str
        ),
    )


def _text(value: object) -> str:
    return shorten(printable(value).strip(), MAX_TOLD) if isinstance(value, str) else ""


def _contexts(verdicts: Sequence[_Verdict]) -> Iterator[str]:
    said = dict.fromkeys(verdict.context for verdict in verdicts if verdict.context)
    return (remark("hook_adds", text=text) for text in said)


def _objections(verdicts: Sequence[_Verdict], form: str) -> str:
    said = (
        remark(form, hook=each.hook, reason=each.objection) for each in verdicts if each.objection
    )
    return shorten("\n".join(dict.fromkeys(said)), 2 * MAX_TOLD)


def _cause(verdicts: Sequence[_Verdict]) -> str:
    first = next(verdict for verdict in verdicts if verdict.objection)
    said = one_line(first.objection, 200).rstrip(".")
    return f"The {first.hook} refuses: {said}. Correct it if it is wrong."


def _tool_of(action: Action) -> str:
    return "Bash" if action.language == "bash" else "Python"


def _about(action: Action) -> dict[str, Any]:
    python = {} if action.language == "bash" else {"code": action.code}
    return {"tool_input": {"command": action.code, **python}}


def _about_outcome(outcome: Outcome) -> dict[str, Any]:
    return {**_about(outcome.action), "tool_response": _response(outcome.observation)}


def _response(seen: Observation) -> dict[str, Any]:
    """With the fields that Claude Code's hooks read, and those that Gemini's do."""
    output = dict.fromkeys(["stdout", "llmContent"], seen.output)
    return {"status": seen.status, "stderr": "", "interrupted": seen.status == "timeout", **output}
