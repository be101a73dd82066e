"""Keeps this process from importing what a sandbox has written.

A file of tools may put its folder on `sys.path`, and a program that uses the Python API has its own
there. An import that comes late, even one of codeact's, would then run the model's code.
"""

import functools
import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from codeact_cli.config.sections import SandboxConfig, WorkspaceConfig
from codeact_cli.core import home

_shared_since: dict[Path, int] = {}
_sharers: Counter[Path] = Counter()
# No sandbox can write to these, even where they lie in the workspace.
_INSTALLATION = {
    Path(os.path.realpath(each)) for each in (home.PACKAGE, sys.prefix, sys.base_prefix)
}


def share_all(workspace: WorkspaceConfig, sandbox: SandboxConfig) -> None:
    for folder in _writable_folders(workspace, sandbox):
        share(folder)


def unshare_all(workspace: WorkspaceConfig, sandbox: SandboxConfig) -> None:
    for folder in _writable_folders(workspace, sandbox):
        unshare(folder)


def _writable_folders(workspace: WorkspaceConfig, sandbox: SandboxConfig) -> list[Path]:
    return [workspace.workspace, *(shared.source for shared in sandbox.mount if shared.writable)]


def share(folder: Path) -> None:
    """From now on, no module that changes in this folder is imported."""
    _shared_since.setdefault(folder, time.time_ns())
    _sharers[folder] += 1
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


def unshare(folder: Path) -> None:
    """Allow imports again, since a program that has closed its agent may want the agent's work."""
    _sharers[folder] -= 1
    if _sharers[folder] <= 0:
        del _sharers[folder]
        _shared_since.pop(folder, None)


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin and _since(spec.origin)):
            return spec
        # The model's module must not hide one of the same name that comes later on the path.
        for entry in sys.path if path is None else path:
            found = PathFinder.find_spec(name, [entry], target)
            if found and found.origin and not _has_changed(found.origin):
                if isinstance(found.loader, SourceFileLoader):
                    found.loader = _SourceLoader(name, found.origin)
                return found
        raise _refusal(spec.origin)


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Cached bytecode could be the model's. The check comes last, as the sandbox runs on."""
        source = self.get_data(self.path)
        if _has_changed(self.path):
            raise _refusal(self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


def _since(file: str) -> int | None:
    """Return when a sandbox was first able to write to this file's place."""
    names = [file, os.path.realpath(file)] if os.path.islink(file) else [file]
    folders = (folder for name in names for folder in _folders_around(os.path.dirname(name)))
    return min(filter(None, map(_shared_since.get, folders)), default=None)


@functools.cache
def _folders_around(directory: str) -> list[Path]:
    """Return the folders above it, as named and as resolved, but none beyond the installation."""
    folders: list[Path] = []
    for place in (Path(directory), Path(os.path.realpath(directory))):
        folders += itertools.takewhile(lambda f: f not in _INSTALLATION, (place, *place.parents))
    return folders


def _has_changed(file: str) -> bool:
    """No program can set a file's ctime back."""
    since = _since(file)
    return since is not None and max(os.lstat(file).st_ctime_ns, os.stat(file).st_ctime_ns) >= since


def _refusal(file: str) -> ImportError:
    return ModuleNotFoundError(
        f"{file} has changed since the sandbox was given its folder, so the host does not import "
        "it. Start again to use it."
    )
