"""Finds the project's services, asks whether to start them, and has actions wait for them."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from codeact_cli.actions.looking import only_looks
from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.core.events import Notice, Told
from codeact_cli.core.questions import ALWAYS, NO, YES, Question
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grant, Grantable, Remembered
from codeact_cli.workspace.folder import Folder

if TYPE_CHECKING:  # These are slow to import, and most workspaces have no services.
    from codeact_cli.features.services.definition import Definition, Service
    from codeact_cli.features.services.stack import Stack

_PLACES = (
    *("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"),
    *(f"*compose[.-]{kind}.y*ml" for kind in ("test", "dev", "development", "local")),
    ".devcontainer/*compose.y*ml",
    *(".github/workflows/*test*.y*ml", ".github/workflows/*.y*ml"),
)
_TERMS = "They have no network and none of your data, and end with the session."
_REMEDY = "--services allow starts them, and --services never ignores them."
_SETTINGS_NAMED = 8


class Services(Feature, Grantable):
    """A subject is a digest of the definition, so a yes never covers what the model edits later."""

    name = "services"
    _stack: Stack | None = None
    _found: Definition | None = None  # as it was last read
    _why_not = ""  # for the model
    _has_begun = False  # until then, the system prompt will tell of the services

    def grantables(self) -> list[Grantable]:
        return [self]

    async def start(self) -> None:
        self.cleanup.push_async_callback(self._stop)
        policy = self.config.environment.services
        try:
            if self._stack or policy == "never" or not await in_thread(self._find):
                return
            subject = self._subject()
        except UsageError as error:
            self._why_not = str(error)
            self.emit(Notice(self._why_not, "warning"))
            return
        if policy == "allow" or await self._ask(subject):
            await self.grant(subject)
        else:
            names = self.describe(subject).removesuffix(" start")
            self._why_not = f"The user has not started {names}. `--services allow` would."
            self.emit(Notice(f"Without a yes, {names} are not started. {_REMEDY}"))

    def system_prompt(self) -> Iterator[str]:
        if self._stack:
            yield _introduction(self._stack.definition)
        elif self._why_not:
            yield self._why_not

    async def on_conversation(self, how: str) -> None:
        self._has_begun = True
        if how == "resume" and self._stack:
            self.emit(Told("The services were started anew, without their earlier data."))

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        if self._stack and not (action.language == "bash" and only_looks(action.code)):
            await self._stack.ready()

    async def on_bench(self, sandbox: Sandbox, cleanup: contextlib.AsyncExitStack) -> None:
        if self._stack:
            from codeact_cli.features.services.stack import Stack

            stack = Stack(self._stack.definition, sandbox, lambda _: None)
            cleanup.push_async_callback(stack.close)
            await stack.ready()
            if stack.has_failed:
                raise SandboxError("a service that the tests may need did not start")

    def subject_of(self, text: str) -> str:
        if self.config.environment.services == "never":
            raise UsageError("No service is started with --services never.")
        if not self._find():
            raise UsageError("No compose file or workflow here has a service with an image.")
        return self._subject()

    def describe(self, subject: str) -> str:
        for definition in (self._found, self._stack.definition if self._stack else None):
            if definition and _digest(definition) == subject:
                names = listed([service.name for service in definition.services], 12)
                return f"the services of {definition.path} ({names}) start"
        return "the services start, if they are as they were"

    def details(self, subject: str) -> str:
        if not self._found or _digest(self._found) != subject:
            return ""
        return "\n".join([*map(_line_for_user, self._found.services), _TERMS])

    def granted(self) -> Iterable[str]:
        return [_digest(self._stack.definition)] if self._stack else []

    def is_missing(self, subject: str) -> bool:
        """Once one has failed, they can all be started anew."""
        return super().is_missing(subject) or bool(self._stack and self._stack.has_failed)

    async def grant(self, subject: str) -> None:
        from codeact_cli.features.services.stack import Stack

        if not (found := self._found) or _digest(found) != subject:
            raise UsageError("The services have changed since the question, so none was started.")
        await self._stop()
        self._stack = stack = Stack(found, self.session.sandbox, self.emit)
        self.emit(Notice(f"Starting {self.describe(subject).removesuffix(' start')}."))
        if left_out := listed(found.left_out, 30):
            self.emit(Notice(f"Of {found.path}, these are left out: {left_out}."))
        if self._has_begun:
            self.emit(Told(_introduction(found)))
            await stack.ready()
            await self.session.sandbox.refresh()

    async def withdraw(self, subject: str) -> None:
        await self._stop()
        await self.session.sandbox.refresh()

    def _find(self) -> Definition | None:
        """This does blocking I/O."""
        folder = self.session.sandbox.files if self._has_begun else self.session.sandbox.folder
        for path in _files_with_services(folder):
            from codeact_cli.features.services.definition import read_definition

            if (found := read_definition(folder, path)).services:
                self._found = found
                return found
        return None

    def _subject(self) -> str:
        assert self._found
        backend, start = self.session.sandbox.backend, f"The services of {self._found.path} cannot"
        if not backend.can_run_services:
            raise UsageError(
                f"{start} run on the {backend.name} back end. Use Docker or bubblewrap."
            )
        if backend.has_network:
            why = "as their ports would be this machine's. Use --allow-host in its place"
            raise UsageError(f"{start} run with --network full, {why}.")
        return _digest(self._found)

    async def _ask(self, subject: str) -> bool:
        text, details = f"Let {self.describe(subject)}?", self.details(subject)
        decision = await self.user.ask(
            Question("services", text, (YES, ALWAYS, NO), details=details)
        )
        if decision.choice == ALWAYS.name:
            remembered = Remembered(self.config.workspace.project)
            await in_thread(remembered.add, Grant(self.name, subject))
        return decision.choice != NO.name

    async def _stop(self) -> None:
        stack, self._stack = self._stack, None
        if stack:
            if names := listed(stack.running, 12):
                self.emit(Notice(f"These services end, with their data: {names}."))
            await stack.close()


def _files_with_services(folder: Folder) -> Iterator[str]:
    found = (path for pattern in _PLACES for path in sorted(folder.root.glob(pattern)))
    for path in dict.fromkeys(str(each.relative_to(folder.root)) for each in found):
        text = b""
        with contextlib.suppress(OSError), folder.open(path) as file:
            text = file.read(1024**2)
        if b"services" in text.replace(b"\0", b""):  # UTF-16 has those.
            yield path


def _digest(definition: Definition) -> str:
    return hashlib.sha256(repr(definition.services).encode(errors="replace")).hexdigest()[:16]


def _addresses(service: Service) -> list[str]:
    from codeact_cli.features.services.stack import ports_of, published_by

    named = [f"{service.name}:{port}" for port in ports_of(service)] or [service.name]
    return [*named, *(f"localhost:{port}" for port in published_by(service))]


def _line_for_user(service: Service) -> str:
    command = shlex.join([*service.entrypoint, *service.command])
    runs = f", running {one_line(command, 300)}" if command else ""
    files = f", given {listed(list(service.files))}" if service.files else ""
    return f"{service.name}: {service.image}, at {listed(_addresses(service))}{runs}{files}"


def _introduction(definition: Definition) -> str:
    lines = [f"The services of {definition.path} run already, so you need no docker:"]
    for service in definition.services:
        settings = listed([f"{k}={v}" for k, v in service.environment.items()], _SETTINGS_NAMED)
        lines.append(f"- {_line_for_user(service)}" + (f", with {settings}" if settings else ""))
    return "\n".join(lines)
