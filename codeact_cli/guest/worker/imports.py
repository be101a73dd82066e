"""Holds the model's own imports to the allowlist. This guides the model; it is no boundary."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable
from typing import Any

_STANDARD_LIBRARY = [os.path.dirname(os.__file__), *(p for p in sys.path if "lib-dynload" in p)]


class ImportRefusedError(ImportError):
    has_run = True  # whether the action had begun


class ImportGuard:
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
                if not all(map(self._allows, members)):
                    self._check(node.module, has_run=False)

    def _guarded(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(name: str, *args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_globals is self._variables and not name.startswith("."):
                self._check(name)
            return load(name, *args, **kwargs)

        return guarded

    def _check(self, module: str, has_run: bool = True) -> None:
        if not self._allows(module):
            consequence = "" if has_run else ", so nothing was run"
            message = f"Importing {module} is not allowed{consequence}. {self.policy['advice']}"
            refusal = ImportRefusedError(message, name=module)
            refusal.has_run = has_run
            raise refusal

    def _allows(self, module: str) -> bool:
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
