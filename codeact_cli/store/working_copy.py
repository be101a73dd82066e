"""`--copy`: the session's own copy of the workspace, and what waits there to be applied."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import events, home
from codeact_cli.core.errors import ClashError, UsageError
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import Stored
from codeact_cli.store.undoing import changes_of, finishing, move_files, report, require_whole
from codeact_cli.workspace.changes import Change, as_files, by_path, describe, from_rows, net
from codeact_cli.workspace.copying import copy_tree, remove_tree
from codeact_cli.workspace.diffs import diffed, unified
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.planning import Plan, inspect
from codeact_cli.workspace.survey import survey
from codeact_cli.workspace.tracker import Snapshot, Tracker

Extent = Literal["last_turn", "last_turn_with_changes", "session"]


class WorkingCopy:
    """Its methods block."""

    def __init__(self, log: SessionLog, emit: events.Sink) -> None:
        self._log = log
        self._objects = log.objects
        self._emit = emit
        self._original = Folder(log.stored.workspace)
        self.folder = Folder(log.stored.copy.resolve())

    def create(self, config: WorkspaceConfig) -> None:
        if config.git_write:
            raise UsageError(
                "Commits in a copy would never be applied. Drop --git-write or --copy."
            )
        found = survey(config)
        try:
            self._log.open()
            remove_tree(self.folder.root)
            home.private_folder(self._log.stored.copy)
            copy_tree(Folder(config.workspace, found.hidden), self.folder.root)
            tracker = Tracker(self.folder.root, self._objects, Snapshot())
            everything = self._with_digests(tracker.rescan())
            base = tracker.snapshot()
            for path, _, new, *_ in everything:
                if new:
                    base.entries[path][:2] = new
            self._rebase(base, tuple(sorted(found.hidden | found.read_only)))
        except OSError as error:
            raise UsageError(
                f"Cannot copy the workspace: {error}. Mend that, or drop --copy."
            ) from None

    def pending(self) -> list[Change]:
        """Build output too, since it may be what the user asked for."""
        found = Tracker(self.folder.root, self._objects, self._base()).rescan()
        changes = (change for change in self._with_digests(found) if change.old != change.new)
        return [change._replace(zone="ignored") if change.zone else change for change in changes]

    def apply(self) -> None:
        """A clash with the user's own edits stops it before it writes anything."""
        guarded = self._copied.protected
        with finishing("apply"):
            pending = self.pending()
            refused = {c.path: "it is protected" for c in pending if is_within(c.path, guarded)}
            allowed = [change for change in pending if change.path not in refused]
            try:
                name, done = self._move("apply", allowed, self.folder, self._original)
            except ClashError as clash:
                raise ClashError(
                    f"Nothing was applied, as {clash}. Make each the same in the workspace and "
                    f"in the copy, which is in {self.folder.root}, and apply again."
                ) from None
            done.left.update(refused)
            base, missed = self._base(), set(done.missed)
            base.advance(change for change in pending if change.path not in missed)
            self._rebase(base, guarded)
        report("Applied the copy", name, done, self._emit)
        if missed:
            self._emit(events.Notice(f"The copy is in {self.folder.root}."))
        require_whole("apply", done.missed)

    def discard(self) -> None:
        with finishing("discard"):
            backwards = [change.reversed() for change in self.pending()]
            name, done = self._move("discard", backwards, self._original, self.folder)
            self._rebase(self._base(), self._copied.protected)
        report("Reset the copy", name, done, self._emit)
        require_whole("discard", done.missed)

    def _move(
        self, kind: events.MoveKind, changes: list[Change], source: Folder, target: Folder
    ) -> tuple[str, Plan]:
        """`source` has the files that were too large to be stored already."""
        for path, _, new, *_ in changes:
            if new and new.is_file and not self._objects.has(new.content):
                with contextlib.suppress(FileNotFoundError), source.open_exactly(path) as file:
                    self._objects.add_file(file)
        if (unfinished := self._log.history.unfinished_move) and unfinished.kind == kind:
            # The copy may have gone on changing, so what was planned then need not be all.
            name, first = move_files(self._log, kind, target, list, self._emit)
            self._rebase(self._base(), self._copied.protected)
            _, rest = move_files(self._log, kind, target, lambda: changes, self._emit)
            return name, Plan(first.steps + rest.steps, rest.left)
        return move_files(
            self._log, kind, target, lambda: changes, self._emit, stops_at_clash=kind == "apply"
        )

    def _with_digests(self, changes: list[Change]) -> list[Change]:
        """A large file is known by its digest too, since it is compared with the user's own."""
        return [
            change._replace(new=inspect(self.folder, change.path)[0])
            if change.new and change.new.is_file and not change.new.is_stored
            else change
            for change in changes
        ]

    @property
    def _copied(self) -> events.Copied:
        assert self._log.history.copied, "the copy has not been created"
        return self._log.history.copied

    def _base(self) -> Snapshot:
        return Snapshot(**self._objects.read_json(self._copied.snapshot))

    def _rebase(self, snapshot: Snapshot, protected: tuple[str, ...]) -> None:
        name = self._objects.add_json(vars(snapshot))
        self._objects.sync()
        self._emit(events.Copied(name, protected))
        self._log.sync()


def session_diff(log: SessionLog, extent: Extent) -> Iterator[str]:
    yield from unified(session_changes(log, extent), log.objects)


def session_changes(log: SessionLog, extent: Extent) -> list[Change]:
    """On a copy, all that waits to be applied takes the place of a turn's changes. Blocks.

    The whole session's diff has a file more than once if somebody else edited it between turns.
    """
    history, objects = log.history, log.objects
    if extent == "session":
        inherited = history.forked and history.forked.unapplied
        every = from_rows(objects.read_json(inherited)) if inherited else []
        every += [change for turn in history.in_files for change in changes_of(turn, objects)]
        return [change for chain in by_path(every).values() for change in chain]
    if history.copied:
        return WorkingCopy(log, lambda _: None).pending()
    turns = reversed(history.in_files[-1:] if extent == "last_turn" else history.in_files)
    of_turns = (net(changes_of(turn, objects)) for turn in turns)
    return next((changes for changes in of_turns if any(diffed(changes))), [])


def unapplied(stored: Stored) -> str:
    """In words, the work in its copy that would go with the session."""
    if not stored.copy.is_dir():
        return ""
    try:
        log = SessionLog.read_only(stored)
        pending = WorkingCopy(log, lambda _: None).pending() if log.history.copied else []
    except (OSError, UsageError):
        return f"whatever is in {stored.copy}"
    return describe(as_files(pending))
