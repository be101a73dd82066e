"""The `@tool` decorator."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])
MARK = "__codeact_tool__"


class Mark(NamedTuple):
    approve: bool = False
    timeout: float | None = None
    name: str | None = None


@overload
def tool(
    function: Function, /, *, approve: bool = ..., timeout: float | None = ..., name: str = ...
) -> Function: ...
@overload
def tool(
    *, approve: bool = ..., timeout: float | None = ..., name: str = ...
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    approve: bool = False,
    timeout: float | None = None,
    name: str | None = None,
) -> Any:
    """Offer a function, or any other callable, to the model. It can still be called as before.

    With `approve`, the user is asked before each call. `timeout` replaces `--tool-timeout`.
    """

    def mark(marked: Any) -> Any:
        if not hasattr(marked, MARK):  # or else it is offered a second time, under another name
            with contextlib.suppress(AttributeError, TypeError):  # such as a bound method
                setattr(marked, MARK, Mark(approve, timeout, name))
                return marked
        setattr(wrapped := functools.partial(marked), MARK, Mark(approve, timeout, name))
        return wrapped

    return mark if function is None else mark(function)
