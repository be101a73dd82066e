"""Finds the Python modules that skills hold."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class SkillModules:
    """The last finder of all, so that no skill stands in for a project's module or a package.

    A skill's code finds its own modules first. Other code goes by the order that the host lists.
    """

    def __init__(self, listing: str) -> None:
        self._listing = listing

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None or not os.path.exists(self._listing):
            return None
        with open(self._listing, "rb") as file:
            skills = list(filter(None, os.fsdecode(file.read()).split("\0")))
        importer = sys._getframe(1)
        while importer.f_back and importer.f_code.co_filename.startswith("<frozen"):
            importer = importer.f_back
        skills.sort(key=lambda skill: not importer.f_code.co_filename.startswith(f"{skill}/"))
        folders = [folder for skill in skills for folder in (skill, f"{skill}/scripts")]
        # Each is searched alone, or one without an __init__.py would lose to a later one with it.
        holding = (each for each in folders if holds_python(f"{each}/{name}"))
        spec = next(filter(None, (PathFinder.find_spec(name, [each]) for each in holding)), None)
        if spec and name == "scripts":  # most skills have a folder of this name
            spec.submodule_search_locations = folders[1::2]
        return spec


def holds_python(module: str) -> bool:
    """A skill's folder of documents must not pass for a package that is not installed."""
    with contextlib.suppress(OSError):
        return os.path.isfile(f"{module}.py") or any(n.endswith(".py") for n in os.listdir(module))
    return False
