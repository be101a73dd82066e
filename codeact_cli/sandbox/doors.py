"""Has a guest listen at the addresses at which plain TCP is to work."""

import ipaddress
from collections.abc import Sequence

from codeact_cli.core.text import one_line
from codeact_cli.sandbox.connection import GuestConnection
from codeact_cli.wire.messages import OpenDoors, ShutDoors

_OF_HTTP = (80, 443)  # Their clients use the proxy, and miss no door.


async def open_doors(guest: GuestConnection, doors: Sequence[tuple[str, int]]) -> list[str]:
    """Return words about each that could not be opened."""
    if tuple(doors) == guest.doors:
        return []
    new, guest.doors = set(doors) - set(guest.doors), tuple(doors)
    if claim := guest.process.claim_address:
        for host in {host for host, port in new if port not in _OF_HTTP and _is_foreign(host)}:
            await claim(host)
    with await guest.link.open(OpenDoors(guest.doors)) as channel:
        shut = await channel.expect(ShutDoors)
    return [
        f"Only HTTP, through the proxy, can reach {host}:{port}: {one_line(reason, 100)}."
        for host, port, reason in shut.failures
        if (host, port) in new and port not in _OF_HTTP
    ]


def _is_foreign(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
