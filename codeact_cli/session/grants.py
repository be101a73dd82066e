"""What a feature can let the user allow in mid-session, and what they have allowed for good."""

import abc
import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Outcome
from codeact_cli.sandbox.spec import SandboxSpec


class Grantable(abc.ABC):
    """One kind of thing. Each thing of the kind is named by a text, its subject."""

    name: str  # as /allow and the model write it
    argument = ""  # as in "PATH"
    restarts = False  # whether a change takes a new guest, and so must wait for the action's end

    def subject_of(self, text: str) -> str:
        """Return the one spelling of what `text` names, or raise UsageError. This may block."""
        return ""

    @abc.abstractmethod
    def describe(self, subject: str) -> str:
        """Return words that follow "Let", as in "the sandbox read .env"."""

    def check(self, subject: str) -> None:  # noqa: B027
        """Raise UsageError if this session cannot be given that, so that nobody is asked."""

    def details(self, subject: str) -> str:
        """Return what else the user must see before they answer."""
        return ""

    @abc.abstractmethod
    def granted(self) -> Iterable[str]: ...

    def is_missing(self, subject: str) -> bool:
        """Whether a grant would change anything."""
        return subject not in self.granted()

    def own_extent(self, subject: str) -> str:
        """Say for how long it holds, if the kind itself remembers it for later sessions."""
        return ""

    @abc.abstractmethod
    async def grant(self, subject: str) -> None: ...

    @abc.abstractmethod
    async def withdraw(self, subject: str) -> None: ...

    def walls_in(self, outcome: Outcome) -> Iterable[str]:
        """Return what the action seems to have failed for lack of. This may block."""
        return ()

    def from_the_start(self, spec: SandboxSpec, subject: str) -> SandboxSpec:
        """Add a remembered grant before the start, if that spares work. Else `grant` is called."""
        return spec


class Grant(NamedTuple):
    kind: str
    subject: str


class Remembered:
    """What the user always allows in one workspace. No sandbox can reach the file."""

    def __init__(self, workspace: Path) -> None:
        name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        self._path = home.data_folder() / "permissions" / f"{name}.json"

    def read(self) -> list[Grant]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return [Grant(*map(str, each)) for each in json.loads(self._path.read_bytes())]
        return []

    def add(self, grant: Grant) -> None:
        self._write(dict.fromkeys([*self.read(), grant]))

    def remove(self, grant: Grant) -> None:
        if grant in (grants := self.read()):
            self._write(each for each in grants if each != grant)

    def _write(self, grants: Iterable[Grant]) -> None:
        try:
            home.private_folder(self._path.parent)
            self._path.write_text(json.dumps(list(grants)))
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}.") from None
