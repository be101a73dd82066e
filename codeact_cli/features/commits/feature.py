"""Whether what the model does in git may reach the user's repository."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import home
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import CommitPermission
from codeact_cli.core.threads import in_thread

Ask = Callable[[], Awaitable[CommitPermission]]


class Commits:
    def __init__(self, config: WorkspaceConfig, ask: Ask | None, emit: Sink) -> None:
        self._workspace = config.workspace
        self._ask = ask
        self._emit = emit
        self._file = home.config_file().with_name("allowed-commits")
        self._one_at_a_time = asyncio.Lock()
        # It is None until the user has been asked.
        self.are_allowed: bool | None = True if config.git_commit or config.git_write else None

    async def permit(self) -> bool:
        async with self._one_at_a_time:
            if self.are_allowed is None:
                self.are_allowed = await in_thread(self._is_remembered) or await self._obtain()
        return self.are_allowed

    async def _obtain(self) -> bool:
        permission = await self._ask() if self._ask else "no"
        if permission == "always":
            await in_thread(self._remember)
        return permission != "no"

    def _is_remembered(self) -> bool:
        with contextlib.suppress(OSError):
            lines = self._file.read_bytes().splitlines()
            return self._workspace in (Path(os.fsdecode(line)) for line in lines)
        return False

    def _remember(self) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(b"\n" + os.fsencode(self._workspace))
        except OSError as error:
            self._emit(Notice(f"Cannot write {self._file}: {error.strerror}.", "warning"))
