"""The `@tool` decorator."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])
MARK = "__codeact_tool__"


class Mark(NamedTuple):
    approve: bool = False
    timeout: float | None = None


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(*, approve: bool = ..., timeout: float | None = ...) -> Callable[[Function], Function]: ...
def tool(function: Any = None, /, *, approve: bool = False, timeout: float | None = None) -> Any:
    """Offer a function to the model. It stays an ordinary function.

    With `approve`, the user is asked before each call. `timeout` replaces `--tool-timeout`.
    """

    def mark(marked: Function) -> Function:
        setattr(marked, MARK, Mark(approve, timeout))
        return marked

    return mark(function) if function else mark
