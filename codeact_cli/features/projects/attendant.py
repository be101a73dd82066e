"""Attends to each action: has it wait for what it needs, and tells of what it could not get."""

import asyncio
import contextlib
import re
from collections.abc import Coroutine
from typing import Any, TypeVar

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice, Sink, Told
from codeact_cli.core.questions import Question, User
from codeact_cli.core.records import Action, Outcome
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import extra_packages, needs
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS, Ecosystem
from codeact_cli.features.projects.indexes.access import Occasion
from codeact_cli.features.projects.layout import SCRIPTS
from codeact_cli.features.projects.preparation import Preparation
from codeact_cli.features.projects.project_files import Part, ProjectFiles
from codeact_cli.features.projects.workshop import Workshop
from codeact_cli.sandbox.sandbox import Sandbox

Value = TypeVar("Value")

_PATIENCE = 0.5  # seconds before a wait is shown
_NOT_FOUND = re.compile(r"(?m)(?:^|: )([\w.+-]+): command not found$")
_COMMITS = re.compile(r"\bgit\b[^\n;&|]* commit\b(?![^\n;&|]*--no-verify)")
_SKIP_HOOKS = f"printf '#!/bin/sh\\necho Skipped.\\n' | install /dev/stdin {SCRIPTS}/bin/pre-commit"


class Attendant:
    def __init__(
        self,
        workshop: Workshop,
        preparation: Preparation,
        hooks: Part | None,
        user: User,
        emit: Sink,
    ) -> None:
        """`hooks` are pre-commit's, which are prepared when they are first needed."""
        self.is_granted = False  # while the user's own /install runs
        self._workshop, self._preparation, self._hooks = workshop, preparation, hooks
        self._user, self._emit = user, emit
        self._launching = asyncio.create_task(self._launch())
        self._one_at_a_time = asyncio.Lock()
        self._installing: list[Ecosystem] = []  # those with which the last action did
        self._has_data = False
        self._fetching_data = asyncio.Lock()

    async def close(self) -> None:
        self._launching.cancel()
        await asyncio.gather(self._launching, return_exceptions=True)
        await self.settle_install(has_succeeded=False)
        await in_thread(self._preparation.note_additions)

    async def wait_for_launch(self) -> None:
        await self._patiently(asyncio.wait([self._launching]))

    async def launch_again(self) -> None:
        """A sandbox that mounts nothing loses its packages with its guest."""
        self._launching.cancel()
        self._has_data = False
        await in_thread(self._preparation.note_additions)
        await self._patiently(self._preparation.launch())

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        preparation, code = self._preparation, action.code
        is_in_plan = sandbox is not self._workshop.session
        # The worker can move to another version only while it holds no variables.
        may_move = action.language == "python" and not self._launching.done()
        if needs.may_need_packages(action) or (may_move and preparation.wants_other_python()):
            async with self._one_at_a_time:
                await self._patiently(self._get_ready(code, is_in_plan))
        self._workshop.occasion = Occasion(
            needs.ecosystems_in(code),
            what=listed(needs.packages_in(code)),
            is_allowed=False if is_in_plan else self.is_granted or None,
            on_refusal=self._tell_of_refusal,
        )
        if preparation.news:
            self._emit(Told("\n".join(["The environment is incomplete:", *preparation.news])))
            preparation.news.clear()

    async def after_action(self, outcome: Outcome) -> None:
        await self.settle_install(has_succeeded=not outcome.failed)
        if missing := _NOT_FOUND.search(outcome.observation.output):
            way = "`sudo apt-get install PACKAGE`, if the user agrees or has given --installs allow"
            self._emit(Told(f"To get {missing[1]}: {way}."))
            way = "`/install apt-get install PACKAGE` in the REPL, --installs allow, or --setup"
            self._emit(Notice(f"The sandbox lacks {missing[1]}. To get it: {way}."))

    async def settle_install(self, has_succeeded: bool) -> None:
        installing, self._installing = self._installing, []
        if installing:
            await self._preparation.after_install(installing, has_succeeded)

    async def drop_edits(self) -> bool:
        """Return whether Python's packages had to be installed anew."""
        async with self._one_at_a_time:
            await self.wait_for_launch()
            await self.settle_install(has_succeeded=False)
            return await self._patiently(self._preparation.drop_edits())

    async def fetch_data(self) -> None:
        async with self._fetching_data:
            if not self._has_data:
                python = self._preparation.python
                await self._patiently(extra_packages.fetch_data_packages(self._workshop, python))
                self._has_data = True

    async def _launch(self) -> None:
        workshop = self._workshop
        with contextlib.suppress(CodeactError):  # The first action says why there is no sandbox.
            await workshop.session.ready()
            await extra_packages.bring_back_from_conda(workshop)
            await self._preparation.launch()

    async def _get_ready(self, code: str, is_in_plan: bool) -> None:
        await asyncio.wait([self._launching])
        await self.settle_install(has_succeeded=False)
        await self._preparation.catch_up()
        if self._hooks and ("pre-commit" in code or (_COMMITS.search(code) and self._has_hook())):
            hooks, self._hooks = self._hooks, None
            await self._prepare_hooks(hooks)
        if is_in_plan and extra_packages.imports_data(code):  # A plan's code cannot call the host.
            with contextlib.suppress(CodeactError):
                await self.fetch_data()
        self._installing = [row for row in ECOSYSTEMS if needs.installs_with(row, code)]
        await self._preparation.before_install(self._installing)

    def _has_hook(self) -> bool:
        session = self._workshop.session
        return b"pre-commit" in ProjectFiles(session.exchange.copy.folders.own).data(
            ".git/hooks/pre-commit"
        )

    async def _prepare_hooks(self, at_launch: Part) -> None:
        now = Part(at_launch.ecosystem, at_launch.root, ProjectFiles(self._workshop.session.files))
        is_unchanged = now.text_of(now.declarations) == at_launch.text_of(at_launch.declarations)
        if not await self._preparation.add(now, is_launch=is_unchanged):
            return
        if await self._user.agrees(Question("hooks", "Commit without pre-commit's hooks?")):
            await self._workshop.in_session.bash(_SKIP_HOOKS)
            self._preparation.news.append("The user has chosen to skip pre-commit's hooks.")
        else:
            self._emit(Notice("To skip pre-commit's hooks, ask for `git commit --no-verify`."))

    def _tell_of_refusal(self, reason: str) -> None:
        self._workshop.session.exchange.tell_model(f"Nothing was fetched: {reason}.")
        text = reason.replace("The user can allow", "Allow")
        self._emit(Notice(f"Nothing was fetched: {text}.", "warning"))

    async def _patiently(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Do work for which somebody waits, and so may ask questions and show its progress."""
        self._workshop.permission.is_waited_for.set()
        with self._workshop.progress.shown_after(_PATIENCE):
            return await work
