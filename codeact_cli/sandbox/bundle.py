"""What is sent to a new sandbox: the guest's source, and its bytecode where that is known."""

import contextlib
import functools
import hashlib
import importlib.util
import json
from pathlib import Path

from codeact_cli import guest, portable, wire
from codeact_cli.core import home
from codeact_cli.sandbox.backends import Backend
from codeact_cli.wire.messages import GuestSetup

_GUEST = Path(guest.__file__).parent
BOOT = (_GUEST / "boot.py").read_text(encoding="utf-8")


class Bundle:
    """Compiling would be most of the guest's start, and only the image's Python can do it."""

    def __init__(self, backend: Backend) -> None:
        """This does blocking I/O."""
        self._files = _guest_files()
        self._version = hashlib.sha256(json.dumps(self._files).encode()).hexdigest()
        self._name = f"bytecode/{backend.fingerprint}" if backend.shares_bytecode else ""
        self._bytecode = self._recall() if self._name else {}

    @property
    def wants_bytecode(self) -> bool:
        return bool(self._name) and not self._bytecode

    def line(self, setup: GuestSetup) -> bytes:
        """Return the bundle as the one line that `guest/boot.py` reads."""
        whole = {"setup": setup, "files": self._files, "bytecode": self._bytecode}
        line = json.dumps({**whole, "wants_bytecode": self.wants_bytecode}, default=vars)
        return f"{line}\n".encode()

    def remember(self, bytecode: dict[str, str]) -> None:
        """Cache the bytecode. This does blocking I/O.

        The host never runs it, and sends it only to sandboxes of the same image.
        """
        with contextlib.suppress(OSError):
            home.write_cached(self._name, json.dumps([self._version, bytecode]))

    def _recall(self) -> dict[str, str]:
        with contextlib.suppress(OSError, ValueError):
            version, bytecode = json.loads((home.cache_folder() / self._name).read_bytes())
            return dict(bytecode) if version == self._version else {}
        return {}


@functools.cache
def _guest_files() -> dict[str, str]:
    """Return the source files that the boot program unpacks, by their paths there.

    They all lie in the package `_codeact`, so that a project is free to import its own
    `codeact_cli` or `cloudpickle`.
    """
    cloudpickle = importlib.util.find_spec("cloudpickle")
    assert cloudpickle
    packages = {
        "_codeact": _GUEST,
        "_codeact/cloudpickle": Path(str(cloudpickle.origin)).parent,
        "_codeact/portable": Path(portable.__file__).parent,
        "_codeact/wire": Path(wire.__file__).parent,
    }
    files = {}
    for name, folder in packages.items():
        for path in folder.rglob("*.py"):
            source = path.read_text(encoding="utf-8").replace("from codeact_cli.", "from _codeact.")
            files[f"{name}/{path.relative_to(folder)}"] = source
    return files
