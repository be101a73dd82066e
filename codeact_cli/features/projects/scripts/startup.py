"""Every Python in the workspace's environment loads this as it starts, so it imports little."""

from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

_WORKSPACE = os.path.realpath("/workspace")
_PROJECT = os.environ.get("CODEACT_PROJECT", "/opt/project")
_GENERATED, _INSTALLED = f"{_PROJECT}/python/venv/generated", f"{_PROJECT}/python/venv/lib/"
_FONT = "noto_cjk_sans_jp_regular"
_compile = SourceFileLoader.source_to_code


class GeneratedModules:
    """Finds what a build would have put in the user's tree, which may have a stale copy."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not os.path.isdir(_GENERATED):
            return None
        folders = [os.path.realpath(each) for each in path or sys.path if isinstance(each, str)]
        inner = [x[len(_WORKSPACE) :] for x in folders if f"{x}/".startswith(f"{_WORKSPACE}/")]
        spec = PathFinder.find_spec(name, [_GENERATED + each for each in inner])
        return spec if spec and spec.origin else None


class DataPackages:
    """Brings the packages for data at their first import, unless a library only tries for one."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in os.environ.get("CODEACT_DATA_MODULES", "").split() or _is_librarys_import():
            return None
        folder = "{}-{}.{}".format(os.environ["CODEACT_DATA"], *sys.version_info)
        if folder not in sys.path:
            _fetch_data_packages(name, folder)
            PathFinder.invalidate_caches()
            sys.path.append(folder)
            _offer_font(f"{folder}/{_FONT}")
        return PathFinder.find_spec(name, [folder])


def _is_librarys_import() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return "-packages/" in frame.f_code.co_filename


def _fetch_data_packages(module: str, folder: str) -> None:
    """The host checks them even if they are there. A plan cannot call it, and takes its chance."""
    sys.path.append("/run/codeact")
    from _codeact.worker.calls import Caller, ToolError

    try:
        Caller("/run/codeact", "").call_host("fetch_data_packages", name=module)
    except (ToolError, OSError) as error:
        if not os.path.isdir(folder):
            raise ModuleNotFoundError(f"No module named {error}", name=module) from None


def _offer_font(fonts: str) -> None:
    """Give matplotlib a font for Chinese, Japanese and Korean, which its own fonts lack."""
    import contextlib

    with contextlib.suppress(OSError):
        os.symlink(fonts, os.path.expanduser("~/.fonts"))
        os.makedirs(settings := os.path.expanduser("~/.config/matplotlib"))
        with open(f"{settings}/matplotlibrc", "w") as file:
            file.write("font.family: sans-serif, Noto Sans CJK JP\n")


def _compile_and_keep(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
    """Keep the bytecode of an installed package, though the sandbox writes no other.

    Compiling all of it beforehand would take longer than installing it.
    """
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
    if program == "-m":  # Only the whole command line says which module.
        with open("/proc/self/cmdline", errors="replace") as file:
            program = file.read().split("\0")[-len(sys.argv) - 1].removeprefix("-m")
    return os.path.basename(program).rstrip("0123456789.") == "pip"


SourceFileLoader.source_to_code = _compile_and_keep  # type: ignore[method-assign, assignment]
sys.meta_path[:] = [GeneratedModules, *sys.meta_path, DataPackages]

if "--user" in getattr(sys, "argv", ()) and _is_pip():
    sys.argv.remove("--user")  # pip would refuse it in a virtual environment.
