"""Publishes the ports that the user names, and tells them of servers that start."""

from codeact_cli.config.forms import PORT, Port
from codeact_cli.core.events import Notice
from codeact_cli.features.ports.forwarding import LOOPBACK, Forwarder
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import Command, parsed
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature

_MOST_NOTICES = 20


class Ports(Feature):
    _forwarder: Forwarder

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._published: dict[int, Port] = {}  # by the number inside the sandbox
        self._mentioned: set[int] = set()

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(on_server=self._mention) if self.user.types_commands else spec

    async def start(self) -> None:
        self._forwarder = Forwarder(self.session.sandbox)
        self.cleanup.callback(self._forwarder.close)
        for port in self.config.sandbox.publish:
            await self._publish(port)

    def commands(self) -> list[Command]:
        async def run(argument: str) -> None:
            await self._publish(parsed(PORT, argument, "publish"))

        summary = "Let this machine reach a server in the sandbox."
        return [Command("publish", "PORT", summary, run, widens=True)]

    async def _publish(self, port: Port) -> None:
        await self._forwarder.publish(port)
        self._published.setdefault(port.inside, port)
        self.emit(Notice(f"The sandbox's port {port.inside} is at {_address(port)}"))

    def _mention(self, number: int) -> None:
        if number in self._mentioned or len(self._mentioned) == _MOST_NOTICES:
            return
        self._mentioned.add(number)
        published = self._published.get(number)
        way = f"It is at {_address(published)}" if published else f"To reach it: /publish {number}"
        self.emit(Notice(f"A server in the sandbox listens on port {number}. {way}"))


def _address(port: Port) -> str:
    return f"http://{LOOPBACK}:{port.outside}"
