"""What the model's code may import, and where it is found."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import os
import site
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_STANDARD_LIBRARY = [os.path.dirname(os.__file__), *(p for p in sys.path if "lib-dynload" in p)]


class ImportRefusedError(ImportError):
    has_run = True  # whether the action had begun


class ImportGuard:
    """Holds the model's own imports to the allowlist. This guides the model; it is no boundary."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self.policy: dict[str, Any] = {}
        self.submodules: set[str] = set()  # `import a.b` binds only `a`, so saving needs these
        # A global of that name catches calls, and leaves import statements at full speed.
        variables["__import__"] = self._guarded(__import__)
        importlib.import_module = self._guarded(importlib.import_module)
        importlib.__import__ = self._guarded(importlib.__import__)

    def check_statements(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._check(alias.name, has_run=False)
                self.submodules.update(alias.name for alias in node.names if "." in alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                if not all(map(self.allows, members)):
                    self._check(node.module, has_run=False)

    def _guarded(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(name: str, *args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_globals is self._variables and not name.startswith("."):
                self._check(name)
            return load(name, *args, **kwargs)

        return guarded

    def _check(self, module: str, has_run: bool = True) -> None:
        if not self.allows(module):
            consequence = "" if has_run else ", so nothing was run"
            message = f"Importing {module} is not allowed{consequence}. {self.policy['advice']}"
            refusal = ImportRefusedError(message, name=module)
            refusal.has_run = has_run
            raise refusal

    def allows(self, module: str) -> bool:
        if any(name == "*" or f"{module}.".startswith(f"{name}.") for name in self.policy["names"]):
            return True
        package = module.partition(".")[0]
        if self.policy["any_package"]:
            return not _is_standard(package)
        return any(package in _modules_of(name) for name in self.policy["installed_for_it"])


@functools.cache
def _modules_of(distribution: str) -> set[str]:
    from importlib import metadata

    try:
        return {file.parts[0].partition(".")[0] for file in metadata.files(distribution) or []}
    except metadata.PackageNotFoundError:
        return set()


def _is_standard(name: str) -> bool:
    if name in sys.builtin_module_names:
        return True
    return importlib.machinery.PathFinder.find_spec(name, _STANDARD_LIBRARY) is not None


class StaleModules:
    """Keeps the model from testing its edits against the old code of a module it had imported.

    It is a finder, which notes the version of each workspace module as that is imported.
    """

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.join(workspace, "")
        self._loaded: dict[str, tuple[str, object]] = {}
        self._unloaded: set[str] = set()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        source = spec.origin if spec and spec.origin else ""
        is_own = source.startswith(self._workspace) and "-packages/" not in source
        if is_own and source.endswith(".py"):
            self._loaded[name] = (source, _version(source))
        return spec

    def unload(self) -> None:
        """If one of them has changed, forget them all, since they may import each other."""
        PathFinder.invalidate_caches()
        if any(_version(source) != version for source, version in self._loaded.values()):
            self._unloaded.update(name for name in self._loaded if sys.modules.pop(name, None))
            self._loaded.clear()

    def take_note(self) -> str:
        names = sorted(self._unloaded.difference(sys.modules))
        self._unloaded.clear()
        if not names:
            return ""
        return (
            f"The source of {', '.join(names[:10])} changed after it was imported. "
            "Names in memory still hold the old code: import again to reload."
        )


def _version(source: str) -> object:
    try:
        status = os.stat(source)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class VirtualEnv:
    """Lets the worker import from the active virtual environment, however late that is filled."""

    def __init__(self) -> None:
        self._seen: object = None
        self._last = ""  # the entry of sys.path after which new ones go

    def follow(self) -> None:
        root = os.environ.get("VIRTUAL_ENV")
        packages = "{}/lib/python{}.{}/site-packages".format(root, *sys.version_info)
        with contextlib.suppress(OSError):
            state = packages, os.stat(packages).st_mtime_ns
            if root and state != self._seen:
                self._seen = state
                self._add(packages)
                sys.prefix = sys.exec_prefix = root
                sys.executable = f"{root}/bin/python"

    def _add(self, packages: str) -> None:
        """Put them before the image's own packages, as a Python of that environment would."""
        known = list(sys.path)
        site.addsitedir(packages)
        if added := [path for path in sys.path if path not in known]:
            place = known.index(self._last) + 1 if self._last in known else 0
            sys.path[:] = [*known[:place], *added, *known[place:]]
            self._last = added[-1]
        importlib.invalidate_caches()
