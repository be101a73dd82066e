"""Lets the user allow a host in mid-session. The gateway itself asks about those of HTTP."""

import errno
import re
import socket
from collections.abc import Callable, Iterable, Iterator

from codeact_cli.config.forms import HOST
from codeact_cli.config.hosts import HostRule
from codeact_cli.core.records import Outcome
from codeact_cli.features.ports.forwarding import LOOPBACK
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.command import parsed
from codeact_cli.session.grants import Grantable

_REFUSED = re.compile(r"(?i)connection refused|ECONNREFUSED|(could not|can't) connect to")
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1)(?:[:/]|\W{1,4}|.{0,40}? port[ =])(\d{2,5})\b")


class Hosts(Grantable):
    name = "host"
    argument = "HOST[:PORT]"

    def __init__(self, sandbox: Sandbox, is_published: Callable[[int], bool]) -> None:
        self._sandbox, self._gateway = sandbox, sandbox.base.gateway
        self._is_published = is_published

    def subject_of(self, text: str) -> str:
        return str(parsed(HOST, text, "allow host"))

    def describe(self, subject: str) -> str:
        return f"the sandbox reach {subject}"

    def details(self, subject: str) -> str:
        """Only a rule with a port lets a name stand for a private address."""
        is_exact = HostRule.parse(subject).port and "*" not in subject
        return "That may be a server on this machine, or on its network." if is_exact else ""

    def granted(self) -> Iterable[str]:
        return map(str, self._gateway.rules)

    def own_extent(self, subject: str) -> str:
        is_remembered = HostRule.parse(subject) in self._gateway.remembered
        return "always, in every workspace" if is_remembered else ""

    async def grant(self, subject: str) -> None:
        self._gateway.allow(HostRule.parse(subject))
        await self._sandbox.refresh()

    async def withdraw(self, subject: str) -> None:
        self._gateway.withdraw(HostRule.parse(subject))
        await self._sandbox.refresh()

    def walls_in(self, outcome: Outcome) -> Iterator[str]:
        """A driver was refused at a port of the loopback, on which this machine has a server."""
        output = outcome.observation.output
        if self._sandbox.backend.has_network or not _REFUSED.search(output):
            return
        for port in map(int, _LOCAL_PORT.findall(f"{output}\n{outcome.action.code}")[:20]):
            is_door = any(port == number for _, number in self._gateway.doors)
            if not (is_door or self._is_published(port)) and _is_in_use(port):
                yield f"localhost:{port}"


def _is_in_use(port: int) -> bool:
    """Nothing may connect to the user's server before they agree, so this tries to bind."""
    with socket.socket() as trial:
        try:
            trial.bind((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            return getattr(error, "errno", 0) == errno.EADDRINUSE
    return False
