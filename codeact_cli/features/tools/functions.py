"""Tools from Python functions: the signature says what is valid, the docstring what it is for."""

import builtins
import contextlib
import inspect
import sys
import traceback
import types
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from codeact_cli.agent.tool import Tool
from codeact_cli.core.errors import UsageError
from codeact_cli.core.marking import MARK, Mark
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.tools.signatures import Signature, innermost
from codeact_cli.portable.plain import plain

_TAKEN = {
    *dir(builtins),
    "final_answer",
    "show",
    "edit_file",
    "llm",
    "agent",
    "search_tools",
    "mcp",
}


def load_file(path: Path, workspace: Path) -> list[Tool]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check --tools.")
    # The model can write to the workspace, so the host must import nothing from there.
    if not path.resolve().is_relative_to(workspace):
        sys.path.append(str(path.resolve().parent))
    try:
        names = _execute(path)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}," if frames else path
        problem = one_line(f"{type(error).__name__}: {error}", 300)
        raise UsageError(f"{where} failed to load: {problem}. Correct it.") from None
    if not (marked := _marked(names)):
        raise UsageError(f"{path} has no tools. Mark them with @tool, from codeact_cli.")
    return [from_function(function, variable) for variable, function in marked]


def _execute(path: Path) -> dict[str, Any]:
    """From its source alone: cached bytecode beside it could be the model's."""
    module = types.ModuleType(f"codeact_tools_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _marked(names: dict[str, Any]) -> list[tuple[str, Callable[..., Any]]]:
    """Each with the name that the file has for it. An object's marked methods count too."""
    found = []
    for variable, value in {id(value): (name, value) for name, value in names.items()}.values():
        found += [(variable, value)] if _is_marked(value) else []
        methods = [name for name, each in vars(type(value)).items() if _is_marked(each)]
        found += [(name, getattr(value, name)) for name in methods]
    return found


def _is_marked(value: Any) -> bool:
    return isinstance(getattr(value, MARK, None), Mark)


def from_function(function: Callable[..., Any], variable: str = "") -> Tool:
    mark: Mark = getattr(function, MARK, Mark())
    name = mark.name or _name_of(function, variable)
    if not name.isidentifier():
        raise UsageError(f"A tool cannot be named {name}. Name it with tool(function, name=...).")
    if name in _TAKEN:
        raise UsageError(f"A tool cannot be named {name}, which the sandbox needs. Rename it.")
    try:
        signature = Signature(function)
    except Exception as error:  # an annotation may fail in any way
        problem = one_line(str(error).partition("\n")[0], 400)
        raise UsageError(f"The tool {name} cannot be offered: {problem}.") from None

    async def run(arguments: dict[str, Any]) -> Any:
        in_order, named = signature.checked(arguments)
        value = await in_thread(_call, function, in_order, named)
        if not isinstance(value, Awaitable | AsyncIterable):
            return value
        with _contained():
            if isinstance(value, AsyncIterable):
                return plain([item async for item in value])
            return plain(await value)

    about = _description_of(function)
    return Tool(
        name,
        about,
        signature.schema,
        run,
        declared=str(signature),
        rest=signature.rest,
        needs_approval=mark.approve,
        timeout=mark.timeout,
    )


def _name_of(function: Callable[..., Any], variable: str) -> str:
    own: str = getattr(function, "__name__", "")
    if own.isidentifier():
        return own
    inner = innermost(function)
    return variable or getattr(inner, "__name__", type(inner).__name__)


def _description_of(function: Callable[..., Any]) -> str:
    """A partial may have been given one. An object's may be its class's, or its `__call__`'s."""
    inner = innermost(function)
    has_own = inspect.isroutine(function) or "__doc__" in getattr(function, "__dict__", ())
    call = type(inner).__call__
    of_call = inspect.isfunction(call) and call.__doc__ and inspect.getdoc(call)
    return inspect.getdoc(function if has_own else inner) or of_call or ""


def _call(function: Callable[..., Any], in_order: list[Any], named: dict[str, Any]) -> Any:
    """Only its result tells whether a callable is asynchronous."""
    with _contained():
        value = function(*in_order, **named)
        return value if isinstance(value, Awaitable | AsyncIterable) else plain(value)


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except (SystemExit, StopIteration) as error:  # which would end codeact, or hang a future
        raise RuntimeError(repr(error)) from None
