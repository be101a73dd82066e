"""A service's own small sandbox. It has no network and no workspace, and ends with the session."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from codeact_cli.config.hosts import HostRule
from codeact_cli.network.gateway import Route, follow_route
from codeact_cli.sandbox.backends import Backend
from codeact_cli.sandbox.connection import Call, Callbacks, CallError, GuestConnection
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import Channel, ChannelClosedError, RequestFailedError
from codeact_cli.wire.messages import Dial, Done, GitSetup, GuestSetup
from codeact_cli.wire.tunnel import ProxyRequest


@contextlib.asynccontextmanager
async def open_keeper(
    backend: Backend, spec: SandboxSpec, routes: Mapping[HostRule, Route]
) -> AsyncIterator[GuestConnection]:
    """`routes` lead to the other services, which are all that it can reach."""

    async def refuse(_: Call) -> None:
        raise CallError("a service can call nothing")

    async def connect(head: str, channel: Channel) -> None:
        with contextlib.suppress(ValueError, KeyError):
            request = ProxyRequest.parse(head)
            await follow_route(routes[HostRule(request.host, request.port)], request, channel)

    def setup() -> GuestSetup:
        return GuestSetup(
            folders=backend.folders,
            memory=spec.options.memory,
            additions={"PATH": ":".join([*spec.path, "$PATH"])},
            files={},
            links={},
            authority="",
            environment={},
            proxy=False,
            report_servers=False,
            heartbeat_timeout=backend.heartbeat_timeout,
            shadowed=(),
            git=GitSetup("", ""),
            unmirrored=None,
        )

    guest = await GuestConnection.open(
        backend, list(spec.mounts), setup, Callbacks(refuse, connect)
    )
    try:
        yield guest
    finally:
        await guest.close()


async def dial(keeper: GuestConnection, port: int) -> Channel:
    """Raise OSError if nothing answers there."""
    try:
        with contextlib.ExitStack() as on_failure:
            channel = on_failure.enter_context(await keeper.link.open(Dial(port)))
            await channel.expect(Done)
            on_failure.pop_all()
    except (ChannelClosedError, RequestFailedError, ProtocolError):
        raise OSError(f"nothing answers on port {port}") from None
    return channel
