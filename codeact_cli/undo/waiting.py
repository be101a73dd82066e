"""`--copy`: the changes that the session has made, and that the user's folder has not got yet."""

from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.store.session_log import SessionLog
from codeact_cli.workspace.changes import Change, by_path, read_changes


def waiting_files(log: SessionLog) -> list[Change]:
    """A path has several only if somebody else edited it between two of them. Blocks."""
    changes = read_changes(log.history.waiting, log.objects)
    return [change for chain in by_path(changes).values() for change in chain]


def waiting_in_git(log: SessionLog) -> list[RepositoryChange]:
    loaded = (
        (RepositoryChange.load(name, log.objects), forwards)
        for name, forwards in log.history.waiting_in_git
    )
    return [change if forwards else change.reversed() for change, forwards in loaded]
