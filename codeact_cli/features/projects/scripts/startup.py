"""Every Python in the workspace's environment loads this as it starts, so it imports little."""

from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_WORKSPACE, _GENERATED = os.path.realpath("/workspace"), "/opt/project/python/venv/generated"
_INSTALLED = "/opt/project/python/venv/lib/"
_compile = SourceFileLoader.source_to_code


class GeneratedModules:
    """Finds what a build would have put in the user's tree. It is asked last, so the tree wins."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        folders = [os.path.realpath(each) for each in path or sys.path if isinstance(each, str)]
        inner = [x[len(_WORKSPACE) :] for x in folders if f"{x}/".startswith(f"{_WORKSPACE}/")]
        spec = PathFinder.find_spec(name, [_GENERATED + each for each in inner])
        return spec if spec and spec.origin else None


def _compile_and_keep(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
    """Sandboxes write no bytecode, for the workspace's sake. Installed packages get theirs as they
    are imported, since compiling them all beforehand would take longer than installing them."""
    code = _compile(loader, data, path, *more, **options)
    is_plain_import = type(loader) is SourceFileLoader and path == loader.path and not options
    if is_plain_import and str(path).startswith(_INSTALLED):
        from _frozen_importlib_external import MAGIC_NUMBER, cache_from_source

        header = (0, int(os.stat(path).st_mtime), len(data))
        words = b"".join((number & 0xFFFFFFFF).to_bytes(4, "little") for number in header)
        loader.set_data(cache_from_source(path), MAGIC_NUMBER + words + marshal.dumps(code))
    return code


def _is_pip() -> bool:
    program = sys.argv[0]
    if program == "-m":  # which module, only the whole command line says
        with open("/proc/self/cmdline", errors="replace") as file:
            program = file.read().split("\0")[-len(sys.argv) - 1].removeprefix("-m")
    return os.path.basename(program).rstrip("0123456789.") == "pip"


SourceFileLoader.source_to_code = _compile_and_keep  # type: ignore[method-assign, assignment]
sys.meta_path.append(GeneratedModules)  # type: ignore[arg-type]

if "install" in getattr(sys, "argv", ()) and _is_pip():
    from .installs import before_pip

    before_pip()
