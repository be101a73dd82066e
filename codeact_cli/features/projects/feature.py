"""Gives the sandbox the project's toolchains and packages, and installs more on request."""

import shlex
from collections.abc import Iterable

from codeact_cli.core.events import Notice, Told
from codeact_cli.core.records import Action
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.project_setup import ProjectSetup
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import Command
from codeact_cli.session.feature import Feature


class Projects(Feature):
    _setup: ProjectSetup

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        self._setup = ProjectSetup(self.config.environment, spec, self.user, self.emit)
        return spec | SandboxSpec(layers=self._setup.layers)

    def equip_for(self, base: SandboxBase, spec: SandboxSpec) -> SandboxSpec:
        self.cleanup.push_async_callback(self._setup.close)
        return spec | self._setup.equip(base)

    async def start(self) -> None:
        await self._setup.start(self.session.sandbox, resumes=self.context.is_resumed)

    def system_prompt(self) -> Iterable[str]:
        agent = self.config.agent
        return (
            self._setup.briefing(can_install=agent.imports != "strict") if agent.languages else ()
        )

    def commands(self) -> list[Command]:
        summary = "Install Python packages for this workspace. Variables are kept."
        return [Command("install", "PACKAGE...", summary, self._install, widens=True)]

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        if problems := await self._setup.ready_for(action):
            self.emit(Told("\n".join(["The environment is incomplete:", *problems])))

    async def after_undo(self) -> None:
        if await self._setup.drop_edits():
            recovered = await self.session.interpreter.restart()
            text = f"Python was restarted, as it may have loaded an edited package. {recovered}"
            self.emit(Notice(text))
            self.emit(Told(text))

    @classmethod
    def prune(cls) -> Iterable[str]:
        return cache.prune()

    async def _install(self, argument: str) -> None:
        """By naming the packages, the user has allowed them."""
        packages = [word.strip("'\"") for word in argument.split()]
        with self._setup.permissions.granting(packages):
            command = shlex.join(["pip", "install", "-q", *packages])
            await self.session.execute(Action("bash", command))
