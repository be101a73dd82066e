"""Follow code line by line, just well enough to know when a fence line is part of the code."""

import re
from collections import deque
from typing import Protocol


class CodeScanner(Protocol):
    @property
    def in_literal(self) -> bool:
        """Inside text that may hold any line at all, so that no fence closes the block."""

    @property
    def in_quotes(self) -> bool:
        """Inside quotes that may only be a typing mistake, so that a bare fence still closes."""

    def scan(self, line: str) -> None: ...


class PythonScanner:
    _TOKEN = re.compile(r"""\\.?|\"\"\"|'''|["'#]|(?<![\w.])final_answer\s*\(""")

    def __init__(self) -> None:
        self._quote = ""
        self.calls_final_answer = False

    @property
    def in_literal(self) -> bool:
        return len(self._quote) == 3

    @property
    def in_quotes(self) -> bool:
        return bool(self._quote)

    def scan(self, line: str) -> None:
        position, token = 0, ""
        while match := self._TOKEN.search(line, position):
            token, position = match[0], match.end()
            if self._quote:
                if token.startswith(self._quote):
                    position, self._quote = match.start() + len(self._quote), ""
            elif token == "#":
                break
            elif token[0] in "'\"":
                self._quote = token
            elif token.startswith("final_answer"):
                self.calls_final_answer = True
        if not self.in_literal and token != "\\":
            self._quote = ""  # a broken string ends with its line


class BashScanner:
    _TOKEN = re.compile(
        r"""\\.?|<<<|\$'|\$?\(\(|\$\(|(?<![^\s;&|(])#|["'()]"""
        r"""|<<(?P<dash>-?)[ \t]*(?P<word>(?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)"""
    )

    def __init__(self) -> None:
        self._open: list[str] = []  # quotes and brackets, the innermost last
        self._heredocs: deque[tuple[str, bool]] = deque()  # the end word, and if tabs are stripped

    @property
    def in_literal(self) -> bool:
        return bool(self._heredocs)

    @property
    def in_quotes(self) -> bool:
        return self._innermost in ("'", "$'", '"')

    @property
    def _innermost(self) -> str:
        return self._open[-1] if self._open else ""

    def scan(self, line: str) -> None:
        if self._heredocs:
            word, strips_tabs = self._heredocs[0]
            if (line.lstrip("\t") if strips_tabs else line) == word:
                self._heredocs.popleft()
            return
        position = 0
        while match := self._TOKEN.search(line, position):
            if self.in_quotes:
                position = self._follow_quoted(match)
            elif match[0] == "#":
                return
            else:
                position = self._follow_command(match)

    def _follow_quoted(self, match: re.Match[str]) -> int:
        token, quote = match[0], self._innermost
        if token == quote[-1]:
            self._open.pop()
        elif quote == '"' and token.startswith("$("):
            return self._follow_command(match)
        elif token.startswith("\\") and quote != "'":
            return match.end()
        return match.start() + 1

    def _follow_command(self, match: re.Match[str]) -> int:
        token = match[0]
        if match["word"]:
            if self._innermost == "((":  # a shift, in arithmetic
                return match.start() + 2
            self._heredocs.append((re.sub(r"['\"\\]", "", match["word"]), bool(match["dash"])))
        elif token.endswith("(("):
            self._open += ["((", "(("]
        elif token in ("(", "$("):
            self._open.append("((" if token == "(" and self._innermost == "((" else "(")
        elif token in ("'", "$'", '"'):
            self._open.append(token)
        elif token == ")" and self._open:
            self._open.pop()
        return match.end()
