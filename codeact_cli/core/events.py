"""All that happens in a session. Front ends, and the model's own context, derive from these."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, Literal

from codeact_cli.core.evidence import Evidence
from codeact_cli.core.records import (
    Action,
    ContextPart,
    FileChange,
    FileDiff,
    Input,
    Message,
    Observation,
    Result,
    Thoughts,
    ToolCall,
    Usage,
)
from codeact_cli.wire.frozen import Frozen


class Event(Frozen):
    """Something that belongs to the session's history."""


class Transient(Event):
    """Something that only matters to whoever is watching."""


Sink = Callable[[Event], None]
Origin = Literal["model", "user", "check"]  # who wrote an action
PlanKind = Literal["undo", "redo", "apply", "discard"]
Part = Literal["all", "files", "conversation"]  # of a turn; its variables go with its conversation


class SessionStarted(Event):
    id: str
    model: str
    sandbox: str
    max_output: int = 10_000  # on which the printing of tables depends


class Briefed(Event):
    """Sets what every request starts with: the system prompt and any worked examples."""

    messages: tuple[Message, ...]


class Asked(Event):
    """Starts a turn."""

    task: str
    attachments: str = ""
    images: tuple[str, ...] = ()
    preface: str = ""  # a weak model heeds most what it read last, so this goes before the task
    time: int = 0  # in nanoseconds since 1970, here and below
    inputs: tuple[Input, ...] = ()
    workspace_files: tuple[str, ...] = ()  # the attached files that lie in the workspace


class Typed(Event):
    """Starts a turn that is one action of the user's own."""

    action: Action
    time: int = 0


class Replied(Event):
    step: int
    text: str
    usage: Usage
    thoughts: Thoughts | None = None
    calls: tuple[ToolCall, ...] = ()


class ActionStarted(Event):
    step: int
    action: Action
    origin: Origin = "model"


class Observed(Event):
    step: int
    observation: Observation
    origin: Origin = "model"


class Called(Event):
    """Code in the sandbox called a function on the host."""

    name: str
    arguments: str  # as Python, shortened
    seconds: float
    error: str | None = None


class Delegated(Event):
    """A sub-agent ran an action."""

    agent: str
    action: Action
    observation: Observation


class Told(Event):
    """A message to the model that is neither a task nor an observation."""

    text: str
    by_user: bool = False


class Cleared(Event):
    """The model forgets all that came before."""


class Shrunk(Event):
    """Messages before the last `spared_steps` steps were cut to `size` characters."""

    spared_steps: int
    size: int
    replies_too: bool = False


class Summarised(Event):
    """All before the last `spared_steps` steps, bar the task, gave way to a summary."""

    spared_steps: int
    summary: str


class Retracted(Event):
    """The last `steps` steps, which led nowhere, gave way to a `remark`."""

    steps: int
    remark: str


class Withdrawn(Event):
    """A part of the context that the provider refused has left it."""

    part: ContextPart


class Finished(Event):
    result: Result


class Checkpointed(Event):
    """The turn's first action is about to run. Here and below, a text names a stored object."""

    time: int = 0


class Changed(Event):
    """What the sandbox has written, and is about to reach the workspace."""

    changes: str
    time: int = 0


class GitChanged(Event):
    """What the sandbox has done in git, and is about to reach the user's repository."""

    change: str
    time: int


class GitWithheld(Event):
    """All that the sandbox has done in git without leave. The session's next sandbox has it too."""

    changes: tuple[str, ...]


class Pushed(Event):
    """A ref of one of the user's remotes has moved. An empty id stands for no ref."""

    remote: str
    ref: str
    old: str
    new: str


class SetAside(Event):
    """Versions that are kept for `codeact recover`, as the old ones of these changes."""

    changes: str
    time: int


class PlanStarted(Event):
    """Files are about to be changed by this plan, whose versions are all stored."""

    plan: str
    kind: PlanKind
    time: int
    part: Part = "all"


class Saved(Event):
    """The variables and the shell's state that the turn left."""

    state: str


class Copied(Event):
    """The session's changes wait for an apply. From here on, only these and later ones do."""

    waiting: str = ""
    waiting_in_git: tuple[str, ...] = ()


class Equipped(Event):
    """What --image, --with and --setup made of the sandbox, so that it can be found again."""

    image: str | None = None
    setup: str | None = None
    packages: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()  # their fingerprints


class Contacted(Event):
    """The sandbox asked for a connection."""

    host: str
    port: int
    allowed: bool
    reason: str = ""


class Undone(Event):
    """The last turn that still stood is taken back."""

    plan: str = ""
    time: int = 0
    part: Part = "all"


class Redone(Event):
    """The turn that was last taken back stands again."""

    plan: str = ""
    time: int = 0


class Forked(Event):
    """The turns so far came from another session, and their changes to files remain that one's."""

    origin: str
    unapplied: str = ""  # the changes that were waiting in its copy


class Edited(Transient):
    """What the action that just ended did to the files, for a user who sees edits."""

    diffs: tuple[FileDiff, ...]
    others: tuple[FileChange, ...] = ()  # those that are only named


class FilesChanged(Transient):
    """All that the turn changed. It comes just before `Finished`, if changes are recorded."""

    files: tuple[FileChange, ...]
    in_copy: bool = False


class Committed(Transient):
    """A new commit has reached the user's repository."""

    id: str
    branch: str  # or nothing, with a detached HEAD
    subject: str


class Notice(Transient):
    text: str
    level: Literal["info", "warning", "error"] = "info"


class Unsaved(Notice):
    """The work that has just ended is not all on the disk. For a turn, it follows `Finished`."""

    level: Literal["info", "warning", "error"] = "error"

    def amend(self, result: dict[str, Any]) -> dict[str, Any]:
        """Return the public form of the turn's result, corrected."""
        if result["status"] == "answered":
            return {**result, "status": "partial", "reason": self.text}
        return {**result, "reason": f"{result['reason'] or ''} {self.text}".lstrip()}


class Verified(Notice):
    """What the tests have shown of a change. A turn's last one is about its answer."""

    evidence: Evidence = field(default_factory=Evidence)

    @classmethod
    def of(cls, evidence: Evidence) -> "Verified":
        return cls(evidence.summary(), "warning" if evidence.is_in_doubt else "info", evidence)


class Working(Transient):
    """The latest word from something slow, such as building an image."""

    text: str


class ReplyStarted(Transient):
    """A call to the model begins, or begins again after a failure."""

    step: int
    fences_run: bool = True  # or else the model acts by native calls, and code is only shown


class TextDelta(Transient):
    """The next piece of the reply, as it streams."""

    step: int
    text: str
    is_reasoning: bool = False


class CodeDelta(Transient):
    """The next piece of the code in a native call."""

    step: int
    language: str
    text: str
    is_first: bool  # of that call


class Printed(Transient):
    """Raw output of the running action."""

    text: str
