"""Finds and reads files whose text goes to the model, and never one that is kept from it.

The model can write such a file, or a symlink in its place. So what lies in the workspace leads
only to what the sandbox could read for itself.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core.text import decoded
from codeact_cli.workspace import repository, secrets
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.host_scripts import may_be_redirected
from codeact_cli.workspace.ignore import read_patterns
from codeact_cli.workspace.survey import IGNORE_FILE, is_apart

ANYWHERE = Path("/")  # the bounds of the user's own links
LARGEST_FILE = 16 * 1024**2
_DEEPEST = 5
_MOST_FOLDERS = 2000
_LEADS_OUT = "it leads out of the project"
_HIDDEN = "it is hidden from the sandbox"


class UnreadableError(Exception):
    """Its text says why."""


class Start(NamedTuple):
    folder: Path  # which may hold instructions, or a .claude
    bounds: Path  # which nothing there may lead out of


class PromptFiles:
    def __init__(self, workspace: Folder, is_shown: Callable[[str], bool]) -> None:
        self.root = workspace.root
        self._workspace = workspace
        self._is_shown = is_shown

    def read(self, path: Path, bounds: Path) -> str:
        """Return its text, or raise UnreadableError. This does blocking I/O."""
        real = Path(os.path.realpath(path))
        is_inside = real.is_relative_to(self.root)
        if not is_inside and (not real.is_relative_to(bounds) or self._passes_through(path)):
            raise UnreadableError(_LEADS_OUT)
        if not is_inside and real.suffix != ".md":  # No survey says what is secret out there.
            raise UnreadableError("outside the workspace only Markdown is read")
        folder = self._workspace if is_inside else Folder(real.parent)
        name = str(real.relative_to(folder.root))
        if is_within(name, folder.hidden):
            raise UnreadableError(_HIDDEN)
        try:
            with folder.open(name) as file:
                data = file.read(LARGEST_FILE)
        except OSError as error:
            raise UnreadableError(f"it cannot be read: {error.strerror}") from None
        is_judged = is_inside and self._is_shown(name)
        if not is_judged and _would_be_hidden(real, self.root if is_inside else bounds, data):
            raise UnreadableError(_HIDDEN)
        if "\0" in (text := decoded(data)):
            raise UnreadableError("it is not text")
        return text.strip()

    def shown(self, path: Path, bounds: Path) -> str:
        """Return its name for a notice or for the model."""
        return os.path.relpath(path, self.root) if self.root.is_relative_to(bounds) else str(path)

    def _passes_through(self, path: Path) -> bool:
        return may_be_redirected(path, self.root) or (
            Path(os.path.normpath(path)).is_relative_to(self.root)
        )


def starts(workspace: Path, look_above: bool) -> list[Start]:
    """Return the workspace, and then each folder above it, up to its repository's root."""
    found = repository.nearest(workspace) if look_above else None
    top = found.top if found else workspace
    above = (Start(each, top) for each in workspace.parents if each.is_relative_to(top))
    return [Start(workspace, workspace), *above]


def folders_in(top: Path, bounds: Path, is_leaf: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield `top` and the folders below, the shallowest first, and by way of symlinks too.

    A leaf is not entered, and neither is a folder that leads out of the bounds.
    """
    waiting, entered = deque([top] if os.path.isdir(top) else []), set[str]()
    while waiting and len(entered) < _MOST_FOLDERS:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in entered:
            continue
        yield folder
        if is_leaf(folder) or leads_out(folder, bounds):
            continue
        entered.add(real)
        if len(folder.parts) - len(top.parts) < _DEEPEST:
            waiting += filter(os.path.isdir, _entries(folder))


def markdown_in(top: Path, bounds: Path) -> Iterator[Path]:
    """A folder that leads out of the bounds stands for its files, and reading it says why."""
    for folder in folders_in(top, bounds, lambda _: False):
        if leads_out(folder, bounds):
            yield folder
        else:
            yield from (x for x in _entries(folder) if x.suffix == ".md" and not os.path.isdir(x))


def leads_out(path: Path, bounds: Path) -> bool:
    return not Path(os.path.realpath(path)).is_relative_to(bounds)


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder))
        return [folder / name for name in names if not (name.startswith(".") or is_apart(name))]
    return []


def _would_be_hidden(path: Path, top: Path, data: bytes) -> bool:
    """Judge a file that the survey has not: one that is new, in .git, or outside the workspace."""
    name = str(path.relative_to(top))
    if is_apart(name) or secrets.is_dotenv(path.name) or secrets.holds_secret(name, data):
        return True
    for folder in (each for each in path.parents if each.is_relative_to(top)):
        is_listed = read_patterns(Folder(folder), IGNORE_FILE)
        if is_listed and is_listed(str(path.relative_to(folder))):
            return True
    return False
