"""Finds the errors in a file's text. Each checker only parses, and reads no settings."""

import functools
import importlib
import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

_TIME_TO_CHECK = 5


class FileError(NamedTuple):
    line: int
    words: str
    is_of_syntax: bool = True


Checker = Callable[[bytes], list[FileError]]


def checker_for(path: str) -> Checker | None:
    return _CHECKERS.get(os.path.splitext(path)[1].lower())


def new_errors(path: str, old: bytes | None, new: bytes) -> list[FileError]:
    """If the old text could not be parsed either, nothing is known to be new."""
    check = checker_for(path)
    if not check or not (errors := check(new)):
        return []
    before = check(old) if old else []
    if any(error.is_of_syntax for error in before):
        return []
    if of_syntax := [error for error in errors if error.is_of_syntax]:
        return of_syntax[:1]  # The others mostly follow from it.
    more = Counter(error.words for error in errors) - Counter(error.words for error in before)
    return sorted(min(error for error in errors if error.words == words) for words in more)


def _python(text: bytes) -> list[FileError]:
    """ruff knows the syntax of later versions than the host's own."""
    from ruff import find_ruff_bin

    options = "--isolated --no-cache --select F821 --target-version py314 --output-format json"
    command = [find_ruff_bin(), "check", *options.split(), "--stdin-filename", "edited.py"]
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, cwd="/", timeout=_TIME_TO_CHECK
        )
        found = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError):
        return []
    return [
        FileError(each["location"]["row"], each["message"], each["code"] != "F821")
        for each in found
        if each["code"] != "E902"  # It is not in UTF-8.
    ]


def _json(text: bytes) -> list[FileError]:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        may_have_comments = re.search(rb"(?m)^\s*(//|/\*)", text)
        return [] if may_have_comments or not text.strip() else [FileError(error.lineno, error.msg)]
    except (ValueError, RecursionError):
        pass
    return []


def _toml(text: bytes) -> list[FileError]:
    import tomllib

    try:
        tomllib.loads(text.decode("utf-8-sig", "replace"))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line (\d+)", str(error))
        return [FileError(int(line[1]) if line else text.count(b"\n"), str(error))]
    except (ValueError, RecursionError):
        pass
    return []


def _yaml(text: bytes) -> list[FileError]:
    import yaml

    try:
        list(yaml.parse(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        is_template = re.search(rb"(?<!\$)\{\{|\{%", text)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        return [] if is_template else [FileError(line, str(error.problem))]
    except yaml.YAMLError:
        pass
    return []


def _by_grammar(package: str, text: bytes, language: str = "language") -> list[FileError]:
    import tree_sitter

    grammar = getattr(importlib.import_module(f"tree_sitter_{package}"), language)()
    node = tree_sitter.Parser(tree_sitter.Language(grammar)).parse(text).root_node
    if not node.has_error:
        return []
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    words = f"`{node.type}` seems to be missing" if node.is_missing else "this seems not to parse"
    return [FileError(text.count(b"\n", 0, node.start_byte) + 1, f"syntax error: {words}")]


def _grammar(package: str, language: str = "language") -> Checker:
    return functools.partial(_by_grammar, package, language=language)


_CHECKERS: dict[str, Checker] = {
    ".py": _python,
    ".json": _json,
    ".toml": _toml,
    **dict.fromkeys([".yaml", ".yml"], _yaml),
    **dict.fromkeys([".js", ".jsx", ".mjs", ".cjs"], _grammar("javascript")),
    **dict.fromkeys([".ts", ".mts", ".cts"], _grammar("typescript", "language_typescript")),
    ".tsx": _grammar("typescript", "language_tsx"),
    **dict.fromkeys([".sh", ".bash"], _grammar("bash")),
    ".c": _grammar("c"),
    ".go": _grammar("go"),
    ".java": _grammar("java"),
    ".rb": _grammar("ruby"),
    ".rs": _grammar("rust"),
}
