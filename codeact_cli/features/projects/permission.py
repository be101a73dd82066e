"""Whether packages may be installed, and what sessions have declared without the user's yes."""

import asyncio
import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from codeact_cli.core import home
from codeact_cli.core.questions import NO, YES, Choice, Question, User
from codeact_cli.features.projects import cache

REMEDY = "The user can allow installs with --installs allow"
# This is what follows a package's name in the paths of Go, cargo and Maven, npm, and the rest.
_AFTER_NAME = re.compile(r"/@(v/.*|latest)$|/\d[^/]*\.[^/]*/[^/]+$|/-/[^/]+$|-\d[^/]*\.\w+$|/$")
_CHOICES = (YES, Choice("all", "Allow all in this session", is_lasting=True), NO)


class InstallPermission:
    def __init__(self, policy: Literal["ask", "allow", "never"], user: User) -> None:
        self.is_free = policy == "allow"
        self._may_ask = policy == "ask"
        self._user = user
        self._one_at_a_time = asyncio.Lock()
        # This is set once an action waits, so that no question lands on a half-typed task.
        self.is_waited_for = asyncio.Event()

    async def obtain(self, what: str) -> bool:
        if self._may_ask and not self.is_free:
            await self.is_waited_for.wait()
        async with self._one_at_a_time:
            if self.is_free or not self._may_ask:
                return self.is_free
            question = Question("install", f"Install {what}?", _CHOICES, what, topic="fetch")
            decision = await self._user.ask(question)
            self.is_free = decision.choice == "all"
            return decision.choice != "no"


class Decisions:
    """What holds for a workspace from launch to launch. It is no cache, and so is kept apart."""

    def __init__(self, workspace: Path) -> None:
        self._path = home.data_folder() / "projects" / f"{cache.digest(workspace)}.json"

    @property
    def system_packages(self) -> list[list[str]]:
        """Those of each install, in order."""
        return list(cache.read_record(self._path).get("system", []))

    def keep_system_packages(self, installs: list[list[str]]) -> None:
        self._write(system=[each for each in installs if each])

    @property
    def withheld(self) -> set[str]:
        """The words that sessions added to the project's files, and so may be packages' names."""
        return set(cache.read_record(self._path).get("withheld", []))

    def withhold(self, words: set[str]) -> None:
        if not words <= self.withheld:
            self._write(withheld=sorted(self.withheld | words))

    def release(self, paths: Iterable[str]) -> None:
        """The user has allowed the requests for these paths."""
        withheld = self.withheld
        if allowed := {word for path in paths for word in named_in(path, withheld)}:
            self._write(withheld=sorted(withheld - allowed))

    def _write(self, **values: object) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the session still ends in order.
            home.private_folder(self._path.parent)
            cache.write_record(self._path, cache.read_record(self._path) | values)


def words_in(text: str) -> set[str]:
    """Return all that could be a package's name in any language, each in one spelling."""
    words = re.findall(r"@?\w[\w./-]*", text)
    return {_folded(word) for word in words if re.match(r"@?(?!v?\d+(\.|$))", word)}


def named_in(path: str, words: Iterable[str]) -> list[str]:
    """Return those of the words that name the package for which a request's path asks."""
    package = _folded(_AFTER_NAME.sub("", path.replace("!", ""), count=1))
    return [word for word in words if package.endswith(f"/{word}")]


def _folded(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
