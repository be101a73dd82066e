"""The model's context, as a pure function of the session's events."""

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from codeact_cli.actions.parser import OBSERVATION_HEADER
from codeact_cli.agent import prompts
from codeact_cli.core.events import (
    ActionStarted,
    Asked,
    Briefed,
    Cleared,
    Event,
    Observed,
    Replied,
    Retracted,
    Shrunk,
    Summarised,
    Told,
    Typed,
    Withdrawn,
)
from codeact_cli.core.records import ContextPart, Message, Observation
from codeact_cli.core.text import shorten

_PER_MESSAGE = 16
_PER_IMAGE = 5000

Kind = Literal["task", "reply", "observation", "remark", "interjection", "summary"]


@dataclass(frozen=True)
class Entry:
    kind: Kind
    message: Message

    @functools.cached_property
    def size(self) -> int:
        return size_of([self.message])


class Conversation:
    """This holds only what is still in the context, so a long session takes no more memory."""

    def __init__(self) -> None:
        self.briefing: tuple[Message, ...] = ()
        self.entries: list[Entry] = []
        self.has_called = False  # whether the model has acted by a native call
        self._answering = ""  # the native call whose action is running

    def apply(self, event: Event) -> None:  # noqa: C901
        match event:
            case Briefed(messages) if messages != self.briefing:
                self.briefing = messages
                self._rewrite(self.entries)
            case Asked(task, attachments, images, preface):
                text = "\n\n".join(filter(None, [preface, task, attachments]))
                self.entries.append(Entry("task", Message("user", text, images=images)))
            case Typed(action):
                text = prompts.remark("user_ran", language=action.language, code=action.code)
                self.entries.append(Entry("remark", Message("user", text)))
            case Replied():
                self._add_reply(event)
            case ActionStarted(action=action):
                self._answering = action.call_id
            case Observed(observation=seen, origin="model" | "user"):
                self._add_observation(seen)
            case Told(text, by_user):
                kind: Kind = "interjection" if by_user else "remark"
                self.entries.append(Entry(kind, Message("user", text)))
            case Cleared():
                self.entries, self.has_called = [], False
            case Shrunk():
                self._shrink(event)
            case Summarised():
                self._summarise(event)
            case Retracted():
                self._retract(event)
            case Withdrawn(part):
                self._withdraw(part)

    @property
    def size(self) -> int:
        return size_of(self.briefing) + sum(entry.size for entry in self.entries)

    def after(self, *events: Event) -> "Conversation":
        """Return a copy, as it would be after these events."""
        trial = copy.copy(self)
        trial.entries = list(self.entries)
        for event in events:
            trial.apply(event)
        return trial

    def holds(self, part: ContextPart) -> bool:
        return self.after(Withdrawn(part)).entries != self.entries

    def messages(self, end: int | None = None, then: str = "") -> list[Message]:
        """Return the request for the entries up to `end`, followed by the remark `then`."""
        said = self.unmerged(end)
        if then:
            said.append(Message("user", then))
        # Many chat templates insist that the roles alternate.
        runs = itertools.groupby(said, operator.attrgetter("role", "call_id"))
        return [_merge(*run) for _, run in runs]

    def unmerged(self, end: int | None = None) -> list[Message]:
        return [*self.briefing, *(entry.message for entry in self.entries[:end])]

    def start_of_last(self, steps: int) -> int:
        """Return the index of the entry at which the last `steps` steps begin."""
        replies = [index for index, entry in enumerate(self.entries) if entry.kind == "reply"]
        return [*replies, len(self.entries)][max(len(replies) - steps, 0)]

    def uncuttable(self) -> list[Message]:
        return [*self.briefing, *(self.entries[index].message for index in self._lasting_tasks())]

    def _add_reply(self, reply: Replied) -> None:
        """Each native call must be answered at once, whether or not it ever runs."""
        message = Message("assistant", reply.text, reply.thoughts, calls=reply.calls)
        self.entries.append(Entry("reply", message))
        self.has_called |= bool(reply.calls)
        for call in reply.calls:
            unrun = Message("tool", prompts.remark("call_not_run"), call_id=call.id)
            self.entries.append(Entry("observation", unrun))

    def _add_observation(self, seen: Observation) -> None:
        if not self._answering:
            self.entries.append(
                Entry("observation", Message("user", describe(seen), images=seen.images))
            )
            return
        for index in range(self.start_of_last(1), len(self.entries)):
            if self.entries[index].message.call_id == self._answering:
                answer = Message("tool", describe(seen), call_id=self._answering)
                self.entries[index] = Entry("observation", answer)
        if seen.images:  # The answer to a call may not hold images.
            shown = Message("user", prompts.remark("images"), images=seen.images)
            self.entries.append(Entry("observation", shown))

    def _lasting_tasks(self) -> list[int]:
        """The first task usually frames the session, and the last is the one in hand."""
        tasks = [index for index, entry in enumerate(self.entries) if entry.kind == "task"]
        return sorted({*tasks[:1], *tasks[-1:]})

    def _shrink(self, event: Shrunk) -> None:
        end = self.start_of_last(event.spared_steps)
        spared = ("task",) if event.replies_too else set(get_args(Kind)) - {"observation"}
        older = [e if e.kind in spared else _cut(e, event.size) for e in self.entries[:end]]
        self._rewrite(older + self.entries[end:])

    def _summarise(self, event: Summarised) -> None:
        end = self.start_of_last(event.spared_steps)
        kept = [index for index in self._lasting_tasks() if index < end]
        summary = Entry(
            "summary", Message("user", prompts.remark("summary", summary=event.summary))
        )
        self._rewrite([*(self.entries[index] for index in kept), summary, *self.entries[end:]])

    def _retract(self, event: Retracted) -> None:
        start = self.start_of_last(event.steps)
        from_user = [entry for entry in self.entries[start:] if entry.kind == "interjection"]
        self.entries[start:] = [Entry("remark", Message("user", event.remark)), *from_user]

    def _withdraw(self, part: ContextPart) -> None:
        start = max((i + 1 for i, e in enumerate(self.entries) if e.kind == "reply"), default=0)
        old, new = self.entries[:start], self.entries[start:]
        match part:
            case "reasoning":
                self._rewrite(self.entries)
            case "old_images" if any(entry.message.images for entry in old):
                self._rewrite([*map(_without_images, old), *new])
            case "new_images":
                self.entries = [*old, *map(_without_images, new)]
            case "output":
                self.entries = old + [_withheld(e) if e.kind == "observation" else e for e in new]
            case "failed_turn":
                task = max((i for i, entry in enumerate(new) if entry.kind == "task"), default=0)
                self.entries = [*old, *map(_withheld, new[:task]), *new[task:]]
            case "latest":
                self.entries = [*old, *map(_withheld, new)]

    def _rewrite(self, entries: list[Entry]) -> None:
        """Signed reasoning is bound to all that came before it, so any edit voids it."""
        self.entries = [
            Entry(entry.kind, dataclasses.replace(entry.message, thoughts=None))
            for entry in entries
        ]


def size_of(messages: Sequence[Message]) -> int:
    """Return the size in bytes of text. An image counts as text of as many tokens."""
    return sum(
        len(message.text.encode(errors="replace"))
        + sum(len(call.arguments) for call in message.calls)
        + _size_of_reasoning(message)
        + _PER_IMAGE * len(message.images)
        + _PER_MESSAGE
        for message in messages
    )


def _size_of_reasoning(message: Message) -> int:
    """Only signed blocks go back to the provider, or else the text beside a call."""
    if not (thoughts := message.thoughts):
        return 0
    sealed = sum(len(str(value)) for block in thoughts.signed_blocks for value in block.values())
    # Encrypted and in base64, it has about twice the bytes.
    return max(sealed // 2, len(thoughts.text) if message.calls else 0)


def describe(observation: Observation) -> str:
    output = observation.output.rstrip() or prompts.remark("no_output")
    return f"{OBSERVATION_HEADER}: {observation.status}]\n{output}"


def _cut(entry: Entry, size: int) -> Entry:
    text = shorten(entry.message.text, size)
    return Entry(entry.kind, dataclasses.replace(entry.message, text=text, images=()))


def _without_images(entry: Entry) -> Entry:
    if not entry.message.images:
        return entry
    text = f"{entry.message.text}\n{prompts.remark('images_withdrawn')}"
    return Entry(entry.kind, dataclasses.replace(entry.message, text=text, images=()))


def _withheld(entry: Entry) -> Entry:
    if entry.kind in ("remark", "summary"):
        return entry
    message = dataclasses.replace(entry.message, text=prompts.remark("withdrawn"), images=())
    return Entry("observation" if entry.kind == "observation" else "remark", message)


def _merge(*run: Message) -> Message:
    if len(run) == 1:
        return run[0]
    images = tuple(image for message in run for image in message.images)
    return Message(run[0].role, "\n\n".join(message.text for message in run), images=images)
