"""Stand-ins for the host's tools. They know only their names, and ask the host for all else."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any

from .calls import Caller, Data, ToolError


class Stub:
    """A tool, or a group of them such as `mcp` or `mcp.git`."""

    caller: Caller

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from codeact_cli.portable.packing import pack, unpack
        from codeact_cli.portable.plain import plain

        given = pack(plain({"positional": list(args), "named": kwargs}))
        value = unpack(Stub.caller.call_host("tool", name=self.__name__, **given), Data)
        is_isolated = self.__name__ == "agent" and (kwargs.get("isolated") or any(args[2:]))
        return Attempt(**value) if is_isolated else value

    def __getattr__(self, member: str) -> Stub:
        if member.startswith("__") or not self.__name__.startswith("mcp"):
            raise AttributeError(member)
        return Stub(f"{self.__name__}.{member}")

    def __dir__(self) -> list[str]:
        return list(Stub.caller.call_host("members", name=self.__name__))

    def __repr__(self) -> str:
        return str(Stub.caller.call_host("manual", name=self.__name__))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Stub, (self.__name__,)

    __doc__ = property(__repr__)


class Verdict(dict[str, Any]):
    """The fields of a `verified` event. It is true if the tests ran, and left no doubt."""

    def __bool__(self) -> bool:
        return bool(self["ok"])

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return str(self["summary"])


class Attempt:
    """What an isolated agent has made of its own copy of the files."""

    def __init__(self, id: str, answer: Any, diff: str, verified: dict[str, Any]) -> None:
        self.answer, self.diff, self.verified = answer, diff, Verdict(verified)
        self._id = id

    def merge(self) -> list[str]:
        """Make its changes in your files, and return their paths. A clash changes nothing."""
        return list(Stub("_merge")(self._id))

    def __repr__(self) -> str:
        lines = len(self.diff.splitlines())
        return f"<{self.answer!r}, with a diff of {lines} lines. {self.verified}>"


def install(caller: Caller) -> None:
    ordinary_help = builtins.help

    def help(subject: Any = Stub("")) -> None:  # noqa: B008
        if isinstance(subject, Stub):
            print(repr(subject))
        else:
            ordinary_help(subject)

    Stub.caller = caller
    vars(builtins).update(help=help, ToolError=ToolError)


def offer(names: Iterable[str]) -> None:
    for name in names:
        vars(builtins).setdefault(name, Stub(name))
