"""What may be fetched beyond what a project declares at the launch, and who decides."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence

from codeact_cli.config.sections import EnvironmentConfig
from codeact_cli.core.questions import NO, YES, Choice, Question, User
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects.indexes import IndexSettings, host_of, without_login
from codeact_cli.features.projects.language import Language
from codeact_cli.features.projects.steps import PreparationError
from codeact_cli.features.projects.withheld import Withheld, name_in
from codeact_cli.sandbox.base import SandboxBase

_CHOICES = (YES, Choice("all", "Allow all in this session", is_lasting=True), NO)


def _refusal(packages: Sequence[str]) -> str:
    remedy = "The user can allow installs with --installs allow"
    return f"installing {listed(packages)} was not allowed. {remedy}"


class InstallPermissions:
    def __init__(
        self, config: EnvironmentConfig, base: SandboxBase, settings: IndexSettings, user: User
    ) -> None:
        self._installs = config.installs
        self._base = base
        self._settings = settings
        self._user = user
        self._allows_all = False  # The user may say so for the rest of the session.
        self._granted: set[str] = set()
        # This is set once an action waits, so that no question lands on a half-typed task.
        self.may_ask = asyncio.Event()

    @contextlib.contextmanager
    def granting(self, requirements: Iterable[str]) -> Iterator[None]:
        """The user has asked for these, so they are fetched whatever --installs says."""
        self._granted = set(requirements)
        try:
            yield
        finally:
            self._granted = set()

    async def to_install(self, packages: Collection[str]) -> None:
        """Raise PreparationError unless the packages are allowed."""
        if not await self._allow(names := sorted(set(packages) - self._granted)):
            raise PreparationError(_refusal(names))

    def withheld(self, language: str) -> Withheld:
        return Withheld(self._base.folder.root, language)

    async def reconsider(self, language: Language) -> None:
        """At a launch, ask about the packages that an earlier session was not allowed."""
        withheld = self.withheld(language.name)
        names = await in_thread(withheld.names)
        if lines := sorted({line for line in language.declared() if name_in(line) in names}):
            if self._installs == "ask":
                await self.may_ask.wait()
            if await self._allow(list(map(without_login, lines))):
                await in_thread(withheld.release, lines)

    async def to_fetch(
        self, language: Language, lines: Collection[str], known: list[str], in_mid_session: bool
    ) -> list[str]:
        """Return the declared packages that may be fetched, and add them to those `known`.

        The model can edit the declarations, so what is new in them in mid-session is an install.
        """
        withheld, new = self.withheld(language.name), sorted(set(lines) - set(known))
        names = await in_thread(withheld.names)
        if not in_mid_session and not self._is_free:
            refused = [line for line in new if name_in(line) in names]
        elif await self._allow(new):
            refused = []
            await in_thread(withheld.release, new)
        else:
            refused = new
            await in_thread(withheld.add, new)
        if refused:
            language.problems.append(_refusal(refused))
        earlier = {name_in(line): line for line in known}
        chosen = [earlier.get(name_in(line), "") if line in refused else line for line in lines]
        permitted = list(dict.fromkeys(filter(None, chosen)))
        known[:] = [*(line for line in known if line not in permitted), *permitted]
        return permitted

    def note_additions(self, before: Language | None, now: Language) -> None:
        """Withhold what a session declared too late to be asked about. This does blocking I/O."""
        if not self._is_free:
            added = set(now.declared()).difference(before.declared() if before else ())
            self.withheld(now.name).add(added)

    @property
    def _is_free(self) -> bool:
        is_moot = self._base.backend.has_network  # pip could then fetch them by itself.
        return self._installs == "allow" or (self._installs == "ask" and is_moot)

    async def _allow(self, packages: Sequence[str]) -> bool:
        if not packages or self._is_free or self._allows_all:
            return True
        if self._installs != "ask":
            return False
        names = listed(packages, len(packages))
        question = Question("install", f"Install {names}?", _CHOICES, names, topic="fetch")
        decision = await self._user.ask(question)
        self._allows_all = decision.choice == "all"
        return decision.choice != "no"

    async def to_reach(self, addresses: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return those that are allowed, and words on the rest. Each is a host like any other."""
        allowed, problems = [], []
        for address in dict.fromkeys(addresses):
            if refusal := await self._refusal_of(address):
                problems.append(f"{one_line(without_login(address), 150)} was left out: {refusal}")
            else:
                allowed.append(address)
        return allowed, problems

    async def _refusal_of(self, address: str) -> str:
        if not (rule := host_of(address)) or not rule.port:
            return "only http and https addresses can be fetched"
        own = {without_login(each).rstrip("/") for each in self._settings.addresses}
        if address.rstrip("/") in own or self._base.backend.has_network:
            return ""
        gateway = self._base.gateway
        if rule not in gateway.rules:
            await self.may_ask.wait()
        verdict = await gateway.admit(rule.pattern, rule.port)
        return verdict if isinstance(verdict, str) else ""
