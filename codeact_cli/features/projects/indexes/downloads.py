"""Fetches from an index, and keeps what it got for all workspaces. Only the host writes there."""

import contextlib
import hashlib
import os
import ssl
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import BinaryIO, NamedTuple

import httpx2

from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes.addresses import Index, is_package_file, path_of
from codeact_cli.features.projects.indexes.http_server import Request, Response, failure
from codeact_cli.network.dialling import proxy_for

# No other header crosses, so neither does a cookie or a login.
_OF_REQUESTS = """accept user-agent if-none-match if-modified-since git-protocol content-type
    content-encoding"""
_OF_RESPONSES = """content-type content-length content-encoding etag last-modified cache-control
    location retry-after repr-digest digest x-checksum-sha1 x-checksum-md5"""
_TIMEOUT = httpx2.Timeout(300, connect=15)
_CHUNK = 256 * 1024


class Route(NamedTuple):
    source: Index
    # For a host that the user has only allowed: its checked addresses. Its redirects go back to
    # the tool, so that each next host is checked too.
    addresses: list[str] | None = None


class Downloads:
    def __init__(self, bundles: Sequence[str]) -> None:
        """`bundles` are the user's files of authorities to trust. This does blocking I/O."""
        self._trust = httpx2.create_ssl_context(trust_env=False)
        for path in dict.fromkeys(bundles):
            with contextlib.suppress(OSError):
                self._trust.load_verify_locations(path)
        self._folder = cache.folder_of("downloads")
        self._clients: dict[object, httpx2.AsyncClient] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    @contextlib.asynccontextmanager
    async def fetch(self, url: str, request: Request, route: Route) -> AsyncIterator[Response]:
        """A package's file is fetched once. A kept page serves only if the index does not."""
        names = _OF_REQUESTS.split()
        headers = {name: request.headers[name] for name in names if name in request.headers}
        is_file = is_package_file(path_of(url))
        takes_gzip = not is_file and "gzip" in request.headers.get("accept-encoding", "")
        headers["accept-encoding"] = "gzip" if takes_gzip else "identity"
        key = cache.digest(
            url, route.source.authorization, () if is_file else (takes_gzip, headers.get("accept"))
        )
        async with contextlib.AsyncExitStack() as cleanup:
            if not (is_file and (response := await self._kept(key, cleanup))):
                try:
                    answer = await self._ask(url, request, headers, route)
                except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
                    cause = one_line(str(error), 200) or type(error).__name__
                    unreachable = failure(424, f"{route.source.host} could not be reached: {cause}")
                    response = await self._kept(key, cleanup) or unreachable
                else:
                    cleanup.push_async_callback(answer.aclose)
                    response = self._passed_on(answer, key, route, cleanup)
            yield response

    async def _ask(
        self, address: str, request: Request, headers: dict[str, str], route: Route
    ) -> httpx2.Response:
        url, extensions = httpx2.URL(address), {}
        proxy = proxy_for(url.scheme, url.host, url.port or 443)
        key = (url.scheme, url.netloc)
        if key not in self._clients:  # httpx slows down with many hosts' connections in one pool.
            transport = httpx2.AsyncHTTPTransport(
                verify=False if route.source.is_unverified else self._trust,
                proxy=proxy.geturl() if proxy else None,
                retries=1,
            )
            self._clients[key] = httpx2.AsyncClient(transport=transport, timeout=_TIMEOUT)
        if route.source.authorization:  # httpx drops it at a redirect to another host.
            headers = {**headers, "authorization": route.source.authorization}
        if route.addresses is not None and not proxy:
            if not route.addresses:
                raise httpx2.ConnectError("its name is unknown")
            headers, extensions = (
                {**headers, "host": url.netloc.decode()},
                {"sni_hostname": url.host},
            )
            url = url.copy_with(host=min(route.addresses, key=lambda each: ":" in each))
        asked = httpx2.Request(
            request.method,
            url,
            headers=headers,
            content=request.body or None,
            extensions={**extensions, "timeout": _TIMEOUT.as_dict()},
        )
        follows = route.addresses is None
        return await self._clients[key].send(asked, stream=True, follow_redirects=follows)

    def _passed_on(
        self, answer: httpx2.Response, key: str, route: Route, cleanup: contextlib.AsyncExitStack
    ) -> Response:
        if (status := answer.status_code) in (401, 403):  # Its page might quote the login.
            cause = "refused the login" if route.source.authorization else "wants a login"
            return failure(status, f"{route.source.host} {cause} in the user's settings")
        names = _OF_RESPONSES.split()
        headers = {name: answer.headers[name] for name in names if name in answer.headers}
        is_kept = status == 200 and answer.request.method == "GET"
        body = self._read(answer, key if is_kept else None, headers)
        cleanup.push_async_callback(body.aclose)
        return Response(status, headers, body, answer.reason_phrase)

    async def _read(
        self, answer: httpx2.Response, key: str | None, headers: dict[str, str]
    ) -> AsyncGenerator[bytes]:
        content = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix="unfinished-") as file:
            try:
                async for data in answer.aiter_raw():
                    content.update(data)
                    file.write(data)
                    yield data
            except httpx2.HTTPError as error:
                raise ConnectionError from error
            if key:
                file.flush()
                with contextlib.suppress(FileExistsError):
                    os.link(file.name, self._folder / content.hexdigest())
                record = {"content": content.hexdigest(), "headers": headers}
                cache.write_record(self._folder / f"{key}.json", record)

    async def _kept(self, key: str, cleanup: contextlib.AsyncExitStack) -> Response | None:
        """A file that is damaged is removed, and so is fetched again."""
        record = cache.read_record(self._folder / f"{key}.json")
        with contextlib.suppress(KeyError, OSError):
            path = self._folder / record["content"]
            file = cleanup.enter_context(path.open("rb"))
            if (await in_thread(hashlib.file_digest, file, "sha256")).hexdigest() == path.name:
                os.utime(path)
                os.utime(self._folder / f"{key}.json")
                return Response(200, record["headers"], _chunks_of(file), "OK")
            path.unlink()
        return None


async def _chunks_of(file: BinaryIO) -> AsyncIterator[bytes]:
    file.seek(0)
    while data := file.read(_CHUNK):
        yield data
