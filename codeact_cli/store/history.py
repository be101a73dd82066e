"""Which turns of a session stand, and which were taken back: a pure function of its events."""

from dataclasses import dataclass, field
from typing import NamedTuple

from codeact_cli.core import events


@dataclass(eq=False)
class TurnRecord:
    """What the log says of one turn."""

    title: str = ""
    serial: int = 0  # its number among all the turns that the session ever began
    # Each turn, undo or redo begins a new segment of the log. These segments belong to this turn.
    segments: list[int] = field(default_factory=list)
    acted: bool = False
    finished: bool = False
    state: str | None = None  # the name of the variables that it saved
    changes: list[events.Changed] = field(default_factory=list)
    git_changes: list[events.GitChanged] = field(default_factory=list)
    pushes: list[events.Pushed] = field(default_factory=list)
    is_recorded: bool = False  # whether its changes to files were logged
    started: int = 0
    last_undo_or_redo: events.Undone | events.Redone | None = None
    origin: str = ""  # in a fork, the session that it was inherited from

    @property
    def time(self) -> int:
        """The time of its last change orders it among the turns of all the workspace's sessions."""
        times = [each.time for each in self.changes] + [each.time for each in self.git_changes]
        return max([self.started, *times])


class UndoTarget(NamedTuple):
    """A turn, and the parts of it that an undo takes back or a redo brings back."""

    turn: TurnRecord
    files: bool
    conversation: bool


class _Undo(NamedTuple):
    target: UndoTarget
    segments_below: int
    time: int


class History:
    """A turn's files and its conversation can be taken back apart, so each has its own stack."""

    def __init__(self) -> None:
        self.segment = 0  # the number of the log's latest segment
        self.copied: events.Copied | None = None
        self.waiting: list[str] = []  # the lists of changes and the plans since `copied`
        self.waiting_in_git: list[tuple[str, bool]] = []  # each with whether it goes forwards
        self.withheld_in_git: tuple[str, ...] = ()
        self.every_turn: list[TurnRecord] = []  # those that can no longer be redone, too
        self.kept: list[events.PlanStarted | events.SetAside] = []  # for `codeact recover`
        self.unfinished_plan: events.PlanStarted | None = None
        self._stack = [TurnRecord(segments=[0], finished=True)]  # the first stands for "before any"
        self.in_files: list[TurnRecord] = []  # the turns whose changes to files stand
        self.forked: events.Forked | None = None
        self.undone_or_redone: list[TurnRecord] = []  # since the last turn began
        self._undone: list[_Undo] = []

    @property
    def has_begun(self) -> bool:
        """Whether the session has ever had a turn."""
        return self.segment > 0

    @property
    def turns(self) -> list[TurnRecord]:
        """The turns that stand in the conversation."""
        return self._stack[1:]

    @property
    def undone(self) -> list[TurnRecord]:
        return [undo.target.turn for undo in self._undone]

    @property
    def undone_at(self) -> int:
        """The time of the last undo that can be redone. The turns of one rewind share a time."""
        return self._undone[-1].time if self._undone else 0

    @property
    def to_redo(self) -> UndoTarget | None:
        return self._undone[-1].target if self._undone else None

    def to_undo(self, part: events.Part = "all") -> UndoTarget | None:
        """Return the latest turn of which that part stands."""
        files = self.in_files[-1:] if part != "conversation" else []
        conversation = self.turns[-1:] if part != "files" else []
        turn = max([*files, *conversation], key=lambda each: each.serial, default=None)
        return UndoTarget(turn, turn in files, turn in conversation) if turn else None

    def back_to(self, first: TurnRecord, part: events.Part = "all") -> list[UndoTarget]:
        """Return all that a rewind to before that turn takes back, the latest first."""
        files = set(self.in_files if part != "conversation" else ())
        conversation = set(self.turns if part != "files" else ())
        later = reversed(self.every_turn[first.serial - 1 :])
        targets = (UndoTarget(turn, turn in files, turn in conversation) for turn in later)
        return [target for target in targets if target.files or target.conversation]

    @property
    def only_said(self) -> list[TurnRecord]:
        """The turns that stand in the conversation, though their files were taken back."""
        in_files = set(self.in_files)
        return [turn for turn in self.turns if turn.changes and turn not in in_files]

    @property
    def only_done(self) -> list[TurnRecord]:
        """The turns that have left the conversation, though their files may stand."""
        said = set(self.turns)
        inherited = [turn for turn in self.every_turn if turn.origin and turn.acted]
        own = [turn for turn in self.in_files if turn.changes]
        return [turn for turn in (*inherited, *own) if turn not in said]

    @property
    def is_fresh_fork(self) -> bool:
        """Whether the session is a fork that has no turn of its own yet."""
        return bool(self.every_turn and self.every_turn[-1].origin)

    @property
    def standing_segments(self) -> set[int]:
        return {segment for turn in self._stack for segment in turn.segments}

    @property
    def state(self) -> str | None:
        """The name of the latest saved variables among the turns that stand."""
        return next((turn.state for turn in reversed(self._stack) if turn.state), None)

    @property
    def state_is_current(self) -> bool:
        """False if a later turn ran code and did not save what it left."""
        for turn in reversed(self._stack):
            if turn.state or turn.acted:
                return bool(turn.state)
        return True

    def apply(self, event: events.Event) -> None:
        turn = self._stack[-1]
        match event:
            case events.Asked(task):
                self._start(TurnRecord(task[:200]))
            case events.Typed(action):
                self._start(TurnRecord(action.code[:200], finished=True))
            case events.Observed(observation=seen) if seen.has_run:
                turn.acted = True
            case events.Finished():
                turn.finished = True
            case events.GitWithheld(changes):
                self.withheld_in_git = changes
            case events.Pushed():
                turn.pushes.append(event)
            case events.Saved(state):
                turn.state = state
            case events.Undone() | events.Redone():
                self._undo_or_redo(event)
            case _:
                self._apply_to_files(event, turn)

    def _apply_to_files(self, event: events.Event, turn: TurnRecord) -> None:
        match event:
            case events.Checkpointed(time):
                turn.started = turn.started or time
                turn.acted = turn.is_recorded = True
            case events.Changed():
                self._add_changes(event)
            case events.GitChanged():
                self._add_git_change(event)
            case events.PlanStarted():
                self.kept.append(event)
                self.unfinished_plan = event
            case events.SetAside():
                self.kept.append(event)
            case events.Copied():
                self.copied, self.unfinished_plan = event, None
                self.waiting = [event.waiting] if event.waiting else []
                self.waiting_in_git = [(name, True) for name in event.waiting_in_git]
            case events.Forked(origin):
                self.in_files, self.forked = [], event
                for inherited in self.every_turn:
                    inherited.origin = inherited.origin or origin

    def _add_changes(self, event: events.Changed) -> None:
        """What a background job writes between turns belongs to the latest turn that stands."""
        if self.copied:
            self.waiting.append(event.changes)
        if self.in_files:
            self.in_files[-1].changes.append(event)
        else:
            self.kept.append(events.SetAside(event.changes, event.time))

    def _add_git_change(self, event: events.GitChanged) -> None:
        self.withheld_in_git = ()
        if self.copied:
            self.waiting_in_git.append((event.change, True))
        if self.in_files:
            self.in_files[-1].git_changes.append(event)

    def _add_to_waiting(self, turn: TurnRecord, plan: str, *, forwards: bool) -> None:
        self.withheld_in_git = ()  # it would no longer fit the files
        if not self.copied:
            return
        if plan:
            self.waiting.append(plan)
        for each in turn.git_changes if forwards else reversed(turn.git_changes):
            if self.waiting_in_git[-1:] == [(each.change, not forwards)]:
                self.waiting_in_git.pop()
            else:
                self.waiting_in_git.append((each.change, forwards))

    def _start(self, turn: TurnRecord) -> None:
        self._undone.clear()
        self.undone_or_redone.clear()
        self._stack.append(turn)
        self.in_files.append(turn)
        self.every_turn.append(turn)
        turn.serial = len(self.every_turn)
        self._begin_segment()

    def _undo_or_redo(self, event: events.Undone | events.Redone) -> None:
        if isinstance(event, events.Undone) and (target := self.to_undo(event.part)):
            if target.files:
                self.in_files.pop().last_undo_or_redo = event
                self._add_to_waiting(target.turn, event.plan, forwards=False)
            if target.conversation:
                self._stack.pop()
            self._undone.append(_Undo(target, len(self._stack[-1].segments), event.time))
            self.undone_or_redone.append(target.turn)
        elif isinstance(event, events.Redone) and self._undone:
            target, segments_below, _ = self._undone.pop()
            del self._stack[-1].segments[segments_below:]  # what was said in its absence
            if target.files:
                target.turn.last_undo_or_redo = event
                self.in_files.append(target.turn)
                self._add_to_waiting(target.turn, event.plan, forwards=True)
            if target.conversation:
                self._stack.append(target.turn)
            self.undone_or_redone.append(target.turn)
        self._begin_segment()

    def _begin_segment(self) -> None:
        self.unfinished_plan = None
        self.segment += 1
        self._stack[-1].segments.append(self.segment)
