"""The functions that the model's code can call without an import."""

from __future__ import annotations

import base64
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .calls import Caller
from .display import Display
from .imports import StaleModules, VirtualEnv


class Helpers:
    def __init__(self, caller: Caller, stale: StaleModules, virtual_env: VirtualEnv) -> None:
        self._virtual_env = virtual_env
        self._caller = caller
        self._stale = stale
        self.display = Display(self._send_image)

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {
            "final_answer": self.final_answer,
            "edit_file": self.edit_file,
            "show": self.display.show,
        }

    def final_answer(self, value: Any) -> NoReturn:
        """End the task with this answer: text as it is, anything else as JSON."""
        from codeact_cli.portable.exact_json import dumps
        from codeact_cli.portable.jsonable import jsonable

        # The answer is sent before the exit, so that no `except` and no later crash can lose it.
        self._caller.call_host("final_answer", json=dumps(jsonable(value), ensure_ascii=False))
        raise SystemExit  # this quietly ends an action or a thread

    def edit_file(
        self, path: str | os.PathLike[str], old: str, new: str, encoding: str = ""
    ) -> None:
        """Replace `old`, which must be in the file exactly once, with `new`."""
        from .editing import replace_once

        print(f"Edited {path} at line {replace_once(path, old, new, encoding)}.")
        self._stale.unload()

    def apply_patch(self, patch: str) -> None:
        """Make the changes between `*** Begin Patch` and `*** End Patch`: all of them, or none."""
        from .patches import PatchError
        from .patching import apply

        try:
            print(apply(patch))
        except PatchError as error:  # its full name would only be noise in the traceback
            raise ValueError(str(error)) from None
        self._stale.unload()

    def install(self, *packages: str) -> None:
        """Install Python packages, named as for pip. They can be imported at once."""
        import subprocess

        command = [sys.executable, "-m", "pip", "install", "--quiet", *packages]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise RuntimeError(done.stderr.strip()[-2000:])
        self._virtual_env.follow()
        print(f"Installed {', '.join(packages)}.")

    def _send_image(self, data: bytes) -> None:
        self._caller.call_host("show", image=base64.b64encode(data).decode())
