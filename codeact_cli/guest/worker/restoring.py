"""Makes the variables what they were when a state was saved."""

from __future__ import annotations

import contextlib
import importlib
import linecache
import os
import pickle
import shutil
import sys
from typing import Any

from . import variables
from .deadline import Deadline


class Restorer:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        # What no file holds, such as a generator, waits here in case its state returns.
        self._set_aside: dict[tuple[str, str], Any] = {}

    def restore(self, request: dict[str, Any]) -> dict[str, str]:
        """Return the names that could not be put back, each with the reason."""
        state, deadline = request["state"], Deadline(request["seconds"])
        self._prepare(state, deadline)
        missing = dict(state["unsaved"])
        wanted = {*missing, *(name for group in state["groups"] for name in group["names"])}
        for name, value in variables.own(self._namespace).items():
            if name in request["irreplaceable"] and name not in missing:
                self._set_aside[request["leaving"], name] = value
            if name not in wanted:
                del self._namespace[name]

        done = set(request["unchanged"])
        for group in state["groups"]:
            if names := [name for name in group["names"] if name not in done]:
                try:
                    with deadline.share():
                        values = _load(group, request["folder"], state["python"])
                except BaseException as error:
                    missing.update(dict.fromkeys(names, variables.reason(error)))
                else:
                    self._namespace.update(values)
                    done.update(names)
        for name in missing:
            if (request["entering"], name) in self._set_aside:
                self._namespace[name] = self._set_aside.pop((request["entering"], name))
                done.add(name)
        shutil.rmtree(request["folder"], ignore_errors=True)
        return {name: reason for name, reason in missing.items() if name not in done}

    def _prepare(self, state: dict[str, Any], deadline: Deadline) -> None:
        for filename, source in state["sources"].items():
            linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        for index, folder in enumerate(state["path"]):
            if folder not in sys.path:
                sys.path.insert(index, folder)
        for submodule in state["submodules"]:
            with contextlib.suppress(BaseException), deadline.share():
                importlib.import_module(submodule)


def _load(group: dict[str, Any], folder: str, python: str) -> dict[str, Any]:
    if group["code"] and python != sys.implementation.cache_tag:
        raise ValueError(f"its code is for {python}")
    with open(os.path.join(folder, group["digest"]), "rb") as file:
        values: dict[str, Any] = pickle.load(file)
    return values
