"""All that codeact knows of the sessions that earlier versions stored, in format 1.

Each migration is a function in `MIGRATIONS`, at the end of this file. Most of them upgrade the
log's records in memory each time that it is read. Those that must look at files run once, when the
session is opened, and append what they found. No line of a log is ever rewritten.

A session that has been resumed has today's records after its old ones, and a migration must leave
those as they are. Records are matched by their shape, so damaged ones pass through too.
"""

import contextlib
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeact_cli.core import events, home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import STDIN
from codeact_cli.core.text import counted, listed
from codeact_cli.git import rules, state
from codeact_cli.git.repository_change import RepositoryChange, Side
from codeact_cli.portable.scanner import FolderScanner, folders_above
from codeact_cli.store import codec
from codeact_cli.store.log import Log, read_records
from codeact_cli.workspace import repository
from codeact_cli.workspace.change_plan import inspect, read_plan
from codeact_cli.workspace.changes import NOT_STORED, Change, Version, net, read_changes
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError
from codeact_cli.workspace.restore import carry_out
from codeact_cli.workspace.survey import is_apart

Record = dict[str, Any]

_TIME_TO_DIE = 1.0  # seconds that an action may go on for after codeact's last sign of life
_PIPED_INPUT = re.compile(r"(?m)^The piped input, in \$CODEACT_STDIN = (\S+)")
_WORKSPACE_FILE = re.compile(
    r"(?m)^The attached file ([^/\n].*?)"
    r"(?: \([\d,]+ bytes| is empty\.$| is .*of [\d,]+ bytes\.$| holds:$)"
)


class UpgradeError(UsageError):
    """A migration failed on the session's files. The next opening tries it again."""


@dataclass(frozen=True)
class OldSession:
    log: Path
    workspace: Path
    objects: Objects

    @property
    def copy(self) -> Path:
        """The whole folder that a session with --copy worked in."""
        return self.log.with_name("copy")

    @property
    def running_mark(self) -> Path:
        """The file that was there during a turn, and so is left if that was killed."""
        return _running_marks() / self.log.parent.name

    def records(self) -> list[Record]:
        """Return the records as they were written. A damaged line gives an empty one."""
        lines = itertools.islice(read_records(self.log), 1, None)
        return [line if isinstance(line, dict) else {} for line in lines]


@dataclass(frozen=True)
class OnReading:
    upgrade: Callable[[list[Record], OldSession], Iterator[Record]]
    sample: str  # a session in tests/store/samples that it changes


@dataclass(frozen=True)
class OnOpening:
    upgrade: Callable[[OldSession, Log, events.Sink], None]
    is_due: Callable[[OldSession], bool]
    sample: str


def upgraded_records(old: OldSession) -> list[Record]:
    records = old.records()
    for migration in MIGRATIONS:
        if isinstance(migration, OnReading):
            records = list(migration.upgrade(records, old))
    return records


def needs_opening(old: OldSession) -> bool:
    return any(isinstance(each, OnOpening) and each.is_due(old) for each in MIGRATIONS)


def upgrade_files(old: OldSession, log: Log, notify: events.Sink) -> None:
    """Run the migrations that are due in a session whose `log` this process has just opened."""
    for migration in MIGRATIONS:
        if isinstance(migration, OnOpening) and migration.is_due(old):
            try:
                migration.upgrade(old, log, notify)
            except OSError as error:  # if work went on, the old changes would never be found
                raise UpgradeError(
                    f"Cannot take over the changes in {old.log.parent}: {error.strerror or error}. "
                    "They are still there. Mend that, and try again."
                ) from None
            finally:
                # The log's time says which session is the latest, and when it was killed.
                with contextlib.suppress(OSError):
                    os.utime(old.log, (log.last_alive, log.last_alive))


def urgent_sessions() -> list[str]:
    """Return the ids of those to open before another session changes their workspace."""
    return [mark.name for mark in _running_marks().glob("*")]


def objects_needed(old: OldSession, can_be_undone: bool) -> Iterator[str]:
    """Yield the objects that the migrations read, which the upgraded records may not name."""
    records = old.records()
    snapshots = [_last(records, "copied").get("snapshot")]
    if can_be_undone:
        snapshots.append(_killed_action(records).get("snapshot"))
        yield from filter(None, map(_changes_named_by, records))
    for name in filter(None, snapshots):
        with contextlib.suppress(FileNotFoundError):  # it has been pruned already
            yield from (entry[1] for entry in old.objects.read_json(name)["entries"].values())
            yield name


def name_piped_input(records: list[Record], old: OldSession) -> Iterator[Record]:
    """At first, piped data was mentioned only in the words to the model."""
    for record in records:
        match record:
            case {"type": "asked", "attachments": str(words)} if not record.get("inputs"):
                if piped := _PIPED_INPUT.search(words):
                    record = record | {"inputs": [{"name": STDIN, "path": piped[1]}]}
        yield record


def name_workspace_files(records: list[Record], old: OldSession) -> Iterator[Record]:
    """Files that were attached from the workspace were named only in the words to the model."""
    for record in records:
        match record:
            case {"type": "asked", "attachments": str(words)} if "workspace_files" not in record:
                if paths := [p for p in _WORKSPACE_FILE.findall(words) if ".." not in p.split("/")]:
                    record = record | {"workspace_files": paths}
        yield record


def name_signers(records: list[Record], old: OldSession) -> Iterator[Record]:
    """At first, reasoning did not say who may have it back. Only Anthropic's had signatures."""
    model = ""
    for record in records:
        match record:
            case {"type": "session_started", "model": str()}:
                model = record["model"]
            case {"type": "replied", "thoughts": dict(thoughts)} if not thoughts.get("signer"):
                signer = "anthropic" if thoughts.get("signed_blocks") else model
                record = record | {"thoughts": thoughts | {"signer": signer}}
        yield record


def add_times(records: list[Record], old: OldSession) -> Iterator[Record]:
    """At first only checkpoints had a time. Undos each need their own, or they are one rewind."""
    for turn in _by_turn(records):
        began = next((each["time"] for each in turn if isinstance(each.get("time"), int)), 0)
        for position, record in enumerate(turn):
            match record:
                case {"type": "asked" | "typed" | "changed"} if not record.get("time"):
                    record = record | {"time": began}
                case {"type": "undone"} if not record.get("time"):
                    record = record | {"time": began + position + 1}
            yield record


def leave_what_builds_wrote(records: list[Record], old: OldSession) -> Iterator[Record]:
    """Only a part of a build folder was stored, so what a build wrote there was never undone."""
    for turn in _by_turn(records):
        lists = {
            position: _stored_changes(record, old.objects)
            for position, record in enumerate(turn)
            if "is_whole" in record
        }
        undone, left = _split_builds([change for each in lists.values() for change in each])
        with_builds = [position for position, each in lists.items() if any(map(_is_in_build, each))]
        for position, record in enumerate(turn):
            if position in with_builds:
                changes = [change for change in lists[position] if not _is_in_build(change)]
                with contextlib.suppress(OSError):  # the disk is full, so no undo can start either
                    if position == with_builds[-1]:
                        changes += undone
                        yield _set_aside(left, record.get("time", 0), old.objects)
                    record = record | {"changes": old.objects.add_json(changes)}
            yield record


def leave_out_protected_paths(records: list[Record], old: OldSession) -> Iterator[Record]:
    """A copy could be written at paths that an apply then refused. Now those must never wait."""
    protected = [path for record in records for path in record.get("protected") or ()]

    def allowed(changes: list[Change]) -> list[Change]:
        return [change for change in changes if not is_within(change.path, protected)]

    return _with_edited_changes(records, old.objects, allowed) if protected else iter(records)


def name_large_files_by_digest(records: list[Record], old: OldSession) -> Iterator[Record]:
    """A large file was logged by its size and time. `list_waiting_changes` found its digest."""
    digests = {k: v for record in records for k, v in record.get("large_files", {}).items()}

    def known(version: Version | None) -> Version | None:
        return version and version._replace(content=digests.get(version.content, version.content))

    def with_digests(changes: list[Change]) -> list[Change]:
        return [each._replace(old=known(each.old), new=known(each.new)) for each in changes]

    return _with_edited_changes(records, old.objects, with_digests) if digests else iter(records)


def turn_commits_into_git_changes(records: list[Record], old: OldSession) -> Iterator[Record]:
    """A commit was logged as the move of one branch, and the rest was left to the repository."""
    time = 0
    for record in records:
        time = record.get("time", time)
        match record:
            case {"type": "committed", "ref": str(), "old": str(), "new": str(), "titles": list()}:
                name = "not stored"  # if the disk is full, an undo must refuse the whole turn
                with contextlib.suppress(OSError):
                    name = _as_repository_change(record, old.workspace).store(old.objects)
                record = codec.encode(events.GitChanged(name, time))
        yield record


def set_aside_others_changes(records: list[Record], old: OldSession) -> Iterator[Record]:
    """Each action had a checkpoint, which named what others had changed since the last one."""
    for record in records:
        yield record
        match record:
            case {"type": "checkpointed", "outside": str(changes), "time": int(time)} if changes:
                yield codec.encode(events.SetAside(changes, time))


def drop_empty_changes(records: list[Record], old: OldSession) -> Iterator[Record]:
    """An action that changed nothing still logged its changes, without a name."""
    return (record for record in records if record.get("changes") != "")


def record_killed_action(old: OldSession, log: Log, notify: events.Sink) -> None:
    """An action wrote in the folder itself, and its changes were logged only after it."""
    records = old.records()
    if checkpoint := _killed_action(records):
        root = old.copy.resolve() if _last(records, "copied") else old.workspace
        try:
            snapshot = _snapshot_at_kill(checkpoint, _by_turn(records)[-1], old.objects)
            changes = _differences(snapshot, Folder(root), old.objects)
            own, unclear = _split_by_time(changes, root, log.last_alive + _TIME_TO_DIE)
        except FileNotFoundError:  # the snapshot has been pruned, or the copy is gone
            own, unclear = [], []
            lost = "What a killed action changed can no longer be found, so undo leaves it."
            notify(events.Notice(lost, "warning"))
        time = int(log.last_alive * 1e9)
        changed = codec.encode(events.Changed(old.objects.add_json(own), time))
        _append(log, old.objects, _set_aside(unclear, time, old.objects), changed)
        if names := listed([change.path for change in unclear]):
            leaves = f"Undo leaves these, which may have changed after a turn was killed: {names}."
            remedy = "`codeact recover` has their earlier versions."
            notify(events.Notice(f"{leaves} {remedy}", "warning"))
    old.running_mark.unlink(missing_ok=True)


def _was_killed(old: OldSession) -> bool:
    """A workspace that has moved must be named first, or all its files would pass for removed."""
    records = old.records()
    is_found = old.workspace.is_dir() or bool(_last(records, "copied"))
    return is_found and (old.running_mark.exists() or bool(_killed_action(records)))


def list_waiting_changes(old: OldSession, log: Log, notify: events.Sink) -> None:
    """--copy kept a whole folder, and a snapshot of it as it was when last applied."""
    records, objects, folder = old.records(), old.objects, Folder(old.copy.resolve())
    copied = _last(records, "copied")
    latest = _last(records, "moving", "undone", "redone", "asked", "typed", "copied")
    unfinished = [latest] if latest["type"] == "moving" else []
    changes = []
    if folder.root.is_dir():  # a folder that is gone must not pass for the removal of every file
        # An undo that was cut short is left wholly to do, as the user has been told to repeat it.
        steps = []
        if unfinished and latest["kind"] != "apply":
            steps = carry_out(read_plan(latest["plan"], objects), folder, objects).steps
        changes = _differences(objects.read_json(copied["snapshot"]), folder, objects)
        _store_originals(changes, Folder(old.workspace), objects)
        changes += (step.reversed() for step in steps)
    if unread := [change.path for change in changes if change.new and not change.new.is_stored]:
        raise OSError(f"{listed(unread)} cannot be read")

    protected = copied.get("protected", ())
    waiting = [change for change in changes if not is_within(change.path, protected)]
    refused = [change.reversed() for change in changes if is_within(change.path, protected)]
    today = codec.encode(events.Copied(objects.add_json(waiting)))
    today["large_files"] = _large_files(records, folder, objects)
    aside = _set_aside(refused, int(log.last_alive * 1e9), objects)
    _append(log, objects, aside, today, *unfinished)
    remove_tree(old.copy)
    if names := listed([change.path for change in refused]):
        never = f"These are protected, so they will not be applied: {names}."
        notify(events.Notice(f"{never} `codeact recover` has the copy's versions.", "warning"))


def _has_copy_folder(old: OldSession) -> bool:
    return bool(_last(old.records(), "copied").get("snapshot"))


def _running_marks() -> Path:
    return home.data_folder() / "running"


def _by_turn(records: list[Record]) -> list[list[Record]]:
    turns: list[list[Record]] = [[]]
    for record in records:
        if record.get("type") in ("asked", "typed"):
            turns.append([])
        turns[-1].append(record)
    return turns


def _last(records: list[Record], *types: str) -> Record:
    return next((record for record in reversed(records) if record.get("type") in types), {})


def _append(log: Log, objects: Objects, *records: Record) -> None:
    """The objects reach the disk first, and then the records that name them, in one write."""
    objects.sync()
    log.append(*records)
    log.sync()


def _set_aside(changes: list[Change], time: int, objects: Objects) -> Record:
    return codec.encode(events.SetAside(objects.add_json(changes), time))


def _changes_named_by(record: Record) -> str:
    """Return the name of the record's list of changes or of its plan, if it has either."""
    match record:
        case {"type": "changed", "changes": str(name)} | {"plan": str(name)}:
            return name
    return ""


def _stored_changes(record: Record, objects: Objects) -> list[Change]:
    try:
        return read_changes([_changes_named_by(record)], objects)
    except FileNotFoundError:  # it names none, or they have been pruned
        return []


def _with_edited_changes(
    records: list[Record], objects: Objects, edit: Callable[[list[Change]], list[Change]]
) -> Iterator[Record]:
    """Edit the lists and plans from the time when the session's copy was still a folder."""
    edited: dict[str, str] = {}
    is_in_folder = False
    for record in records:
        name, is_plan = _changes_named_by(record), "plan" in record
        if record.get("type") == "copied":
            is_in_folder = bool(record.get("snapshot"))
        changes = _stored_changes(record, objects) if is_in_folder else []
        if (wanted := edit(changes)) != changes:
            with contextlib.suppress(OSError):  # the disk is full, so no undo can start either
                value = objects.read_json(name) | {"steps": wanted} if is_plan else wanted
                edited[name] = objects.add_json(value)
        if name in edited:
            record = record | {"plan" if is_plan else "changes": edited[name]}
        yield record


def _is_in_build(change: Change) -> bool:
    return str(change.zone) == "build"


def _split_builds(changes: list[Change]) -> tuple[list[Change], list[Change]]:
    """Return those of a turn's changes in build folders that an undo takes back, and the rest."""
    in_builds = [each._replace(zone="ignored") for each in net(filter(_is_in_build, changes))]
    has_built = any(change.new for change in in_builds)
    replaced = (change.old for change in changes if not _is_in_build(change))
    large = {each.content for each in replaced if each and each.is_file and not each.is_stored}

    def is_undone(change: Change) -> bool:
        if change.new:
            return change.new.content in large  # it was only moved there
        return not has_built or all(version.is_stored for version in change.versions)

    return list(filter(is_undone, in_builds)), list(itertools.filterfalse(is_undone, in_builds))


def _as_repository_change(commit: Record, workspace: Path) -> RepositoryChange:
    """If the branch is checked out now, the index follows it."""
    ref, titles, found = commit["ref"], commit["titles"], repository.nearest(workspace)
    before, after = {ref: commit["old"] or None}, {ref: commit["new"]}
    pack = None
    try:
        if found:
            empty = found.text("hash-object", "-t", "tree", "--stdin")
            entries = functools.partial(rules.changed_entries, found)
            old_entries = entries(commit["new"], commit["old"] or empty)
            if ref == (found.text("symbolic-ref", "-q", "HEAD") or "HEAD"):
                head = {} if ref == "HEAD" else {"HEAD": f"ref: {ref}"}
                new_entries = entries(commit["old"] or empty, commit["new"])
                before |= head | {f"index/{path}": entry for path, entry in old_entries}
                after |= head | {f"index/{path}": entry for path, entry in new_entries}
    except GitError:
        pack = "not stored"  # git has pruned the commits, so an undo or a redo must leave this
    branch = ref.removeprefix("refs/heads/")
    made = f"{counted(len(titles), 'commit')} on {branch} ({listed(titles)})"
    return RepositoryChange(
        top=os.path.relpath(found.top, workspace) if found else ".",
        before=Side(before, sorted(state.tips(before)), pack),
        after=Side(after, sorted(state.tips(after)), pack),
        words=made if titles else f"the move of {branch}",
        first_commits=[commit["first"]] if commit.get("first") else [],
    )


def _killed_action(records: list[Record]) -> Record:
    """Return the checkpoint of the last turn's last action, if not all its changes followed."""
    checkpoint: Record = {}
    for record in _by_turn(records)[-1]:
        match record:
            case {"type": "checkpointed", "snapshot": str(snapshot)} if snapshot:
                checkpoint = record
            case {"type": "changed" | "undone"} if record.get("is_whole", True):
                checkpoint = {}
    return checkpoint


def _snapshot_at_kill(checkpoint: Record, turn: list[Record], objects: Objects) -> Record:
    """Return the snapshot of the turn's start, with all the changes that were logged since."""
    snapshot: Record = objects.read_json(checkpoint["snapshot"])
    names = (record.get("outside") or _changes_named_by(record) for record in turn)
    for change in read_changes(filter(None, names), objects):
        snapshot["entries"].pop(change.path, None)
        if change.new and change.zone != "mount":
            snapshot["entries"][change.path] = change.new
    return snapshot


def _split_by_time(
    changes: list[Change], root: Path, died: float
) -> tuple[list[Change], list[Change]]:
    """Return the changes of a killed action, and the later ones that replaced something."""
    own = {change.path for change in changes if _last_touched(root, change.path) <= died}
    made = {change.path for change in changes if not change.old}
    own |= {folder for path in own for folder in folders_above(path)} & made
    later = [change for change in changes if change.path not in own and change.old]
    return [change for change in changes if change.path in own], later


def _last_touched(root: Path, path: str) -> float:
    """A path that is gone has the time of the nearest folder, which its removal touched."""
    while path and not os.path.lexists(root / path):
        path = os.path.dirname(path)
    return os.lstat(root / path).st_ctime


def _differences(snapshot: Record, folder: Folder, objects: Objects) -> list[Change]:
    """Return the changes from a snapshot to the folder as it is, and store the changed files."""
    before = {path: Version(*entry[:2]) for path, entry in snapshot["entries"].items()}
    unseen = {*snapshot.get("left_out", ()), *snapshot.get("hidden", ())}
    unseen |= {path for path, version in before.items() if version.content == NOT_STORED}

    def is_compared(path: str) -> bool:
        return not (is_apart(path) or is_within(path, unseen))

    with contextlib.closing(FolderScanner(str(folder.root), is_compared)) as scanner:
        paths = sorted(filter(is_compared, scanner.look() | before.keys()))
    changes, ignored = [], IgnoredFolders(folder)
    for path in paths:
        old, (new, unstored) = before.get(path), inspect(folder, path)
        if old != new and not (old and new and old == (new.mode, unstored)):
            if new and stat.S_ISREG(new.mode):
                _store(folder, path, objects)
            changes.append(ignored.with_zone(Change(path, old, new)))
    return changes


def _store_originals(changes: list[Change], workspace: Folder, objects: Objects) -> None:
    """A copy's snapshot names some files that were never stored, and that the user still has."""
    for path, old, *_ in changes:
        is_lacking = old and old.is_file and not objects.has(old.content)
        if is_lacking and inspect(workspace, path)[0] == old:
            _store(workspace, path, objects)


def _store(folder: Folder, path: str, objects: Objects) -> None:
    with contextlib.suppress(FileNotFoundError), folder.open_exactly(path) as file:
        objects.add_file(file)


def _large_files(records: list[Record], copy: Folder, objects: Objects) -> dict[str, str]:
    """Return the digests of the copy's large files, by the contents that they were logged with."""
    logged = {c.path: c.new for record in records for c in _stored_changes(record, objects)}
    digests = {}
    for path, version in logged.items():
        if version and version.is_file and not version.is_stored:
            now, unstored = inspect(copy, path)
            if now and Version(now.mode, unstored).unstored_size == version.unstored_size:
                digests[version.content] = now.content
    return digests


MIGRATIONS: list[OnReading | OnOpening] = [
    OnOpening(record_killed_action, _was_killed, sample="version-0.1.0/killed"),
    OnOpening(list_waiting_changes, _has_copy_folder, sample="version-0.1.0/copy"),
    OnReading(name_piped_input, sample="format-1/piped"),
    OnReading(name_workspace_files, sample="version-0.1.0/edited_meanwhile"),
    OnReading(name_signers, sample="format-1/piped"),
    OnReading(add_times, sample="format-1/undone"),
    OnReading(leave_what_builds_wrote, sample="version-0.1.0/plain"),
    OnReading(leave_out_protected_paths, sample="version-0.1.0/protected"),
    OnReading(name_large_files_by_digest, sample="version-0.1.0/with_large_file"),
    OnReading(turn_commits_into_git_changes, sample="version-0.1.0/plain"),
    OnReading(set_aside_others_changes, sample="version-0.1.0/edited_meanwhile"),
    OnReading(drop_empty_changes, sample="version-0.1.0/plain"),
]
