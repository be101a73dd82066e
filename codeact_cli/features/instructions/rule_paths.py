"""The `paths:` of a file in .claude/rules, which say for which files it holds."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,])+")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_PATTERNS = 1000


def patterns_in(paths: Any) -> tuple[str, ...]:
    """People write a list, or one line with commas."""
    if isinstance(paths, str):
        line = paths.strip()
        line = line[1:-1] if line.startswith("[") and line.endswith("]") else line
        paths = [item.strip().strip("'\"") for item in _ITEM.findall(line)]
    written = (each for each in paths if isinstance(each, str)) if isinstance(paths, list) else ()
    return tuple(each.removeprefix("./") for each in written if each.strip())


def holds_for(patterns: Iterable[str], paths: Iterable[str]) -> bool:
    """The patterns are those of .gitignore, with braces."""
    from pathspec import GitIgnoreSpec

    valid = GitIgnoreSpec([])
    for pattern in _without_braces(patterns):
        with contextlib.suppress(ValueError, re.error):
            valid += GitIgnoreSpec.from_lines([pattern])
    return any(map(valid.match_file, paths))


def _without_braces(patterns: Iterable[str]) -> Iterator[str]:
    waiting = list(patterns)
    for _ in range(_MOST_PATTERNS):
        if not waiting:
            return
        pattern = waiting.pop(0)
        if braces := _BRACES.search(pattern):
            before, after = pattern[: braces.start()], pattern[braces.end() :]
            waiting[:0] = [before + choice.strip() + after for choice in braces[1].split(",")]
        else:
            yield pattern
