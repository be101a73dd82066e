"""Puts the agent's questions to the person at the keyboard."""

import asyncio
import re
from collections.abc import Sequence

from codeact_cli.core.questions import Choice, Decision, Question, User
from codeact_cli.core.records import Action
from codeact_cli.core.text import literal, printable
from codeact_cli.terminal.keyboard import Keyboard
from codeact_cli.terminal.transcript import ConversationTranscript, Transcript

_COMMAND_MARKS = ("/", "!")


class Dialog(User):
    """`codeact run` asks only what its options call for, and mentions the flag for the rest."""

    def __init__(self, keyboard: Keyboard, transcript: Transcript) -> None:
        self._keyboard = keyboard
        self._transcript = transcript
        self._one_at_a_time = asyncio.Lock()  # Sub-agents' code and questions must not mix.

    async def ask(self, question: Question) -> Decision:
        if question.widens and not self.types_commands:
            return await super().ask(question)
        async with self._one_at_a_time:
            if question.details:
                self._transcript.say("\n".join(map(literal, question.details.split("\n"))))
            if question.action:
                return await self._decide_on_action(question, question.action)
            return await self._decide(question)

    async def _decide_on_action(self, question: Question, action: Action) -> Decision:
        while True:
            self._transcript.ensure_shown(action)
            decision = await self._decide(question)
            if decision.choice != "edit":
                return decision
            suffix = ".sh" if action.language == "bash" else ".py"
            with self._transcript.holding_still():
                code = await self._keyboard.edit(action.code, suffix)
            if code != action.code:
                return Decision("edit", code)

    async def _decide(self, question: Question) -> Decision:
        """There is no default, so that a stray Enter decides nothing. The end of input refuses."""
        choices = _by_key(question.choices)
        menu = ", ".join(_offer(choice, key) for key, choice in choices.items())
        while (line := await self._read(printable(f"{question.text} {menu}:"))) is not None:
            word, _, rest = line.strip().partition(" ")
            for key, choice in choices.items():
                is_named = word.lower().rstrip(",:") in (choice.name.lower(), key)
                if is_named and (choice.words or not rest):
                    words = await self._words_for(choice, rest.strip())
                    return _unanswered(question) if words is None else Decision(choice.name, words)
            if word:
                self._set_aside(line.strip())
        return _unanswered(question)

    async def _words_for(self, choice: Choice, words: str) -> str | None:
        """Ask for the words if the user gave none. Return None if the input ends without them."""
        while choice.asks_for_words and not words:
            line = await self._read(choice.asks_for_words)
            words = (line or "").strip()
            if not choice.needs_words:
                break
            if line is None:
                return None
        return words

    def _set_aside(self, line: str) -> None:
        self._transcript.say("That is not one of the answers.", "dim")

    async def _read(self, prompt: str) -> str | None:
        with self._transcript.holding_still():
            return await self._keyboard.ask(prompt)


class ReplDialog(Dialog):
    """In the REPL the user is asked every question, and may speak unasked."""

    _transcript: ConversationTranscript
    types_commands = sees_edits = True

    async def ask(self, question: Question) -> Decision:
        if question.kind == "more_steps":
            self._transcript.draw_unrun()
        return await super().ask(question)

    def _set_aside(self, line: str) -> None:
        """A word alone is more likely a slip than a message."""
        if line.startswith(_COMMAND_MARKS) or len(line.split()) > 1:
            self._transcript.say("That is no answer, so it is queued.", "dim")
            self._keyboard.submit(line)
        else:
            super()._set_aside(line)

    def interjections(self) -> list[str]:
        """Commands stay in the queue until the turn is over, and so does all behind them."""
        self._keyboard.collect()
        waiting, taken = self._keyboard.waiting, []
        while waiting and (line := waiting[0]) is not None and not line.startswith(_COMMAND_MARKS):
            waiting.popleft()
            if line.strip():
                self._transcript.echo(line)
                taken.append(line)
        return taken


def _by_key(choices: Sequence[Choice]) -> dict[str, Choice]:
    """A choice's key is its first letter, or its whole name if another has that letter too."""
    letters = [choice.name[0].lower() for choice in choices]
    return {
        letter if letters.count(letter) == 1 else choice.name.lower(): choice
        for letter, choice in zip(letters, choices, strict=True)
    }


def _offer(choice: Choice, key: str) -> str:
    """Mark the key within the label if that has the name, as in "allow for this [s]ession"."""
    text = f"[{key}]{choice.name[len(key) :]}"
    within = re.search(rf"\b{re.escape(choice.name)}\b", choice.label, re.IGNORECASE)
    if within and choice.name not in ("yes", "no"):
        before, after = choice.label[: within.start()], choice.label[within.end() :]
        text = before[:1].lower() + before[1:] + text + after
    return f"{text} {choice.words}".rstrip()


def _unanswered(question: Question) -> Decision:
    return Decision(question.choices[-1].name, "The user has left.")
