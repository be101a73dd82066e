"""The commands that read stored sessions, or undo their files, with no sandbox and no model."""

import datetime
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import events
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.core.text import counted, listed, one_line, printable
from codeact_cli.private_copy import copy_folders
from codeact_cli.store import pruning, store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.terminal.diff_view import coloured
from codeact_cli.terminal.layout import minute
from codeact_cli.terminal.screen import PlainConsole
from codeact_cli.undo import backups, timeline
from codeact_cli.undo.undoing import only_copies
from codeact_cli.undo.working_copy import (
    Extent,
    apply,
    changes_for_patch,
    discard,
    session_changes,
    unapplied,
)
from codeact_cli.workspace.diffs import unified
from codeact_cli.workspace.patches import Patch

_SESSIONS_SEARCHED = 1000


def session_rows(sessions: Iterable[StoredSession], title_size: int = 60) -> list[tuple[str, ...]]:
    return [
        (
            stored.id,
            minute(stored.log.stat().st_mtime),
            one_line(f"{stored.workspace}{f' on {stored.branch}' if stored.branch else ''}", 200),
            one_line(stored.title(), title_size),
        )
        for stored in sessions
    ]


def print_sessions(sessions: Iterable[StoredSession], as_json: bool) -> None:
    if not as_json:
        for row in session_rows(sessions):
            print(*row, sep="  ")
        return
    for stored in sessions:
        updated = datetime.datetime.fromtimestamp(stored.log.stat().st_mtime, datetime.UTC)
        fields = {
            "id": stored.id,
            "updated": updated.isoformat(timespec="seconds"),
            "workspace": str(stored.workspace),
            "branch": stored.branch,
            "title": one_line(stored.title(), 300),
        }
        print(json.dumps(fields))


def other_sessions(workspace: Path, current: str | None) -> list[tuple[str, ...]]:
    """Return the rows for /resume, with this workspace's sessions first."""
    others = (stored for stored in store.newest_first() if stored.id != current)
    own_first = sorted(others, key=lambda stored: stored.workspace != workspace)
    return session_rows(own_first[:_SESSIONS_SEARCHED], title_size=300)


def show_diff(config: WorkspaceConfig, reference: str | None, whole: bool) -> None:
    if reference is not None:
        stored = timeline.located(reference, config)
    else:
        stored = timeline.newest(config.workspace, _has_diff, "no turn to show")
    log = timeline.for_reading(stored, _warn)
    extent: Extent = "session" if whole else "last_turn"
    if sys.stdout.isatty():
        shown = list(unified(session_changes(log, extent), log.objects))
        PlainConsole(sys.stdout, soft_wrap=True).print(coloured(shown))
        return
    patch = Patch(stored.workspace, log.objects)
    lines = patch.lines(changes_for_patch(log, extent))
    sys.stdout.buffer.writelines(os.fsencode(f"{line}\n") for line in lines)
    if patch.mixed:
        why = "the model went on to rewrite what you had changed"
        _warn(events.Notice(f"The patch has your edits too where {why}: {listed(patch.mixed)}."))
    if patch.incomplete:
        why = "no copy of them is kept, or git cannot take them"
        raise PartialError(
            f"The patch lacks these files, as {why}: {listed(patch.incomplete, 20)}."
        )


def settle_copy(config: WorkspaceConfig, reference: str | None, *, keep: bool) -> None:
    if reference is not None:
        stored = timeline.located(reference, config)
    else:
        lack = "no session that was run with --copy"
        stored = timeline.newest(config.workspace, lambda each: each.has(events.Copied), lack)
    with timeline.opened(stored, say) as (log, emit):
        if not log.history.copied:
            raise UsageError(f"Session {reference} was not run with --copy.")
        settle = apply if keep else discard
        settle(log, emit)


def list_backups(workspace: Path) -> None:
    if not (found := backups.backups_of(store.newest_first(workspace))):
        print(f"No earlier versions of files are kept for {workspace}.", file=sys.stderr)
    for each in found:
        when, files = minute(each.time / 1e9), listed(sorted(each.files), 4)
        print(each.id[:8], when, f"before {each.before}: {files}", sep="  ")


def recover(reference: str, folder: Path | None) -> None:
    backup = backups.find(reference, store.newest_first())
    folder = folder or Path(f"recovered-{backup.id[:8]}")
    backup.write_to(folder)
    print(f"Wrote {counted(len(backup.files), 'file')} to {printable(str(folder))}.")


def remove_sessions(references: list[str], force: bool) -> None:
    sessions = list(dict.fromkeys(map(store.find, references)))
    for stored in sessions:
        SessionLog.check_free(stored)
        if not force:
            _confirm_losses(stored)
    for stored in sessions:
        SessionLog.remove(stored)
        for copy_folder in copy_folders.CopyFolder.abandoned(stored.root, stored.id):
            copy_folder.remove()
        print(f"Removed {stored.id}.")
    for workspace in {stored.workspace for stored in sessions}:
        if not next(store.newest_first(workspace), None):
            copy_folders.remove_idle(workspace)
    pruning.prune()


def say(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        print(printable(event.text))


def confirm(problem: str, question: str, remedy: str) -> None:
    """Raise UsageError, unless the user is at a terminal and says yes."""
    if sys.stdin and sys.stdin.isatty():
        print(f"{problem} {question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
        problem = "Nothing was changed."
    raise UsageError(f"{problem} {remedy}, or add --force.")


def _has_diff(stored: StoredSession) -> bool:
    history = stored.history()
    return bool(history.in_files or history.copied)


def _confirm_losses(stored: StoredSession) -> None:
    question = "Remove it all the same?"
    if waiting := unapplied(stored):
        problem = f"Session {stored.id} has work that is not applied: {waiting}."
        confirm(problem, question, f"Keep it with `codeact apply {stored.id}`")
    if stored.format <= store.FORMAT and (paths := only_copies(stored)):
        problem = f"Session {stored.id} has the only copy of what undo replaced: {listed(paths)}."
        confirm(problem, question, "Get it back with `codeact recover` first")


def _warn(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        print(printable(event.text), file=sys.stderr)
