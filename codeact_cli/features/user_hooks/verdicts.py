"""Reads what a hook has answered, from its exit status and its output."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from codeact_cli.core.text import one_line, printable, shorten
from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.sandbox.process import ProcessResult

MAX_TOLD = 10_000  # characters from each hook
_PRINT_CONTEXT = ("SessionStart", "UserPromptSubmit")  # The model reads what these print.


@dataclass(frozen=True)
class Verdict:
    hook: HookCommand
    objection: str = ""
    context: str = ""  # for the model
    message: str = ""  # for the user
    stop_reason: str = ""
    asks_user: bool = False
    # A hook gets Python code under two names, and may change either.
    new_codes: tuple[str, ...] = ()


def verdict_of(hook: HookCommand, ending: ProcessResult) -> Verdict:
    status, stdout, stderr = ending
    if status is None:
        return Verdict(hook, message=f"The {hook} was stopped after {hook.seconds:g} s.")
    can_object = not (hook.in_background or hook.event.startswith("Session"))
    if status == 2 and can_object:
        return Verdict(hook, objection=_text(stderr) or _text(stdout) or "It gave no reason.")
    if status:
        said = one_line((stderr.strip() or stdout.strip()).rpartition("\n")[2], 300)
        failed = f"The {hook} failed with status {status}"
        return Verdict(hook, message=f"{failed}: {said}" if said else f"{failed}.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(stdout), dict):
            return _verdict_in(answer, hook)
    return Verdict(hook, context=_text(stdout) if hook.event in _PRINT_CONTEXT else "")


def _verdict_in(answer: dict[str, Any], hook: HookCommand) -> Verdict:
    def table(within: dict[str, Any], key: str) -> dict[str, Any]:
        return value if isinstance(value := within.get(key), dict) else {}

    own = table(answer, "hookSpecificOutput")
    decisions = [own.get("permissionDecision"), answer.get("decision")]
    reason = _text(own.get("permissionDecisionReason") or answer.get("reason"))
    objects, asks = "deny" in decisions or "block" in decisions, "ask" in decisions
    changed = table(own, "updatedInput") or table(own, "tool_input")
    stops = answer.get("continue") is False
    return Verdict(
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


def contexts_of(verdicts: Sequence[Verdict]) -> Iterator[str]:
    said = dict.fromkeys(verdict.context for verdict in verdicts if verdict.context)
    return (f"One of the user's hooks adds:\n{text}" for text in said)


def objections_of(verdicts: Sequence[Verdict], form: str) -> str:
    said = (
        form.format(hook=each.hook, reason=each.objection) for each in verdicts if each.objection
    )
    return shorten("\n".join(dict.fromkeys(said)), 2 * MAX_TOLD)


def cause_of(verdicts: Sequence[Verdict]) -> str:
    first = next(verdict for verdict in verdicts if verdict.objection)
    said = one_line(first.objection, 200).rstrip(".")
    return f"The {first.hook} refuses: {said}. Correct it if it is wrong."
