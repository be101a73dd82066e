"""Puts what the user typed after a name into the text of a skill or a command."""

import re

_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$(\d)\b(?![.,]\d)|\$ARGUMENTS\b")
_ARGUMENT = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_SCRIPT = re.compile(r"```.*?```|\{[^{}\n]*\}", re.DOTALL)


def with_arguments(body: str, arguments: str, first_number: int | None) -> str:
    """`first_number` stands for the first word. With None, `$1` belongs to a script in the text."""
    words = ["".join(parts) for parts in _ARGUMENT.findall(arguments)]

    def filled(placeholder: re.Match[str]) -> str:
        if placeholder[1]:
            index = int(placeholder[1])
        elif placeholder[2]:
            index = -1 if first_number is None else int(placeholder[2]) - first_number
        else:
            return arguments
        return words[index] if 0 <= index < len(words) else placeholder[0]

    return _PLACEHOLDER.sub(filled, body)


def first_number_in(body: str) -> int:
    """Most commands count from $1. Those that are written like skills count from $0."""
    numbers = (found[2] for found in _PLACEHOLDER.finditer(_SCRIPT.sub("", body)))
    return 0 if "0" in numbers else 1
