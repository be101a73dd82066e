"""The host's end of the sandbox's proxy."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from codeact_cli.config.hosts import HostRule, canonical
from codeact_cli.config.sources import read_user_file
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Contacted, Notice, Sink
from codeact_cli.core.questions import ALWAYS, NO, Choice, Question, User
from codeact_cli.core.text import one_line
from codeact_cli.network import policy
from codeact_cli.network.dialling import dial, resolve
from codeact_cli.wire.link import Channel
from codeact_cli.wire.messages import Done, PauseClocks, Refusal
from codeact_cli.wire.tunnel import ESTABLISHED, ProxyRequest, join, splice

# This may serve a connection in the gateway's place, and returns whether it did.
Interceptor = Callable[[ProxyRequest, Channel], Awaitable[bool]]
# This opens a connection to a server in another sandbox, or raises OSError.
Route = Callable[[], Awaitable[Channel]]
_NOTICES = 50
_CHOICES = (
    Choice("once", "Allow once"),
    Choice("session", "Allow for this session", is_lasting=True),
    ALWAYS,
    NO,
)


class Gateway:
    def __init__(
        self,
        rules: Iterable[HostRule],
        emit: Sink,
        user: User | None = None,
    ) -> None:
        self._file = home.config_file().with_name("allowed-hosts")
        self.remembered = self._read_remembered()
        self.rules = {*rules, *self.remembered}
        self.routes: dict[HostRule, Route] = {}  # These come before the host's own network.
        self._user = user or User()
        self._emit = emit
        self._refused: set[HostRule] = set()
        self._open: dict[Channel, tuple[str, int]] = {}  # with the host and the port of each
        self._announced: set[str] = set()
        self._asking = asyncio.Lock()

    @property
    def doors(self) -> tuple[tuple[str, int], ...]:
        """The hosts and ports at which plain TCP is to work."""
        exact = (rule for rule in {*self.routes, *self.rules} if "*" not in rule.pattern)
        return tuple(sorted((rule.pattern, rule.port) for rule in exact if rule.port))

    def allow(self, rule: HostRule) -> None:
        self.rules.add(rule)
        self._refused.discard(rule)

    def withdraw(self, rule: HostRule) -> None:
        self.rules.discard(rule)
        for channel, (host, port) in list(self._open.items()):
            if rule.covers(host, port) and not policy.is_listed(self.rules, host, port):
                channel.close()
        if rule in (kept := self._read_remembered()):
            self.remembered = [each for each in kept if each != rule]
            self._write_remembered("w", self.remembered)

    async def serve(self, head: str, channel: Channel, intercept: Interceptor | None) -> None:
        try:
            request = ProxyRequest.parse(head)
            request = request._replace(host=canonical(request.host))
            request.head()
        except ValueError:
            await _refuse(channel, 400, "codeact's proxy cannot read that request")
            return
        if route := self.routes.get(HostRule(request.host, request.port)):
            await follow_route(route, request, channel)
        elif not (intercept and await intercept(request, channel)):
            self._open[channel] = request.host, request.port
            try:
                await self._connect(request, channel)
            finally:
                del self._open[channel]

    async def _connect(self, request: ProxyRequest, channel: Channel) -> None:
        addresses = await self.admit(request.host, request.port, channel)
        if isinstance(addresses, str):
            self._record(request, addresses)
            await _refuse(channel, 403, addresses)
            return
        self._record(request)
        try:
            reader, writer = await dial(request, addresses)
        except (OSError, ValueError) as error:
            cause = one_line(str(error), 200) or "it did not answer"
            await _refuse(channel, 502, f"{request.host} could not be reached: {cause}")
            return
        with contextlib.closing(writer):
            await channel.send(Done())
            await channel.write(ESTABLISHED if request.is_tunnel else b"")
            await splice(channel, reader, writer)

    async def admit(self, host: str, port: int, channel: Channel | None = None) -> list[str] | str:
        """Return the addresses to use, or why not. Even a look-up can carry data out."""
        exact = HostRule(host, port)
        needed = exact if policy.is_plainly_private(host) else HostRule(host)
        granted: set[HostRule] = set()
        if not policy.is_listed(self.rules, host, port):
            if not await self._obtain(needed, channel):
                return f"{exact} is not allowed. The user can allow it with --allow-host {needed}"
            granted.add(needed)
        addresses = await resolve(host, port)
        is_allowed = policy.may_connect(self.rules | granted, host, port, addresses)
        if is_allowed or await self._obtain(exact, channel):
            return addresses
        return f"{exact} is a private address. The user can allow it with --allow-host {exact}"

    async def _obtain(self, rule: HostRule, channel: Channel | None) -> bool:
        async with clocks_paused(channel), self._asking:
            permission = await self._permission_for(rule)
            if permission == "always":
                self.remembered.append(rule)
                self._write_remembered("a", [rule])
            if permission in ("always", "session"):
                self.rules.add(rule)
            elif permission == "no" and len(self._refused) < 10_000:
                self._refused.add(rule)
        return permission != "no"

    async def _permission_for(self, rule: HostRule) -> str:
        if rule in self.rules:
            return "session"
        if rule in self._refused:
            return "no"
        host = f"{rule}, a private address" if rule.port else str(rule)
        text = f"Let the sandbox reach {host}?"
        question = Question("host", text, _CHOICES, str(rule), topic="fetch")
        return (await self._user.ask(question)).choice

    def _record(self, request: ProxyRequest, refusal: str = "") -> None:
        self._emit(Contacted(request.host, request.port, not refusal, refusal))
        text = refusal.replace("The user can allow", "Allow") or f"Allowed {request.host}"
        if text not in self._announced and len(self._announced) < _NOTICES:
            self._announced.add(text)
            self._emit(Notice(f"{text}.", "warning" if refusal else "info"))

    def _read_remembered(self) -> list[HostRule]:
        lines = read_user_file(self._file).split() if self._file.exists() else []
        try:
            return list(map(HostRule.parse, lines))
        except ValueError:
            raise UsageError(f"Each line of {self._file} must be HOST or HOST:PORT.") from None

    def _write_remembered(self, mode: str, rules: Iterable[HostRule]) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open(mode, encoding="utf-8") as file:
                file.writelines(f"\n{rule}" for rule in rules)
        except OSError as error:
            self._emit(Notice(f"Cannot write {self._file}: {error.strerror}.", "warning"))


async def follow_route(route: Route, request: ProxyRequest, channel: Channel) -> None:
    try:
        other = await route()
    except OSError as error:
        await _refuse(channel, 502, f"{request.host} could not be reached: {error}")
        return
    with other:
        await channel.send(Done())
        await (channel.write(ESTABLISHED) if request.is_tunnel else other.write(request.head()))
        await join(channel, other)


@contextlib.asynccontextmanager
async def clocks_paused(channel: Channel | None) -> AsyncIterator[None]:
    """Meanwhile, no code in the sandbox at the channel's other end uses up its time."""
    with await channel.link.open(PauseClocks()) if channel else contextlib.nullcontext():
        yield


async def _refuse(channel: Channel, status: int, reason: str) -> None:
    """The reason is in the status line too, which is all that clients show of a failed CONNECT."""
    reason = reason.encode("ascii", "replace").decode()
    headers = f"Content-Length: {len(reason) + 1}\r\nConnection: close"
    await channel.send(Refusal(f"HTTP/1.1 {status} {reason}\r\n{headers}\r\n\r\n{reason}\n"))
