"""Opens connections from the host, directly or through the host's own proxy."""

import asyncio
import base64
import contextlib
import socket
from urllib.parse import SplitResult, unquote, urlsplit

from codeact_cli.core.threads import in_thread
from codeact_cli.wire.tunnel import ProxyRequest

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_TIME_TO_CONNECT = 15


async def resolve(host: str, port: int) -> list[str]:
    """Return the host's addresses. A name that has none here may still be known to a proxy."""
    try:
        found = await in_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def proxy_for(scheme: str, host: str, port: int) -> SplitResult | None:
    import urllib.request

    proxies = urllib.request.getproxies()
    address = proxies.get(scheme) or proxies.get("all")
    is_local = host in ("localhost", "127.0.0.1", "::1")
    if not address or is_local or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


async def dial(request: ProxyRequest, addresses: list[str]) -> Streams:
    """Connect, and send the head of a plain request. Raise OSError with words for a person."""
    proxy = proxy_for("https" if request.is_tunnel else "http", request.host, request.port)
    async with asyncio.timeout(_TIME_TO_CONNECT):
        if proxy:
            return await _through(proxy, request)
        reader, writer = await _first_to_answer(addresses, request.port)
    if not request.is_tunnel:
        writer.write(request.head())
    return reader, writer


async def _first_to_answer(addresses: list[str], port: int) -> Streams:
    """Use only the addresses that were checked, as resolving the name again could give others."""
    if not addresses:
        raise OSError("its name is unknown")
    for address in addresses[:-1]:
        with contextlib.suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port, limit=1 << 20), 3)
    return await asyncio.open_connection(addresses[-1], port, limit=1 << 20)


async def _through(proxy: SplitResult, request: ProxyRequest) -> Streams:
    if proxy.scheme not in ("http", "https"):
        raise OSError(f"the host's proxy is a {proxy.scheme} one, and only HTTP proxies work")
    is_tls = proxy.scheme == "https"
    port = proxy.port or (443 if is_tls else 80)
    reader, writer = await asyncio.open_connection(proxy.hostname, port, ssl=is_tls)
    login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    credentials = [f"Proxy-Authorization: Basic {login}"] if proxy.username else []
    writer.write(request.head(True, *credentials))
    if request.is_tunnel:
        status = await reader.readline()
        while (await reader.readline()).strip():
            pass
        if b" 200" not in status:
            writer.close()
            raise OSError(f"the host's proxy answered {status.decode('latin-1').strip()}")
    return reader, writer
