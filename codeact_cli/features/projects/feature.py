"""Gives the sandbox the project's toolchains and packages, and lets the model install more."""

import contextlib
import functools
import re
import shlex
from collections.abc import Iterable, Iterator

from codeact_cli.core.bus import MAIN_AGENT, of_agent
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.core.events import Event, Finished, Notice, Told
from codeact_cli.core.records import Action, Outcome
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache, extra_packages, needs
from codeact_cli.features.projects.attendant import Attendant
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS, PRE_COMMIT
from codeact_cli.features.projects.indexes.access import Occasion
from codeact_cli.features.projects.permission import Decisions, InstallPermission
from codeact_cli.features.projects.preparation import Preparation
from codeact_cli.features.projects.project_files import Part, ProjectFiles, parts_of, value_at
from codeact_cli.features.projects.workshop import Workshop
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.connection import Call, CallError, field
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.sandbox.recipe import system_layer
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import HostFunction, SandboxSpec
from codeact_cli.session.command import Command
from codeact_cli.session.feature import Feature, Suite


class Projects(Feature):
    # There is neither with --sandbox host, or if the cache cannot be written.
    _workshop: Workshop | None = None
    _attendant: Attendant | None = None
    _preparation: Preparation

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        if spec.options.sandbox not in ("auto", "docker"):
            return spec
        installs = Decisions(spec.workspace.project).system_packages
        return spec | SandboxSpec(layers=tuple(system_layer(x, is_optional=True) for x in installs))

    def equip_for(self, base: SandboxBase, spec: SandboxSpec) -> SandboxSpec:
        prepares = self.config.environment.prepare == "auto"
        files, rows = ProjectFiles(base.folder), ECOSYSTEMS if prepares else ()
        parts = list(parts_of(files, rows))
        self._hooks = next(parts_of(files, [PRE_COMMIT] if prepares else []), None)
        for part in filter(None, [*parts, self._hooks]):
            part.text_of(part.declarations)  # This reads them before the model can edit them.
        more, obstacle = SandboxSpec(), "there is no sandbox"
        try:
            if base.backend.confines:
                workshop = self._workshop = self._open_workshop(base, spec, parts)
                self._preparation = Preparation(workshop, parts, rows, self.emit)
                more = workshop.equipment | self._extras(workshop)
        except OSError as error:
            obstacle = f"{error.filename} cannot be written"
        if parts and not self._workshop:
            self.emit(Notice(f"Nothing is prepared, as {obstacle}.", "warning"))
        of_setup = (f"{WORKSPACE}/.venv/bin",) if spec.options.setup else ()
        return spec | more | SandboxSpec(path=of_setup)

    async def start(self) -> None:
        if not (workshop := self._workshop):
            return
        workshop.session = self.session.sandbox
        self._attendant = Attendant(workshop, self._preparation, self._hooks, self.user, self.emit)
        self.cleanup.push_async_callback(self._attendant.close)
        self.cleanup.callback(self.session.subscribe(of_agent(MAIN_AGENT, self._follow)))
        if self.context.is_resumed:  # Its variables may need packages that are yet to come back.
            await self._attendant.wait_for_launch()

    async def on_sandbox(self, sandbox: Sandbox) -> None:
        is_new_guest = sandbox is self.session.sandbox and sandbox.guests > 1
        if self._attendant and is_new_guest and not sandbox.backend.can_mount:
            await self._attendant.launch_again()

    def system_prompt(self) -> Iterator[str]:
        """This holds at once, since an action waits for its packages."""
        agent, installs = self.config.agent, self.config.environment.installs
        if not (self._workshop and agent.languages):
            return
        for part in self._preparation.parts.values():
            row = part.ecosystem
            tests = f"Tests usually run by `{row.test}`." if row.test else ""
            said = (f"Prepared: {part.title}, from {listed(part.sources, 4)}.", tests, row.advice)
            yield " ".join(filter(None, said))
        if self._preparation.wants_other_python():
            yield "If the project's own version of Python can be had, it replaces that one."
        if not (self.config.sandbox.image or agent.no_python or agent.imports == "strict"):
            names = [each.split()[0] for each in extra_packages.DATA_PACKAGES.values() if each]
            yield f"You can import these too: {', '.join(names)}."
        if installs != "never" and agent.imports != "strict":
            asks = ", if the user agrees" if installs == "ask" else ""
            yield f"pip, apt-get and the project's own tools can add packages{asks}."

    def commands(self) -> list[Command]:
        summary = "Install Python packages, or run a command such as `pnpm add NAME`."
        return [Command("install", "PACKAGE...", summary, self._install, widens=True)]

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        if self._attendant:
            await self._attendant.before_run(action, sandbox)

    async def after_action(self, outcome: Outcome) -> None:
        if self._attendant:
            await self._attendant.after_action(outcome)

    def suites(self) -> Iterator[Suite]:
        for part in parts_of(ProjectFiles(self.session.sandbox.files), ECOSYSTEMS):
            command, script = part.ecosystem.test, ""
            if part.ecosystem.language == "Node":
                command, script = _tests_of_node(part)
            if command:
                sources = self._preparation.installed_from(part) if self._workshop else []
                yield Suite(command, part.root, sources, script)

    async def equip_bench(self, spec: SandboxSpec) -> SandboxSpec:
        """No edit to an installed package may sway the tests."""
        if not (self._attendant and self._workshop):
            return spec
        commands = "; ".join(suite.command for suite in await in_thread(list, self.suites()))
        await self._attendant.before_run(Action("bash", commands or "make"), self.session.sandbox)
        await self.after_undo()
        name = "fetch_data_packages"
        fetch = {name: self._workshop.session.spec.functions[name]}
        return self._workshop.for_verifying(spec) | SandboxSpec(functions=fetch)

    async def after_undo(self) -> None:
        if self._attendant and await self._attendant.drop_edits():
            recovered = await self.session.interpreter.restart()
            text = f"Python was restarted, as it may have loaded an edited package. {recovered}"
            self.emit(Notice(text))
            self.emit(Told(text))

    @classmethod
    def prune(cls) -> Iterable[str]:
        return cache.prune()

    def _open_workshop(self, base: SandboxBase, spec: SandboxSpec, parts: list[Part]) -> Workshop:
        installs = self.config.environment.installs
        if installs == "ask" and base.backend.has_network:
            installs = "allow"  # The model could fetch any public package by itself.
        workshop = Workshop(spec, base, parts, InstallPermission(installs, self.user), self.emit)
        self.cleanup.push_async_callback(workshop.close)
        return workshop

    def _extras(self, workshop: Workshop) -> SandboxSpec:
        """Return the functions for which scripts/apt_get.py and scripts/startup.py call."""

        async def install_system(call: Call) -> str:
            is_granted = bool(self._attendant and self._attendant.is_granted)
            with self._refusing():
                names = list(map(str, field(call.arguments, "packages", list)))
                return await extra_packages.install_system_packages(workshop, names, is_granted)

        async def forget_system(call: Call) -> str:
            names = list(map(str, field(call.arguments, "packages", list)))
            return extra_packages.forget_system_packages(workshop, names)

        async def fetch_data_packages(_: Call) -> None:
            assert self._attendant
            with self._refusing():
                await self._attendant.fetch_data()

        functions: list[HostFunction] = [install_system, forget_system, fetch_data_packages]
        spec = SandboxSpec(functions={function.__name__: function for function in functions})
        spec |= SandboxSpec(get_package=functools.partial(extra_packages.get_package, workshop))
        return spec if self.config.sandbox.image else spec | extra_packages.data_variables(workshop)

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (CodeactError, OSError) as failure:
            self.emit(Notice(str(failure).replace("The user can allow", "Allow"), "warning"))
            raise CallError(str(failure)) from None

    def _follow(self, event: Event) -> None:
        if self._workshop and isinstance(event, Finished):
            self._workshop.occasion = Occasion()  # No yes outlasts its turn.

    async def _install(self, argument: str) -> None:
        """By naming the packages, the user has allowed them."""
        if not (attendant := self._attendant):
            raise UsageError("/install needs a sandbox, and a cache that can be written.")
        first, _, rest = argument.partition(" ")
        if not (rest and (first in ("sudo", "apt", "apt-get") or needs.is_package_manager(first))):
            packages = (word.strip("'\"") for word in argument.split())
            argument = shlex.join(["pip", "install", "-q", *packages])
        attendant.is_granted = True
        try:
            await self.session.execute(Action("bash", argument))
        finally:
            attendant.is_granted = False


def _tests_of_node(part: Part) -> tuple[str, str]:
    """Return the command and its script. What the tests may load from a build is built first."""
    manifest, row = part.files.table(f"{part.root}/package.json"), part.ecosystem
    names = ("test", "pretest", "build")
    test, pretest, build = (str(value_at(manifest, f"scripts.{name}") or "") for name in names)
    if not test or "no test specified" in test:
        return "", ""
    ignored = re.findall(r"(?m)^/?(dist|build|lib|out)/?\s*$", part.text_of([".gitignore"]))
    has_output = any(part.files.matching(f"{part.root}/{name}") for name in ignored)
    if build and has_output and not (pretest or "build" in test):
        return f"{row.name} run build && {row.test}", test
    return row.test, test
