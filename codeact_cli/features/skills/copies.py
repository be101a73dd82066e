"""Lets a sandbox read skills and import their Python.

Those from outside the workspace are copied in, which works with every back end and leaves their
secrets behind. The copying goes on while the model writes its first reply.
"""

import asyncio
import contextlib
import os
import stat
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import byte_size, listed
from codeact_cli.core.threads import in_thread
from codeact_cli.features.skills.finding import Skill
from codeact_cli.sandbox.backends import Backend
from codeact_cli.wire.link import ChannelClosedError, Link, RequestFailedError
from codeact_cli.wire.messages import SKILL_FOLDERS, Done, TreeEntry, WriteTree
from codeact_cli.workspace.folder import Folder, Found, open_regular, walk
from codeact_cli.workspace.ignore import DEPENDENCIES, read_patterns
from codeact_cli.workspace.secrets import is_dotenv
from codeact_cli.workspace.survey import IGNORE_FILE

MAX_COPIED = 64 * 1024**2  # of each skill
_LEFT_OUT = (*DEPENDENCIES, ".git", "__pycache__", "venv")


class _SkillFile(NamedTuple):
    entry: TreeEntry
    data: bytes = b""


class SkillCopies:
    def __init__(
        self, skills: Sequence[Skill], workspace: Path, backend: Backend, emit: Sink
    ) -> None:
        self._skills = list(skills)  # The one that was last named comes first.
        self._workspace = workspace
        self._backend = backend
        self._emit = emit
        # For each guest that has the copies, this holds the order of imports that it was given.
        self._given: weakref.WeakKeyDictionary[Link, list[str]] = weakref.WeakKeyDictionary()
        self._one_at_a_time = asyncio.Lock()

    def path_of(self, skill: Skill) -> str:
        """Return its path in the sandbox. A skill's text may well name ~/.claude/skills/NAME."""
        folders = self._backend.folders
        if not self._backend.confines:
            return str(skill.folder)
        if skill.within.root == self._workspace:
            return f"{folders.workspace}/{skill.folder.relative_to(self._workspace)}"
        return f"{folders.scratch}/home/{skill.place}"

    def prefer(self, *named: Skill) -> None:
        """From now on, of two modules with one name, the one in these skills is imported."""
        self._skills.sort(key=lambda skill: skill not in named)

    def prefer_those_named_in(self, code: str) -> None:
        self.prefer(*(skill for skill in self._skills if _is_named(skill, code)))

    async def supply(self, link: Link) -> None:
        """Give a guest the copies and the order of imports, unless it has them."""
        if not self._skills:
            return
        async with self._one_at_a_time:
            try:
                await self._update(link)
            except RequestFailedError as failure:
                self._emit(Notice(f"The skills could not be copied in: {failure}.", "warning"))
            except ChannelClosedError:
                pass  # The action finds the sandbox lost, and says so.

    async def _update(self, link: Link) -> None:
        order = [self.path_of(skill) for skill in self._skills if skill.modules]
        if self._given.get(link) == order:
            return
        listing = TreeEntry(
            f"{self._backend.folders.runtime}/{SKILL_FOLDERS}", stat.S_IFREG | 0o644
        )
        with await link.open(WriteTree()) as channel:
            with contextlib.suppress(ChannelClosedError):  # The guest's reply, below, says why.
                for skill in self._to_copy() if link not in self._given else ():
                    for entry, data in await in_thread(list, self._files_of(skill)):
                        await channel.send(entry)
                        if stat.S_ISREG(entry.mode):
                            await channel.write(data)
                            await channel.send(Done())
                await channel.send(listing)
                await channel.write(os.fsencode("\0".join(order)))
                await channel.send(Done())
                await channel.send(Done())
            await channel.expect(Done)
        self._given[link] = order

    def _to_copy(self) -> Iterable[Skill]:
        outside = [skill for skill in self._skills if skill.within.root != self._workspace]
        return outside if self._backend.confines else []

    def _files_of(self, skill: Skill) -> Iterator[_SkillFile]:
        """Symlinks stay symlinks, so that none brings in a file. This does blocking I/O."""
        target, room, too_large = self.path_of(skill), MAX_COPIED, []
        yield _SkillFile(TreeEntry(target, stat.S_IFDIR | 0o755))
        with contextlib.suppress(OSError):  # The skill may have been removed.
            for path, entry, parent in _shareable(Folder(skill.folder)):
                status = entry.stat(follow_symlinks=False)
                if entry.is_symlink():
                    to = os.readlink(entry.name, dir_fd=parent)
                    yield _SkillFile(TreeEntry(f"{target}/{path}", status.st_mode, to))
                elif status.st_size > room:
                    too_large.append(path)
                elif entry.is_file():
                    room -= status.st_size
                    with contextlib.suppress(OSError), open_regular(parent, entry.name) as file:
                        yield _SkillFile(TreeEntry(f"{target}/{path}", status.st_mode), file.read())
                elif entry.is_dir():
                    yield _SkillFile(TreeEntry(f"{target}/{path}", status.st_mode))
        if too_large:
            limit = f"The sandbox gets {byte_size(MAX_COPIED)} of the skill {skill.name}"
            self._emit(Notice(f"{limit}, and lacks {listed(too_large, 3)}.", "warning"))


def _is_named(skill: Skill, code: str) -> bool:
    return any(f"/{name}/" in code for name in (skill.folder.name, os.path.basename(skill.place)))


def _shareable(folder: Folder) -> Iterator[Found]:
    """Walk the folder, without what would be hidden in a workspace."""
    is_listed = read_patterns(folder, IGNORE_FILE) or (lambda _: None)

    def is_shared(path: str) -> bool:
        return os.path.basename(path) not in _LEFT_OUT and not is_listed(path)

    for path, entry, parent in walk(folder, lambda path: is_shared(path) and is_shared(f"{path}/")):
        if is_shared(path) and (entry.is_dir(follow_symlinks=False) or not is_dotenv(entry.name)):
            yield path, entry, parent
