"""Answers the calls that an agent's code makes to the host."""

import asyncio
import contextlib
import reprlib
import time
from collections.abc import Iterable
from typing import Any

from codeact_cli.agent.tool import Accompanied, Tool, rank
from codeact_cli.core.events import Called, Sink
from codeact_cli.core.images import image_format
from codeact_cli.core.questions import Question, User
from codeact_cli.core.text import one_line, shorten
from codeact_cli.portable.packing import pack, unpack
from codeact_cli.sandbox.connection import Call, CallError, field
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.mounts import WORKSPACE

_FOUND = 8
_LISTED = 60
# A tool's failure keeps its kind in the sandbox if it is one of these, the most exact first.
_KINDS = (
    *(KeyError, IndexError, LookupError, ZeroDivisionError, TypeError, ValueError),
    *(FileNotFoundError, PermissionError, TimeoutError, ConnectionError, OSError),
)
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200


class ToolCalls:
    def __init__(
        self, tools: Iterable[Tool], interpreter: Interpreter, user: User, emit: Sink
    ) -> None:
        self._interpreter = interpreter
        self._user = user
        self._emit = emit
        about = "List the tools that fit best."
        search = Tool.of_text("search_tools", "query", about, self._search, is_listed=False)
        self._tools = {tool.name: tool for tool in (*tools, search)}

    def offer(self) -> None:
        """Give the interpreter's code a stand-in for each tool."""
        functions = {"tool": self._call, "manual": self._manual, "members": self._members}
        self._interpreter.offer({name.partition(".")[0] for name in self._tools}, functions)

    async def _call(self, call: Call) -> Any:
        name, started = one_line(field(call.arguments, "name", str), 200), time.monotonic()
        given = _given(call)
        failure: str | None = "stopped"
        try:
            value = await self._run(self._find(name), *given)
            failure = None
        except Exception as error:
            failure = shorten(str(error) or type(error).__name__, 2000) + self._hint(error)
            kind = next((kind.__name__ for kind in _KINDS if isinstance(error, kind)), "")
            raise CallError(failure, kind) from None
        finally:
            seconds = round(time.monotonic() - started, 4)
            self._emit(Called(name, shorten(_written(*given), 1000), seconds, failure))
        if isinstance(value, Accompanied):
            value, extras = value
            self._show_images(extras)
            for text in (each for each in extras if isinstance(each, str)):
                self._interpreter.sandbox.exchange.tell_model(
                    f"{name} also said: {one_line(text, 500)}"
                )
        self._show_images(value)
        return pack(value)

    async def _run(self, tool: Tool, positional: list[Any], named: dict[str, Any]) -> Any:
        arguments = tool.bind(positional, named)
        if tool.needs_approval:
            whole = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
            call = f"{tool.name}({whole})"
            question = Question("tool_call", f"Call {call}?", subject=call, widens=False)
            if not await self._user.agrees(question):
                raise PermissionError("it needs the user's approval, which was not given")
        seconds = tool.timeout
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                return await tool.run(arguments)
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"no result within {seconds:g} s (--tool-timeout)") from None
            raise

    def _hint(self, error: Exception) -> str:
        """Paths are never translated for a tool, which would have to guess what is one."""
        sandbox = self._interpreter.sandbox
        inside = WORKSPACE if sandbox.backend.confines else str(sandbox.files.root)
        is_missed = isinstance(error, OSError) and str(error.filename).startswith(inside)
        if not is_missed or inside == str(sandbox.folder.root):
            return ""
        return f". Tools run on the user's machine, where {inside} is {sandbox.folder.root}"

    def _find(self, name: str) -> Tool:
        if name not in self._tools:
            close = ", ".join(tool.name for tool in rank(self._tools.values(), name)[:3])
            raise LookupError(f"there is no such tool. Nearest: {close or 'none'}")
        return self._tools[name]

    def _show_images(self, value: Any) -> None:
        for item in value[:100] if isinstance(value, list) else [value]:
            if isinstance(item, bytes) and image_format(item):
                with contextlib.suppress(ValueError, OSError):  # The code still gets its bytes.
                    self._interpreter.show(item)

    async def _search(self, query: str) -> list[str]:
        listed = [tool for tool in self._tools.values() if tool.is_listed]
        return [tool.summary for tool in rank(listed, query)[:_FOUND]]

    async def _manual(self, call: Call) -> str:
        if (name := field(call.arguments, "name", str)) in self._tools:
            return self._tools[name].manual
        members = self._within(name)
        if len(members) > _LISTED:
            return f"{len(members)} tools: {shorten(', '.join(members), 2000)}. Use search_tools()."
        return "\n".join(self._tools[member].summary for member in members) or f"No tool {name}."

    async def _members(self, call: Call) -> list[str]:
        group = field(call.arguments, "name", str)
        return sorted({name[len(group) + 1 :].partition(".")[0] for name in self._within(group)})

    def _within(self, group: str) -> list[str]:
        return [name for name in self._tools if not group or name.startswith(f"{group}.")]


def _given(call: Call) -> tuple[list[Any], dict[str, Any]]:
    try:
        arguments = {name: unpack(value) for name, value in call.arguments.items()}
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise CallError(f"its arguments cannot be read: {one_line(str(error), 200)}") from None
    return field(arguments, "positional", list), field(arguments, "named", dict)


def _written(positional: list[Any], named: dict[str, Any]) -> str:
    parts = [*map(_BRIEF.repr, positional), *(f"{k}={_BRIEF.repr(v)}" for k, v in named.items())]
    return ", ".join(parts)
