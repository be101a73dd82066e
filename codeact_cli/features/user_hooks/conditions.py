"""A hook's `if`, such as Bash(git push *). Where there is doubt it holds, since it may guard."""

import fnmatch
import os
import re
from collections.abc import Iterator

_CONDITION = re.compile(r"(\w+)(?:\((.*)\))?", re.DOTALL)
_SEVERAL_RULES = re.compile(r"\)\s*(?:[|,]+|or)?\s*[A-Z]\w+\(")
_ASSIGNMENTS = re.compile(r"""\A(?:\s*\w+\+?=(?:"[^"]*"|'[^']*'|\\.|\S)*)+""")
_REDIRECTION = re.compile(r"(?:\b\d)?[<>]+\s*\S*")
_KEYWORDS = ("!", "{", "do", "elif", "else", "if", "then", "until", "while")
# Programs that run another, which may start at any later word.
_WRAPPER = re.compile(
    r"(?:ba|da|k|z)?sh|builtin|command|doas|env|eval|exec|find|flock|nice|nohup|npx|parallel"
    r"|setsid|stdbuf|sudo|time|timeout|trap|uvx?|watch|xargs"
)


def tool_in(condition: str) -> str:
    """Return the tool that a condition is about, or nothing if it cannot be understood."""
    parsed = _CONDITION.fullmatch(condition)
    return parsed[1] if parsed and not _SEVERAL_RULES.search(condition) else ""


def holds(condition: str, tool: str, text: str) -> bool:
    """`text` is the code of an action of that tool, or a file's path within the workspace."""
    pattern = condition.partition("(")[2].removesuffix(")") or "*"
    if tool in ("Edit", "Write"):
        return _fits_path(pattern, text)
    pattern = re.sub(r":\*$", "*", pattern)
    if any(_fits(pattern, part.strip()) for part in (text, *re.split(r"[;&|()`\n]", text))):
        return True
    wanted = _words(pattern)
    return tool == "Bash" and any(_may_be(wanted, words) for words in _commands(text))


def _fits_path(pattern: str, path: str) -> bool:
    # The pattern starts outside the workspace, whose place is not known here.
    if pattern.startswith(("//", "~")):
        return True
    pattern = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    pattern = pattern.strip("/").replace("**/", "*")
    forms = (pattern, f"*/{pattern}", f"{pattern}/*")
    return any(fnmatch.fnmatchcase(path, form) for form in forms)


def _fits(pattern: str, command: str) -> bool:
    """Only * is special, and one that ends the pattern as a word of its own may be nothing."""
    pattern = re.sub(r"[?[]", r"[\g<0>]", pattern)
    return any(fnmatch.fnmatchcase(command, each) for each in (pattern, pattern.removesuffix(" *")))


def _commands(code: str) -> Iterator[list[str]]:
    """Yield the words of all that may be a command. What is in quotes may reach a shell too."""
    for part in re.split(r"(?<![<>])&|[;|()`\n]", code.replace("\\\n", "")):
        words = _words(_REDIRECTION.sub(" ", _ASSIGNMENTS.sub("", part)))
        is_wrapped = False
        for place, word in enumerate(words):
            program = os.path.basename(word)
            yield words[place:]
            yield [program, *words[place + 1 :]]
            is_wrapped |= bool(_WRAPPER.fullmatch(program)) or "=" in word
            if not (is_wrapped or word in _KEYWORDS):
                break


def _words(command: str) -> list[str]:
    return re.sub(r"""['"\\]""", "", command).split()


def _may_be(wanted: list[str], words: list[str]) -> bool:
    if _fits(pattern := " ".join(wanted), " ".join(words)):
        return True
    for place, (expected, word) in enumerate(zip(wanted, words, strict=False)):
        if "$" in word and "=" not in word:  # A variable could stand for the rest.
            return True
        if word == expected:
            continue
        if not (place and word.startswith("-")):
            return False
        # Options may come before a subcommand, as in `git -C app push`.
        rests = (words[start:] for start, later in enumerate(words) if later == expected)
        return any(_fits(pattern, " ".join([*words[:place], *rest])) for rest in rests)
    return False
