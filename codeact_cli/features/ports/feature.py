"""Publishes the ports that the user names, and tells them of servers that start."""

from collections.abc import Iterable

from codeact_cli.config.forms import PORT, Port
from codeact_cli.core.events import Notice
from codeact_cli.features.ports.forwarding import LOOPBACK, Forwarder
from codeact_cli.features.ports.host_access import Hosts
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import Command, parsed
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grantable

_MOST_NOTICES = 20


class Ports(Feature, Grantable):
    name = "publish"
    argument = "PORT"
    _forwarder: Forwarder

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._published: list[Port] = []
        self._mentioned: set[int] = set()

    def grantables(self) -> list[Grantable]:
        def is_published(number: int) -> bool:
            return any(port.outside == number for port in self._published)

        return [Hosts(self.session.sandbox, is_published), self]

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(on_server=self._mention) if self.user.types_commands else spec

    async def start(self) -> None:
        self._forwarder = Forwarder(self.session.sandbox)
        self.cleanup.callback(self._forwarder.close)
        for port in self.config.sandbox.publish:
            await self._publish(port)

    def commands(self) -> list[Command]:
        summary = "Let this machine reach a server in the sandbox."
        return [Command("publish", "PORT", summary, self.grant, widens=True)]

    def subject_of(self, text: str) -> str:
        return _written(parsed(PORT, text, "publish"))

    def describe(self, subject: str) -> str:
        port = PORT.parse(subject)
        return f"this machine reach the sandbox's port {port.inside} at {_address(port)}"

    def granted(self) -> Iterable[str]:
        return map(_written, self._published)

    async def grant(self, subject: str) -> None:
        await self._publish(parsed(PORT, subject, "publish"))

    async def withdraw(self, subject: str) -> None:
        self._published.remove(port := PORT.parse(subject))
        self._forwarder.withdraw(port)

    async def _publish(self, port: Port) -> None:
        await self._forwarder.publish(port)
        if port not in self._published:
            self._published.append(port)
        self.emit(Notice(f"The sandbox's port {port.inside} is at {_address(port)}"))

    def _mention(self, number: int) -> None:
        if number in self._mentioned or len(self._mentioned) == _MOST_NOTICES:
            return
        self._mentioned.add(number)
        published = next((port for port in self._published if port.inside == number), None)
        way = f"It is at {_address(published)}" if published else f"To reach it: /publish {number}"
        self.emit(Notice(f"A server in the sandbox listens on port {number}. {way}"))


def _written(port: Port) -> str:
    return str(port.inside) if port.inside == port.outside else f"{port.outside}:{port.inside}"


def _address(port: Port) -> str:
    return f"http://{LOOPBACK}:{port.outside}"
