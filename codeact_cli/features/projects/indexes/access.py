"""Decides on each request to an index. All of the policy for packages is here."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from codeact_cli.config.hosts import HostRule
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import Ecosystem
from codeact_cli.features.projects.indexes import addresses
from codeact_cli.features.projects.indexes.addresses import Index
from codeact_cli.features.projects.indexes.authority import Authority
from codeact_cli.features.projects.indexes.tool_settings import IndexSettings
from codeact_cli.features.projects.permission import REMEDY, Decisions, InstallPermission, named_in
from codeact_cli.network import policy
from codeact_cli.network.dialling import resolve
from codeact_cli.network.gateway import clocks_paused
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.wire.link import Channel
from codeact_cli.wire.tunnel import ProxyRequest

if TYPE_CHECKING:  # These are slow to import, and most sessions fetch nothing.
    from codeact_cli.features.projects.indexes.downloads import Downloads, Route
    from codeact_cli.features.projects.indexes.http_server import Request, Response

# uv would take a 403 for a package that the index lacks, and look for a public one of that name.
_REFUSED = 451
_LONGEST_TARGET = 2000
_MOST_REFUSALS = 500  # that are kept for one occasion
_GIT_FETCH = "application/x-git-upload-pack-request"  # how git asks for a repository's objects
_READ_ONLY = "an index can only be read from the sandbox"
_MAVENS_OWN = re.compile(
    r"(.*?)/org/(apache/(maven|apache)|junit|opentest4j|apiguardian)/[\w./-]+\.(jar|pom|zip|sha1)"
)
_SUMDB = re.compile(r"^/sumdb/[\w.-]+")
_ESCAPES = re.compile(r"(^|/)\.\.?(/|;|$)|\\|%|#")


@dataclass
class Occasion:
    """An action, or a step of preparing: one reason for which requests are made."""

    ecosystems: Sequence[Ecosystem] = ()  # whose default indexes may be meant
    what: str = ""  # names the packages in a question
    is_allowed: bool | None = None  # None if the user is to be asked
    is_launch: bool = False  # so that what the project declares needs no yes
    project_text: str = ""  # A host that is named in here may be asked about.
    watched: set[HostRule] | None = None  # For a probe, which may reach any public host.
    refusals: dict[str, str] = field(default_factory=dict)  # by the path that was asked for
    on_refusal: Callable[[str], None] = lambda _: None  # hears each reason once
    answers: dict[str, tuple[bool, str]] = field(default_factory=dict)  # and to what
    admitted: dict[HostRule, list[str] | str] = field(default_factory=dict)
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def refuse(self, url: str, reason: str) -> None:
        if len(self.refusals) < _MOST_REFUSALS:
            if reason not in self.refusals.values():
                self.on_refusal(reason)
            self.refusals[addresses.path_of(url)] = reason


class IndexAccess:
    def __init__(
        self,
        settings: IndexSettings,
        own: cache.WorkspaceCache,
        base: SandboxBase,
        permission: InstallPermission,
        decisions: Decisions,
        probe: Callable[[Ecosystem, Occasion], Awaitable[None]],
    ) -> None:
        """`probe` runs an ecosystem's probe in a sandbox that has nothing of the workspace."""
        self.authority = Authority()
        self.allowed_paths: set[str] = set()  # by a yes in this session
        self._settings = settings
        self._gateway, self._has_network = base.gateway, base.backend.has_network
        self._allowed_hosts: set[HostRule] = set()  # if only once
        self._permission = permission
        self._decisions = decisions
        self._probe = probe
        # What an image of the user's own takes for a default index holds for that image alone.
        image = (base.backend.fingerprint or base.backend.image) if base.recipe.is_custom else ""
        key = cache.digest(settings.spec.files, settings.spec.variables, settings.unreadable, image)
        self._hosts_file = cache.folder_of("hosts") / key
        self._default_hosts: dict[str, list[str]] = cache.read_record(self._hosts_file)
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._fetched_file = own.root / "fetched"
        self._fetched: set[str] = set()
        self._downloads: asyncio.Future[Downloads] | None = None

    async def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        await asyncio.gather(*self._probes.values(), return_exceptions=True)
        if self._downloads and self._downloads.done() and not self._downloads.exception():
            await self._downloads.result().close()

    def warm_up(self) -> asyncio.Future[Downloads]:
        def load() -> Downloads:
            from codeact_cli.features.projects.indexes.downloads import Downloads

            with contextlib.suppress(FileNotFoundError):
                self._fetched.update(self._fetched_file.read_text(errors="replace").split())
            return Downloads(self._settings.bundles)

        self._downloads = self._downloads or in_thread(load)
        return self._downloads

    async def intercept(
        self, occasion: Callable[[], Occasion], first: ProxyRequest, channel: Channel
    ) -> bool:
        """Serve a connection from the session's sandbox, if it is to an index."""
        host = self._meant(first)
        has_login = any(index.authorization for index in self._indexes_at(host))
        if policy.is_listed(self._gateway.rules, host.pattern, first.port) and not has_login:
            return False
        if not self._indexes_at(host) and occasion().ecosystems:
            async with clocks_paused(channel):
                await self._learn(host, occasion())
        return bool(self._indexes_at(host)) and await self.serve(occasion, first, channel)

    async def serve(
        self, occasion: Callable[[], Occasion], first: ProxyRequest, channel: Channel
    ) -> bool:
        """Serve a connection, wherever it is meant to go."""
        downloads = await asyncio.shield(self.warm_up())
        from codeact_cli.features.projects.indexes import http_server

        @contextlib.asynccontextmanager
        async def handle(request: Request) -> AsyncIterator[Response]:
            host, now = self._meant(first), occasion()
            usual_port = ":443" if request.scheme == "https" else ":80"
            url = f"{request.scheme}://{host}".removesuffix(usual_port) + request.target
            async with contextlib.AsyncExitStack() as cleanup:
                if url not in self._fetched:  # Neither a question nor a first download costs time.
                    await cleanup.enter_async_context(clocks_paused(channel))
                if isinstance(route := await self._judge(request, url, host, now), str):
                    now.refuse(url, route)
                    yield http_server.failure(_REFUSED, route)
                    return
                response = await cleanup.enter_async_context(downloads.fetch(url, request, route))
                self._note(url, host, response, now)
                yield response

        await http_server.serve(first, channel, self.authority, handle)
        return True

    async def _judge(
        self, request: Request, url: str, host: HostRule, occasion: Occasion
    ) -> Route | str:
        """Return how to fetch it, or else why not."""
        is_plain = request.target.startswith("/") and len(request.target) <= _LONGEST_TARGET
        if not is_plain or _ESCAPES.search(path := addresses.path_of(url)):
            return "that is no address of a package"
        is_git_fetch = (
            request.method == "POST" and request.headers.get("content-type") == _GIT_FETCH
        )
        if not (is_git_fetch or (request.method in ("GET", "HEAD") and not request.body)):
            return _READ_ONLY
        if isinstance(route := await self._route(host, request.scheme, path, occasion), str):
            return route
        inner = route.source.inner(path)
        # Of an index itself, only one of cargo's can be a repository.
        is_repository = route.addresses is not None or (
            route.source in self._settings.indexes and inner.removeprefix("/index").count("/") == 1
        )
        if is_git_fetch and not (is_repository and path.endswith("/git-upload-pack")):
            return _READ_ONLY
        if url in self._fetched or self._is_mavens_own(url):
            return route
        return await self._refusal_of(path, inner, host, occasion) or route

    async def _refusal_of(self, path: str, inner: str, host: HostRule, occasion: Occasion) -> str:
        withheld = named_in(path, self._decisions.withheld)
        # Go's proxy asks the host that a module's path names, and so could tell it a secret.
        is_unlisted = (
            addresses.is_for_go(path) and _SUMDB.sub("", inner) not in self._settings.go_paths
        )
        is_declared = occasion.is_launch or addresses.is_for_go(path)
        if is_declared and not (withheld or is_unlisted):
            return ""
        if is_unlisted:
            kind, what = "go", f"the Go module {one_line(inner[1:].partition('/@')[0], 300)}"
        else:
            unnamed = f"{one_line(host.pattern + path, 150)} and what it needs"
            kind, what = "other", occasion.what or listed(withheld) or unnamed
        async with occasion.asking:
            if kind not in occasion.answers:
                is_allowed = occasion.is_allowed
                if is_allowed is None:
                    is_allowed = await self._permission.obtain(what)
                occasion.answers[kind] = is_allowed, what
        is_allowed, what = occasion.answers[kind]
        if not is_allowed:
            return f"installing {listed(withheld) or what} was not allowed. {REMEDY}"
        self.allowed_paths.add(path)
        self._decisions.release([path] if withheld else [])
        return ""

    def _is_mavens_own(self, url: str) -> bool:
        """Maven fetches a runner only once it has found tests, and mvnw fetches Maven."""
        if not (own := _MAVENS_OWN.fullmatch(url)) or addresses.is_for_go(url):
            return False
        return any(each.startswith(f"{own[1]}/org/apache/maven/") for each in self._fetched)

    async def _route(
        self, host: HostRule, scheme: str, path: str, occasion: Occasion
    ) -> Route | str:
        from codeact_cli.features.projects.indexes.downloads import Route

        bare = Index(f"{scheme}://{host}")
        if occasion.watched is not None and not policy.is_plainly_private(host.pattern):
            occasion.watched.add(host)
            if not self._indexes_at(host):
                return Route(bare)
        if not self._indexes_at(host):
            await self._learn(host, occasion)
        checked = None
        if not any(index.host == host for index in self._trusted()):
            name = host.pattern if host.port in (80, 443) else str(host)
            if name not in occasion.project_text and not self._indexes_at(host):
                return f"{host} is not an index, and the project's files do not name it"
            if isinstance(verdict := await self._admit(host, occasion), str):
                return verdict
            checked = verdict
        # A login opens only its index, and the files of packages, and never all of its host.
        indexes = [each for each in self._indexes_at(host) if each.folder.startswith(f"{scheme}:")]
        indexes.sort(
            key=lambda each: (each.holds(path), bool(each.authorization), len(each.folder))
        )
        index = indexes[-1] if indexes else bare
        if not (index.holds(path) or addresses.is_package_file(path)):
            index = index._replace(authorization="")
        return Route(index, checked)

    async def _admit(self, host: HostRule, occasion: Occasion) -> list[str] | str:
        """A host that only the project names needs the user's yes, as any other host does."""
        name, port = host.pattern, host.port or 0
        async with occasion.asking:
            if host not in occasion.admitted:
                if self._has_network:
                    verdict: list[str] | str = await resolve(name, port)
                elif policy.is_listed(self._gateway.rules, name, port):
                    verdict = await self._gateway.admit(name, port)
                else:
                    await self._permission.is_waited_for.wait()
                    if not isinstance(verdict := await self._gateway.admit(name, port), str):
                        self._allowed_hosts.add(host)
                occasion.admitted[host] = verdict
        return occasion.admitted[host]

    def _note(self, url: str, host: HostRule, response: Response, occasion: Occasion) -> None:
        """What a workspace has been allowed once, it may fetch again."""
        if location := response.headers.get("location"):
            occasion.project_text += f" {location}"
        if response.status in (401, 424):
            occasion.refuse(url, response.reason)
        if url not in self._fetched and occasion.watched is None:
            self._fetched.add(url)
            with contextlib.suppress(OSError), self._fetched_file.open("a") as file:
                print(url, file=file)

    # Which hosts are indexes

    def _meant(self, request: ProxyRequest) -> HostRule:
        if request.host == addresses.LOOPBACK_ALIAS:
            for host in filter(None, (index.host for index in self._settings.indexes)):
                if host.port == request.port and policy.is_plainly_private(host.pattern):
                    return host
        return HostRule(request.host, request.port)

    def _trusted(self) -> list[Index]:
        hosts = (host for hosts in self._default_hosts.values() for host in hosts)
        return [*self._settings.indexes, *(Index(f"https://{host}") for host in hosts)]

    def _indexes_at(self, host: HostRule) -> list[Index]:
        """The model can edit the project, so its index gets a login only if allowed by name."""
        is_named = bool(
            {host, HostRule(host.pattern)} & (self._gateway.rules | self._allowed_hosts)
        )
        known = [*self._trusted(), *(self._settings.of_project if is_named else ())]
        return [index for index in known if index.host == host]

    async def _learn(self, host: HostRule, occasion: Occasion) -> None:
        """Find out where the tools in use fetch from by default, unless that is known."""
        if policy.is_plainly_private(host.pattern):
            return
        # With settings that cannot be read, the default index might stand in for a private one.
        for row in (x for x in occasion.ecosystems if x.language not in self._settings.unreadable):
            if row.probe and row.name not in self._default_hosts and not self._indexes_at(host):
                if row.name not in self._probes:
                    self._probes[row.name] = asyncio.create_task(self._watch(row))
                await asyncio.shield(self._probes[row.name])

    async def _watch(self, row: Ecosystem) -> None:
        occasion = Occasion(is_allowed=True, watched=set())
        await self._probe(row, occasion)
        if occasion.watched:
            learnt = {row.name: sorted(map(str, occasion.watched))}
            self._default_hosts |= learnt
            if not occasion.refusals:  # A probe that was cut short may have missed a host.
                cache.write_record(self._hosts_file, cache.read_record(self._hosts_file) | learnt)
        else:
            del self._probes[row.name]  # Its tool may be installed later.
