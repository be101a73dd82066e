"""How much of an action ran. One that failed may have set variables that later ones need."""

import ast
import re
from typing import NamedTuple

from codeact_cli.export.parts import RanAction

_FRAME = re.compile(r'^  File "<action \d+>", line (\d+), in <module>', re.MULTILINE)
# What the sandbox stopped would be carried out on the user's machine.
_STOPPED = re.compile(
    r"Read-only file system|Permission denied|Operation not permitted|resource busy"
    r"|PermissionError|MemoryError|ToolError|ConnectionError|ProxyError|URLError"
    r"|Network is unreachable|[Cc]ould not resolve|Tunnel connection|CONNECT tunnel"
    r"|403 Forbidden|command not found"
)


class Ran(NamedTuple):
    whole: str = ""  # the code that ran to its end
    failing: str = ""  # what came next, if it may have done some work before its error


def what_ran(run: RanAction) -> Ran:
    ran = _split(run)
    # An install that failed may be one that the user refused.
    return Ran(ran.whole) if re.search(r"\binstall\b", ran.failing) else ran


def _split(run: RanAction) -> Ran:
    code, seen = run.action.code, run.observation
    if seen.status == "ok":
        return Ran(code)
    if run.action.language == "bash":
        return Ran(failing=code if _is_own_error(seen.status, seen.output) else "")
    if seen.status == "killed" or not (lines := _FRAME.findall(seen.note)):
        return Ran()  # it never began, or the variables went back to what they were
    may_repeat = _is_own_error(seen.status, seen.note)
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError):  # of a newer Python than this one
        return Ran(failing=code if may_repeat else "")
    # Statements that share a line go together, since the traceback does not tell them apart.
    first = last = int(lines[-1])
    for each in [*reversed(statements), *statements]:
        start = min(node.lineno for node in [each, *getattr(each, "decorator_list", [])])
        if start <= last and first <= (end := each.end_lineno or start):
            first, last = min(first, start), max(last, end)
    source = code.split("\n")
    failing = "\n".join(source[first - 1 : last]) if may_repeat else ""
    return Ran("\n".join(source[: first - 1]).rstrip(), failing)


def _is_own_error(status: str, said: str) -> bool:
    return status == "error" and not _STOPPED.search(said)
