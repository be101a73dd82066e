"""Decides when changes cross to and from the private copy, and tells of any trouble."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.text import counted
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.private_copy.copy import PrivateCopy

Value = TypeVar("Value")
_TICK = 0.1  # seconds between two looks at whether anything has changed
_SHARE_OF_TIME = 0.2  # Where each look is a whole scan, looking may take this share.
_WORTH_MENTIONING = 2000  # files
_NOT_ALLOWED = (
    "Only the sandbox's git has this, as the user has not allowed more: {what}. "
    "It is kept with the session, and `codeact -c --git-commit` brings it to the user's repository."
)
_STASHED = " The edits that were stashed have left the user's files, until a pop or an undo."
_UNFINISHED = "That work in git ends with the sandbox. `codeact undo` puts back the files."


class GitPermission:
    """Says whether the model's work in git may reach the user's repository. This one says no."""

    is_given = False

    async def obtain(self) -> bool:
        """Return `is_given`, after asking the user if they have not been asked yet."""
        return self.is_given


class Exchange:
    def __init__(self, copy: PrivateCopy, git_permission: GitPermission, emit: Sink) -> None:
        """`copy` must be open. `start` begins to fill it."""
        self.copy = copy
        self.pause = _TICK  # before the next `tick`
        # It is called once the last changes have crossed.
        self.on_close: Callable[[], None] = lambda: None
        self._git_permission = git_permission
        self._emit = emit
        self._one_at_a_time = asyncio.Lock()
        self._news: list[str] = []  # for the model
        self._refused = ""
        self._disk_checked = time.monotonic()
        self._filling: asyncio.Future[None] | None = None

    def start(self) -> None:
        if (count := len(self.copy.folders.unseen)) >= _WORTH_MENTIONING:
            self._emit(Working(f"Copying {counted(count, 'file')} for the sandbox"))
        self._filling = asyncio.ensure_future(self.run(self.copy.fill))

    async def ready(self) -> None:
        assert self._filling, "it has not been started"
        await asyncio.shield(self._filling)

    async def run(self, work: Callable[[], Value]) -> Value:
        """Do blocking work on the copy, or on the user's files, while nothing else crosses."""
        async with self._one_at_a_time:
            try:
                return await uninterrupted(in_thread(work))
            finally:
                remarks, self.copy.folders.remarks = self.copy.folders.remarks, []
                for remark in remarks:
                    self.tell(remark)

    def held_still(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Meanwhile nothing crosses, so what has been checked in the user's folder stays so."""
        return self._one_at_a_time

    def tell(self, remark: str) -> None:
        """Warn the user, and tell the model too."""
        self._emit(Notice(remark, "warning"))
        self.tell_model(remark)

    def tell_model(self, remark: str) -> None:
        """The model reads the remark with the output of its next action."""
        self._news.append(remark)

    def take_news(self) -> list[str]:
        news, self._news = self._news, []
        return list(dict.fromkeys(news))

    @property
    def expects_users_changes(self) -> bool:
        """While changes cross, what is heard in the user's folder is mostly their echo."""
        return not (self._one_at_a_time.locked() or self.copy.user_is_quiet)

    async def sync(self, *, everywhere: bool = False) -> None:
        """Bring over all that either side has changed. `everywhere` finds what no watcher hears."""
        if everywhere or self._one_at_a_time.locked() or not self.copy.is_quiet:
            await self._run_explained(functools.partial(self.copy.exchange, everywhere=everywhere))

    async def tick(self) -> None:
        """Bring over the changes that have settled. The sandbox calls this after each `pause`."""
        started = time.monotonic()
        if started - self._disk_checked > 1:
            self._disk_checked = started
            if warning := self.copy.disk_warning():
                self.tell(warning)
        if not self.copy.is_quiet:
            await self._run_explained(functools.partial(self.copy.exchange, is_patient=True))
        if self._git_permission.is_given:
            await self._hand_over_git()
        is_scanning = not self.copy.survey.scanner.watcher.is_on
        rest = (time.monotonic() - started) / _SHARE_OF_TIME if is_scanning else 0
        self.pause = max(_TICK, rest)

    async def hand_over_git(self) -> None:
        """If the sandbox has changed a repository, ask the user, unless they have answered."""
        await self._hand_over_git()
        async with self._one_at_a_time:
            for remark in self.copy.git_remarks():
                self.tell(remark)

    async def _hand_over_git(self) -> None:
        if not self.copy.git_may_differ:
            return
        if not self._git_permission.is_given:
            changes = await self._run_explained(self.copy.git_changes)
            if not (changes and await self._git_permission.obtain()):
                await self._withhold(changes)
                return
        await self._run_explained(self.copy.bring_out_git)

    async def _withhold(self, changes: list[RepositoryChange]) -> None:
        journal = self.copy.journal
        # In the middle of a rebase or the like, what was withheld before still holds.
        if changes or not self.copy.unfinished_in_git:
            await self._run_explained(functools.partial(journal.withhold, changes))
        what = "; ".join(change.describe() for change in changes)
        is_news, self._refused = what not in ("", self._refused), what
        if is_news:
            remark = _NOT_ALLOWED.format(what=what)
            has_stashed = any("stash" in change.after.values for change in changes)
            self.tell(remark + _STASHED if has_stashed and not journal.holds_back else remark)

    @contextlib.asynccontextmanager
    async def claiming(self, is_own: Callable[[str], bool]) -> AsyncIterator[None]:
        """Meanwhile, what changes at these paths of the user's folder is the session's work."""
        await self.sync()
        self.copy.own_change_filters.append(is_own)
        try:
            yield
        finally:
            try:
                await uninterrupted(self.sync())
            finally:
                self.copy.own_change_filters.remove(is_own)

    async def close(self) -> None:
        """Call this once the sandbox has ended, so that its last writes come over too."""
        self.copy.folders.is_given_up = not (self._filling and self._filling.done())
        try:
            with contextlib.suppress(SandboxError, OSError):
                if self._filling:
                    await self._filling
                    await self.sync()
                    if self._git_permission.is_given:
                        await self.hand_over_git()
                    self.on_close()
                    for trouble in self.copy.unfinished_in_git:
                        self._emit(Notice(f"{trouble} {_UNFINISHED}", "warning"))
        finally:
            await self.run(self.copy.close)

    async def _run_explained(self, work: Callable[[], Value]) -> Value:
        try:
            return await self.run(work)
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            raise SandboxError(
                f"The sandbox's copy cannot follow the workspace: {error.strerror}{where}. "
                "Mend that, and try again."
            ) from None
