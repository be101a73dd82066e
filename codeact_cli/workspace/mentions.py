"""Which files of the workspace a task is about."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from codeact_cli.workspace.folder import Folder

_MOST = 4
_TASK_READ = 20_000
_IMPORTS_WITHIN = 4096
_TEST = re.compile(r"(.*/)?test_[^/]*\.py")
_IMPORTED = re.compile(rb"^(?:from|import) +([\w.]+)", re.MULTILINE)


def names_in(task: str) -> list[str]:
    """The words of a task, as paths in the workspace."""
    words = (word.rstrip(".") for word in re.findall(r"[\w./-]+", task[:_TASK_READ]))
    return list(dict.fromkeys(os.path.normpath(w.removeprefix("/workspace/")) for w in words))


def files_of(task: str, folder: Folder) -> list[str]:
    """A few at most: those that it names, and a test and its module together, the test first."""
    names = names_in(task)
    named = _first_files(folder, names)
    tests = _first_files(folder, [*filter(_TEST.fullmatch, named), *_tests_of(named)])
    if not named and {"test", "tests", "pytest"}.intersection(map(str.lower, names)):
        tests = _first_files(folder, _all_tests(folder))[:1]
    is_told_where = any(name.endswith(".py") and name not in tests for name in named)
    modules = [] if is_told_where else [m for test in tests for m in _imported_by(test, folder)]
    chosen = _first_files(folder, [*named, *tests, *modules])
    return sorted(chosen, key=lambda name: name not in tests)


def is_file(folder: Folder, name: str) -> bool:
    with contextlib.suppress(OSError), folder.open(name):
        return True
    return False


def _first_files(folder: Folder, names: Iterable[str]) -> list[str]:
    files = (name for name in dict.fromkeys(names) if is_file(folder, name))
    return list(itertools.islice(files, _MOST))


def _tests_of(names: Iterable[str]) -> Iterator[str]:
    for path in map(PurePosixPath, names):
        if path.suffix == ".py":
            yield from (str(path.with_name(f"test_{path.name}")), f"tests/test_{path.name}")


def _all_tests(folder: Folder) -> list[str]:
    found = (path for where in ("", "tests/") for path in folder.root.glob(f"{where}test_*.py"))
    return sorted(str(path.relative_to(folder.root)) for path in found)


def _imported_by(test: str, folder: Folder) -> Iterator[str]:
    with contextlib.suppress(OSError), folder.open(test) as file:
        for module in _IMPORTED.findall(file.read(_IMPORTS_WITHIN)):
            yield module.decode().replace(".", "/") + ".py"
