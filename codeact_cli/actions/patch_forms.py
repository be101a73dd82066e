"""Models that were trained on apply_patch write it in many forms. Each becomes a plain action."""

import json
import re

from codeact_cli.core.records import Action, ActionLanguage, ToolCall

BEGIN, END = "*** Begin Patch", "*** End Patch"
NAMES = ("apply_patch", "applypatch")
# A first line that makes a block bash, whatever its fence says.
_IN_BASH = re.compile(r"%%bash\s*|!?apply_?patch\s*<<.*")


class PatchScanner:
    """Follows a block that is a bare patch. A fence that is one of its lines has a prefix."""

    in_quotes = False

    def __init__(self) -> None:
        self.in_literal = False

    def scan(self, line: str) -> None:
        self.in_literal = line.rstrip() == BEGIN or (self.in_literal and line.rstrip() != END)


def is_bash(first_line: str) -> bool:
    return bool(_IN_BASH.fullmatch(first_line))


def applying(patch: str, language: ActionLanguage, call_id: str = "") -> Action:
    if language != "bash":
        return Action(language, f"apply_patch({patch!r})", call_id)
    word = "EOF"
    while word in patch.split("\n"):
        word += "_"
    return Action("bash", f"apply_patch <<'{word}'\n{patch.strip()}\n{word}", call_id)


def patch_in(call: ToolCall) -> str | None:
    """apply_patch may be the function itself, or the command that a shell function is given."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = call.arguments
    if isinstance(arguments, dict) and arguments.get("workdir"):
        return None  # its paths start elsewhere
    values = list(arguments.values()) if isinstance(arguments, dict) else [arguments]
    for value in values:
        match value:
            case str(patch) if call.name in NAMES and BEGIN in patch:
                return patch
            case [str(name), str(patch)] if name in NAMES and BEGIN in patch:
                return patch
    return None
