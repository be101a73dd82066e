"""Fenced blocks: which lines open one, which close it, and what it holds."""

import re
import textwrap
from dataclasses import dataclass

from codeact_cli.actions import patch_forms
from codeact_cli.actions.scanners import BashScanner, CodeScanner, PythonScanner
from codeact_cli.core.records import Action, ActionLanguage

_LANGUAGES: dict[str, ActionLanguage] = {
    **dict.fromkeys(["py", "python", "python3"], "python"),
    **dict.fromkeys(["bash", "sh", "shell", *patch_forms.NAMES], "bash"),
}
_AT_LINE_START = re.compile(r"(\s*+(?:[-*+] +|\d+[.)] +)?)(`{3,}+(?!.*`)|~{3,}+)\s*+(\S*).*")
_AFTER_PROSE = re.compile(r"(?<!`)(`{3,}+)([\w+#-]++)\s*+$")


@dataclass(frozen=True)
class Fence:
    marker: str
    tag: str
    indent: int = 0
    prose_before: str = ""


NO_FENCE = Fence("", "bash")  # around a patch that stands in the prose


def opening_fence(line: str) -> Fence | None:
    if match := _AT_LINE_START.fullmatch(line):
        return Fence(match[2], match[3].lower(), indent=len(match[1]))
    match = _AFTER_PROSE.search(line)
    if not match or line.lstrip().startswith(">") or "```" in line[: match.start()]:
        return None
    return Fence(match[1], match[2].lower(), prose_before=line[: match.start()].rstrip())


def open_block(fence: Fence) -> "ShownBlock | ActionBlock":
    if fence is NO_FENCE:
        return ActionBlock(fence, "bash")
    if fence.marker.startswith("`") and fence.tag in _LANGUAGES:
        return ActionBlock(fence, _LANGUAGES[fence.tag])
    return ShownBlock(fence)


@dataclass(frozen=True)
class Taken:
    """What a block made of a line: some of it may be code, and some may follow its end."""

    code: str | None
    closed: bool = False
    rest: str = ""


class ShownBlock:
    """Code that is only shown. Blocks nested in it, as in a Markdown sample, never run."""

    in_literal = False

    def __init__(self, fence: Fence) -> None:
        self.fence = fence
        self.language = fence.tag
        self.holds_patch = False
        self._depth = 1

    def take(self, line: str) -> Taken:
        self.holds_patch |= self._depth == 1 and line.strip() == patch_forms.BEGIN
        inner = opening_fence(line)
        if inner and inner.marker.startswith(self.fence.marker) and not inner.prose_before:
            self._depth += 1 if inner.tag else -1
        return Taken(_unindent(line, self.fence.indent)) if self._depth else Taken(None, True)


class ActionBlock:
    def __init__(self, fence: Fence, language: ActionLanguage) -> None:
        self.fence = fence
        self.language = language
        self._scanner: CodeScanner = PythonScanner() if language == "python" else BashScanner()
        self._lines: list[str] = []

    @property
    def in_literal(self) -> bool:
        return self._scanner.in_literal

    @property
    def ends_mid_literal(self) -> bool:
        return self._scanner.in_literal or self._scanner.in_quotes

    @property
    def calls_final_answer(self) -> bool:
        return isinstance(self._scanner, PythonScanner) and self._scanner.calls_final_answer

    def take(self, line: str) -> Taken:
        code = _unindent(line, self.fence.indent)
        bare = code.strip()
        if bare and not any(self._lines):
            code = self._begin_with(code)
        if isinstance(self._scanner, patch_forms.PatchScanner):
            return self._take_of_patch(code)
        if bare.startswith(self.fence.marker) and not self.in_literal:
            rest = bare.lstrip("`")
            if not (rest and self._scanner.in_quotes):
                # With a language, the line also opens the next block.
                return Taken(None, True, bare if rest.lower() in _LANGUAGES else rest.strip())

        was_literal = self.in_literal
        self._scanner.scan(code)
        closes = bare.endswith(self.fence.marker) and bare.count("`") == len(self.fence.marker)
        closes = closes and not (was_literal or self.ends_mid_literal or "#" in code)
        if closes:
            code = code.rstrip().rstrip("`")
        self._lines.append(code)
        return Taken(code, closes)

    def action(self) -> Action:
        code = "\n".join(self._lines).strip("\n")
        if self.language == "python" and code[:1].isspace():
            code = textwrap.dedent(code)
        if isinstance(self._scanner, patch_forms.PatchScanner):
            return patch_forms.applying(code, self.language)
        return Action(self.language, code)

    def _begin_with(self, code: str) -> str:
        """The first line may show that the block is a patch, or that it is bash after all."""
        if code.rstrip() == patch_forms.BEGIN:
            self._scanner = patch_forms.PatchScanner()
        elif patch_forms.is_bash(code):
            self.language, self._scanner = "bash", BashScanner()
            return code.removeprefix("%%bash").removeprefix("!")
        return code

    def _take_of_patch(self, code: str) -> Taken:
        marker = self.fence.marker
        if marker and (code if self.in_literal else code.lstrip()).startswith(marker):
            return Taken(None, True)
        self._scanner.scan(code)
        self._lines.append(code)
        return Taken(code, closed=not (marker or self.in_literal))


def _unindent(line: str, indent: int) -> str:
    return line[indent:] if line[:indent].isspace() else line
