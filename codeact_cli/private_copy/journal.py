"""Where a private copy writes down what it is about to do to the user's files."""

from collections.abc import Sequence

from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.workspace.changes import Change
from codeact_cli.workspace.objects import Objects


class Journal:
    """A journal that stores nothing. A stored session has a subclass, which does blocking I/O."""

    session = ""  # the id
    holds_back = False  # whether changes wait for an apply, as under --copy
    objects: Objects | None = None  # for the versions of files, if there is a store that lasts

    def __init__(self) -> None:
        # All that it has recorded, in order.
        self.changes: list[Change] = []
        self.git_changes: list[RepositoryChange] = []

    def open(self) -> None:
        """Make the store ready to be written. Raises OSError."""

    def waiting(self) -> tuple[Sequence[Change], Sequence[RepositoryChange]]:
        return (), ()

    def record(self, changes: Sequence[Change]) -> None:
        """Record the changes. Raises OSError unless they could be undone after a kill."""
        self.changes += changes

    def record_git(self, change: RepositoryChange) -> None:
        """Record the change. Raises OSError unless it could be undone after a kill."""
        self.git_changes.append(change)

    def withheld(self) -> Sequence[RepositoryChange]:
        return ()

    def withhold(self, changes: Sequence[RepositoryChange]) -> None:
        """Keep all that git has done without leave, for the session's next sandbox."""

    def set_aside(self, changes: Sequence[Change]) -> str:
        """Keep their old versions. Return the command that brings those back, if there is one."""
        return ""
