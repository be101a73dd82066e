"""Shows a weak model the protocol and its files, doubts its answers, and gets it out of a rut."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from codeact_cli.agent.participant import Rejection, Step, TurnParticipant
from codeact_cli.core.events import Asked, Notice, Retracted, Sink
from codeact_cli.core.records import Answer, Message, Outcome
from codeact_cli.core.text import shorten
from codeact_cli.core.threads import in_thread
from codeact_cli.features.coaching import doubts
from codeact_cli.features.coaching.task import CoachedTask, examples, remark
from codeact_cli.session.feature import Feature

_SETBACK_SHOWN = 700
_WORDS_COMPARED = 2000
_LINES_COMPARED = 3
_ALIKE = 0.75
_DURATION = re.compile(r"\d+\.\d+ ?m?s\b")


@dataclass(frozen=True)
class _Setback:
    step: int
    code: str
    cause: str

    def repeats(self, earlier: "_Setback") -> bool:
        """Say whether this is much the same code, with the same last lines of complaint."""
        causes = (_DURATION.sub("", each.cause) for each in (self, earlier))
        ends = {tuple(cause.splitlines()[-_LINES_COMPARED:]) for cause in causes}
        ours, theirs = (each.code.split()[:_WORDS_COMPARED] for each in (self, earlier))
        return len(ends) == 1 and SequenceMatcher(None, ours, theirs).ratio() >= _ALIKE


class Coaching(Feature):
    """Under `--coaching auto` this follows the model, which may change between turns."""

    _turn = TurnParticipant()

    def examples(self) -> Sequence[Message]:
        if not self._is_on or self.session.form.calls or self.config.agent.no_python:
            return ()
        # The example for Python comes first, and then the one for bash.
        shown = list(examples())[: len(self.config.agent.languages)]
        return [message for example in shown for message in example]

    async def before_turn(self, asked: Asked) -> Asked:
        if not self._is_on:
            self._turn = TurnParticipant()
            return asked
        task = await in_thread(CoachedTask, asked.task, self.session.sandbox.folder)
        self._turn = _CoachedTurn(task, self.config.agent.max_steps, self.emit)
        return dataclasses.replace(asked, preface="\n\n".join(task.previews.values()))

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        return await self._turn.on_answer(answer, step)

    async def after_step(self, step: Step) -> None:
        await self._turn.after_step(step)

    @property
    def _is_on(self) -> bool:
        coaching = self.config.agent.coaching
        return self.context.model().is_small if coaching == "auto" else coaching == "on"


class _CoachedTurn(TurnParticipant):
    def __init__(self, task: CoachedTask, max_steps: int, emit: Sink) -> None:
        self._task = task
        self._max_steps = max_steps
        self._emit = emit
        self._raised: set[doubts.Doubt] = set()
        self._complaint = ""  # about this step's answer
        self._setback: _Setback | None = None  # of the last step that ran code
        self._has_started_over = False

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        """A doubt is raised once, as the answer may be right; twice if the code was just copied."""
        last = step.outcome
        for doubt in doubts.ALL if step.number < self._max_steps else doubts.GRAVE:
            if not (said := await in_thread(doubt, self._task, answer, last)):
                continue
            again = _Setback(step.number, last.action.code if last and last.answer else "", said)
            if doubt not in self._raised or self._is_in_a_rut(again):
                self._raised.add(doubt)
                self._complaint = said
                return Rejection(said)
        return answer

    async def after_step(self, step: Step) -> None:
        """A model that sees its failed code copies it, whatever it is told. So that code goes."""
        complaint, self._complaint = self._complaint, ""
        if not (step.actions and (outcome := step.outcome)):
            return
        # An earlier block that worked, or the user's edit or refusal, must not be forgotten.
        is_forgettable = outcome.action is step.actions[0] and not outcome.was_withheld
        if not (is_forgettable and (complaint or outcome.failed)):
            self._setback = None
            return
        setback = _Setback(step.number, outcome.action.code, complaint or _error_of(outcome))
        if self._setback and self._is_in_a_rut(setback):
            self._start_over(step.number - self._setback.step + 1, setback.cause)
        self._setback = setback

    def _is_in_a_rut(self, setback: _Setback) -> bool:
        return bool(self._setback and not self._has_started_over and setback.repeats(self._setback))

    def _start_over(self, steps: int, cause: str) -> None:
        self._has_started_over = True
        self._emit(Notice("The model is repeating itself, so it starts afresh.", "warning"))
        self._emit(Retracted(steps, remark("start_over", setback=shorten(cause, _SETBACK_SHOWN))))


def _error_of(outcome: Outcome) -> str:
    """Return the error, without a traceback's indented lines, which repeat the failed code."""
    lines = outcome.observation.output.splitlines()
    if "Traceback" in outcome.observation.output or outcome.action.language == "python":
        lines = [line for line in lines if line[:1].strip()]
    return "\n".join(lines)
