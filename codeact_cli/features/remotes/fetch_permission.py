"""Whether the host may fetch from a remote for the model. It is asked about as a host is."""

from collections.abc import Iterable

from codeact_cli.config.hosts import HostRule
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Contacted
from codeact_cli.core.questions import ALWAYS, NO, Choice, Question
from codeact_cli.core.threads import in_thread
from codeact_cli.network import policy
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grant, Grantable, Remembered

_CHOICES = (
    Choice("once", "Allow once, until the turn ends"),
    Choice("session", "Allow for this session", is_lasting=True),
    ALWAYS,
    NO,
)


class FetchPermission(Grantable):
    """A yes lets only the user's git reach the host. The sandbox itself gains no network."""

    name = "fetch"
    argument = "HOST"

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._granted: set[str] = set()
        self.in_this_turn: dict[HostRule, bool] = {}

    async def obtain(self, host: HostRule, what: str) -> bool:
        rules = {
            *self._feature.session.sandbox.base.gateway.rules,
            *map(HostRule.parse, self._granted),
        }
        is_open = self._feature.config.sandbox.network == "full"
        if is_open or policy.is_listed(rules, host.pattern, host.port or 0):
            self.in_this_turn[host] = True
        elif host not in self.in_this_turn:
            self.in_this_turn[host] = await self._ask(host, what)
        self._feature.emit(Contacted(host.pattern, host.port or 0, self.in_this_turn[host]))
        return self.in_this_turn[host]

    def subject_of(self, text: str) -> str:
        try:
            return str(HostRule.parse(text))
        except ValueError:
            raise UsageError("Name the remote's host, as in: fetch github.com") from None

    def describe(self, subject: str) -> str:
        return f"the model fetch from your remotes at {subject}"

    def granted(self) -> Iterable[str]:
        return self._granted

    async def grant(self, subject: str) -> None:
        self._granted.add(subject)

    async def withdraw(self, subject: str) -> None:
        self._granted.discard(subject)
        self.in_this_turn.clear()

    async def _ask(self, host: HostRule, what: str) -> bool:
        text = f"Let your git reach {host.pattern} for {what}?"
        question = Question("host", text, _CHOICES, host.pattern, topic="fetch")
        choice = (await self._feature.user.ask(question)).choice
        if choice in ("session", "always"):
            self._granted.add(str(host))
        if choice == "always":
            remembered = Remembered(self._feature.config.workspace.project)
            await in_thread(remembered.add, Grant(self.name, str(host)))
        return choice != "no"
