"""Questions for the user. Whoever asks words the question, and a front end only shows it."""

import os
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from codeact_cli.core.records import Action


@dataclass(frozen=True)
class Choice:
    name: str  # a terminal also takes its first letter
    label: str  # for a button
    is_lasting: bool = False  # it also settles later questions of this kind
    words: str = ""  # a placeholder, such as HOW, for words that the user may add
    asks_for_words: str = ""  # how to ask for those words, if the user gave none
    needs_words: bool = False


YES = Choice("yes", "Allow")
NO = Choice("no", "Refuse")
ALWAYS = Choice("always", "Always allow", is_lasting=True)


@dataclass(frozen=True)
class Question:
    kind: str  # a name for programs, such as "host" or "plan"
    text: str  # the question, as one sentence
    choices: tuple[Choice, ...] = (YES, NO)  # the last one refuses
    subject: str = ""  # what is asked about, whole: a host, a call or a plan
    action: Action | None = None  # the code in question, which a front end shows first
    details: str = ""  # text that the user must see whole, which a front end shows first
    # Whether a yes would allow more than the options do. Only a user who sits at a REPL or an
    # editor is asked such a question, and never a client of `serve`.
    widens: bool = True
    unattended: str = "no"  # the choice that stands when nobody is asked
    topic: Literal["fetch", "switch_mode", "other"] = "other"  # an editor picks an icon by this
    id: str = field(default_factory=lambda: os.urandom(4).hex())

    def __post_init__(self) -> None:
        assert self.choices[-1].name == NO.name, 'the last choice must be named "no"'


class Decision(NamedTuple):
    choice: str
    words: str = ""  # for the choice "edit", the edited code


class User:
    """A front end's user. This base class stands for nobody being there."""

    types_commands = False  # and so can act on a hint such as "/publish 8000"
    sees_edits = False  # and so wants the diff of each action

    @property
    def approves_each(self) -> bool:
        """Whether to ask before each action just now, even without `--approve always`."""
        return False

    async def ask(self, question: Question) -> Decision:
        return Decision(question.unattended, "Nobody is there to approve it.")

    async def agrees(self, question: Question) -> bool:
        return (await self.ask(question)).choice != "no"

    def interjections(self) -> list[str]:
        """Return what the user has typed since the last step."""
        return []
