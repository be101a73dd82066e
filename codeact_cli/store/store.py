"""Finds and reads the sessions in the data folder."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeact_cli.config.sections import StoreConfig
from codeact_cli.core import events, home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed
from codeact_cli.git.branch_checkout import workspace_for
from codeact_cli.store import codec, migrations
from codeact_cli.store.history import History
from codeact_cli.store.log import read_records
from codeact_cli.workspace.objects import Objects

FORMAT = 2
_MOVED_TO = "moved-to"
# Undoing a turn does not take these back, even if they came during it.
_OUTLAST_UNDO = (events.SessionStarted, events.Briefed, events.Cleared)


@dataclass(frozen=True)
class StoredSession:
    id: str
    workspace: Path
    format: int = FORMAT
    origin: Path | None = None  # where the workspace was when the session began, if it has moved
    branch: str | None = None

    @property
    def root(self) -> Path:
        """The folder that its changes go to: the workspace, or that in its branch's checkout."""
        return workspace_for(self.workspace, self.branch) if self.branch else self.workspace

    @property
    def folder(self) -> Path:
        return sessions_folder() / self.id

    @property
    def log(self) -> Path:
        return self.folder / "log.jsonl"

    @property
    def images(self) -> Path:
        return self.folder / "images"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs"

    @property
    def moved_to(self) -> Path:
        """A file that names the workspace's new place, if it has moved."""
        return self.folder / _MOVED_TO

    @property
    def shared(self) -> Path:
        """The folder of what all the sessions of this workspace share."""
        name = hashlib.sha256(os.fsencode(self.origin or self.workspace)).hexdigest()[:16]
        return home.data_folder() / "workspaces" / name

    @property
    def may_have_moved(self) -> bool:
        """Whether the workspace is gone, or was given a new place that may need correcting."""
        return bool(self.origin) or not self.workspace.is_dir()

    def objects(self) -> Objects:
        return Objects(self.shared / "objects")

    def as_old(self) -> migrations.OldSession | None:
        """Return it as the migrations see it, or None if it needs none."""
        if self.format >= FORMAT:
            return None
        return migrations.OldSession(self.log, self.workspace, self.objects())

    def check_format(self) -> None:
        if self.format > FORMAT:
            raise UsageError(
                f"Session {self.id} was written by a newer codeact, in format {self.format}; "
                f"this one reads format {FORMAT}. Upgrade codeact to open it."
            )

    def read(self) -> Iterator[events.Event | None]:
        """Yield its events in today's form. None stands for a damaged line."""
        self.check_format()
        old = self.as_old()
        return self._decoded(migrations.upgraded_records(old) if old else self._records())

    def title(self) -> str:
        """Return its first task."""
        if self.format > FORMAT:
            return "(written by a newer codeact)"
        for event in self._decoded(self._records()):  # migrating would read the whole log
            match event:
                case events.Asked(title) | events.Typed(action=Action(code=title)):
                    return title
        return ""

    def has(self, kind: type[events.Event]) -> bool:
        """Whether its log has such an event. This is far cheaper than decoding the log."""
        self.check_format()
        with self.log.open("rb") as file:
            start = codec.line_start(kind)
            return any(line.startswith(start) for line in file)

    def history(self) -> History:
        history = History()
        for event in filter(None, self.read()):
            history.apply(event)
        return history

    def standing_events(self, history: History | None = None) -> Iterator[events.Event]:
        """Yield its events, but for those of the turns that were taken back."""
        standing, replay = (history or self.history()).standing_segments, History()
        for event in filter(None, self.read()):
            replay.apply(event)
            if replay.segment in standing or isinstance(event, _OUTLAST_UNDO):
                yield event

    def _records(self) -> Iterator[Any]:
        return itertools.islice(read_records(self.log), 1, None)

    def _decoded(self, records: Iterable[Any]) -> Iterator[events.Event | None]:
        for record in records:
            try:
                yield codec.decode(record, self.images)
            except ValueError:
                yield None


def sessions_folder() -> Path:
    return home.data_folder() / "sessions"


def newest_first(workspace: Path | None = None) -> Iterator[StoredSession]:
    logs = []
    for log in sessions_folder().glob("*/log.jsonl"):
        with contextlib.suppress(OSError):
            logs.append((log.stat().st_mtime_ns, log))
    for _, log in sorted(logs, reverse=True):
        if (stored := _read_header(log)) and workspace in (None, stored.workspace):
            yield stored


def latest(workspace: Path, branch: str | None = None) -> StoredSession:
    """Without a `branch`, the sessions on any branch count too."""
    fitting = (stored for stored in newest_first(workspace) if branch in (None, stored.branch))
    if not (stored := next(fitting, None)):
        where = f"{workspace} with --branch {branch}" if branch else workspace
        raise UsageError(
            f"No session has been held in {where}. `codeact sessions list` shows the others."
        )
    return stored


def to_resume(config: StoreConfig, workspace: Path) -> StoredSession | None:
    if config.resume:
        return find(config.resume)
    return latest(workspace, config.branch) if config.continue_ else None


def find(reference: str) -> StoredSession:
    """Find a session by its id, or by a start or an end of it that no other has."""
    if not reference.strip():
        raise UsageError("The session's id is empty. `codeact sessions list` shows the ids.")
    ids = [log.parent.name for log in sessions_folder().glob("*/log.jsonl")]
    partial = [id for id in ids if id.startswith(reference) or id.endswith(reference)]
    found = [reference] if reference in ids else sorted(partial, reverse=True)
    if len(found) > 1:
        raise UsageError(f"{reference} fits several sessions: {listed(found, 4)}. Give more of it.")
    if not found or not (stored := _read_header(sessions_folder() / found[0] / "log.jsonl")):
        raise UsageError(f"There is no session {reference}. `codeact sessions list` shows them.")
    return stored


def with_id(id: str) -> StoredSession | None:
    """Return None if there is no such session, as for one that has had no turn."""
    is_name = id.replace("-", "").isalnum()
    return _read_header(sessions_folder() / id / "log.jsonl") if is_name else None


def to_migrate_first(workspace: Path) -> list[str]:
    """Return the ids of the sessions to open before another one changes the workspace."""
    sessions = map(with_id, migrations.urgent_sessions())
    return [stored.id for stored in sessions if stored and stored.workspace == workspace]


def follow_move(moved: StoredSession, place: Path) -> StoredSession:
    """All the sessions of its workspace belong to `place` from now on."""
    try:
        for stored in list(newest_first(moved.workspace)):
            if stored.origin == moved.origin or not moved.workspace.is_dir():
                (unfinished := stored.folder / "moving-to").write_bytes(os.fsencode(place))
                unfinished.chmod(0o600)
                unfinished.replace(stored.moved_to)
    except OSError as error:
        raise UsageError(f"Cannot write in {sessions_folder()}: {error.strerror}.") from None
    return dataclasses.replace(moved, workspace=place, origin=moved.origin or moved.workspace)


def _read_header(log: Path) -> StoredSession | None:
    with contextlib.suppress(OSError):
        match next(read_records(log), None):
            case {"format": int(version), **rest}:
                origin, moved_to = Path(str(rest.get("workspace"))), log.with_name(_MOVED_TO)
                branch = str(rest["branch"]) if "branch" in rest else None
                stored = StoredSession(log.parent.name, origin, version, branch=branch)
                if not moved_to.exists():
                    return stored
                place = Path(os.fsdecode(moved_to.read_bytes()))
                return dataclasses.replace(stored, workspace=place, origin=origin)
    return None
