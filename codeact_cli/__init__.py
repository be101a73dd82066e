"""codeact: a coding agent that acts by writing code, in a sandbox."""

import importlib

TYPE_CHECKING = False  # importing `typing` for it would slow every start
if TYPE_CHECKING:
    from codeact_cli.api import Agent, Result
    from codeact_cli.core.errors import CodeactError
    from codeact_cli.core.marking import tool

__version__ = "0.2.0"
__all__ = ["Agent", "CodeactError", "Result", "tool"]
_HOMES = {"Agent": "api", "Result": "api", "CodeactError": "core.errors", "tool": "core.marking"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
