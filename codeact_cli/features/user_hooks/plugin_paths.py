"""Writes a plugin's folders into a hook's command, so that its scripts can be found and guarded."""

import re
import shlex

from codeact_cli.workspace.plugins import DATA, ROOT, Plugin

_REFERENCE = re.compile(rf"\$(?:\{{({ROOT}|{DATA})(?::?-[^{{}}]*)?\}}|({ROOT}|{DATA})\b)")
_PIECE = re.compile(rf"""{_REFERENCE.pattern}|\\.|['"]""", re.DOTALL)


def in_argument(argument: str, plugin: Plugin) -> str:
    return _REFERENCE.sub(lambda found: plugin.variables[found[1] or found[2]], argument)


def in_command(command: str, plugin: Plugin) -> str:
    """Claude Code fills them in within single quotes too. Each is quoted as its place needs."""
    quote = ""

    def filled(piece: re.Match[str]) -> str:
        nonlocal quote
        if name := piece[1] or piece[2]:
            word = shlex.quote(path := plugin.variables[name])
            return path if word == path else f"{quote}{word}{quote}"
        if piece[0] == quote or (not quote and piece[0] in "'\""):
            quote = "" if quote else piece[0]
        return piece[0]

    return _PIECE.sub(filled, command)
