"""The files that the user can open to the sandbox: hidden ones, large ones, and those outside."""

import contextlib
import functools
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from codeact_cli.agent import prompts
from codeact_cli.config.forms import MOUNT, Shared
from codeact_cli.core import home
from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.core.events import Notice, Told
from codeact_cli.core.records import Outcome
from codeact_cli.core.text import byte_size, listed
from codeact_cli.sandbox.mounts import WORKSPACE, is_needed
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.sandbox.variable_store import carry_over
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grantable
from codeact_cli.workspace import import_guard
from codeact_cli.workspace.folder import is_within
from codeact_cli.workspace.host_scripts import refuse_within_mount

_MISSING = re.compile(r"(?im)^.*(?:no such file|ENOENT|does not exist|FileNotFound).*$")
_READ_ONLY = re.compile(r"(?im)^.*(?:read-only file system|EROFS).*$")
_PATH = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,;()]+)""")
_MOST_LINES = 20
_PATHS_SEARCHED = 20_000
_SYSTEM = ("/usr", "/var", "/opt", "/run")  # The sandbox has its own, which rightly differ.


class _OfFiles(Grantable):
    argument = "PATH"

    def __init__(self, feature: Feature) -> None:
        """The feature has no session yet, and the sandbox is not there before it has."""
        self._feature = feature
        self._root = feature.config.workspace.workspace

    def _inner(self, text: str) -> str:
        path = os.path.expanduser(text).removeprefix(f"{WORKSPACE}/")
        return os.path.relpath(self._root / path, self._root)

    def _paths_in(self, lines: re.Pattern[str], outcome: Outcome) -> Iterator[str]:
        """Yield all that those lines of the output may name, as paths of the host."""
        directory = self._feature.session.interpreter.directory
        for line in lines.findall(outcome.observation.output)[:_MOST_LINES]:
            for name in map("".join, _PATH.findall(line[:1000])):
                yield os.path.normpath(self._root / self._inner(os.path.join(directory, name)))

    async def _restart(self, change: Callable[[bool], None], is_granted: bool) -> None:
        """No engine can change the mounts of a container that runs.

        A grant that fails is taken back, while a withdrawal goes ahead whatever it costs.
        """
        session, failures = self._feature.session, []

        async def restart() -> None:
            try:
                await session.sandbox.restart(lambda: change(is_granted))
            except SandboxError as failure:
                failures.append(failure)
                await session.sandbox.restart(lambda: change(False))

        lost = listed(await carry_over(session.interpreter, restart, must=not is_granted), 20)
        if lost:
            self._feature.emit(Notice(f"These variables could not be kept: {lost}.", "warning"))
        self._feature.emit(Told(prompts.remark("remounted", lost=lost and f", but for {lost}")))
        if failures:
            raise failures[0]


class HiddenFiles(_OfFiles):
    name = "file"

    def subject_of(self, text: str) -> str:
        path = self._inner(text)
        if path.partition("/")[0] in (".", "..") or not os.path.lexists(self._root / path):
            raise UsageError(f"{text} is no file or folder in the workspace. For others: mount.")
        return path

    def describe(self, subject: str) -> str:
        return f"the model read and change the hidden {subject}"

    def check(self, subject: str) -> None:
        survey = self._feature.session.sandbox.survey
        if not survey.may_unhide(subject):
            raise UsageError(f"{subject} holds codeact's own secrets, and stays hidden.")
        if not is_within(subject, survey.hidden):
            raise UsageError(f"Name one of the hidden paths: {listed(sorted(survey.hidden))}.")

    def granted(self) -> Iterable[str]:
        return self._feature.session.sandbox.survey.unhidden

    async def grant(self, subject: str) -> None:
        await self._show(subject, True)

    async def withdraw(self, subject: str) -> None:
        await self._show(subject, False)

    def walls_in(self, outcome: Outcome) -> Iterator[str]:
        survey = self._feature.session.sandbox.survey
        for path in map(self._inner, self._paths_in(_MISSING, outcome)):
            if is_within(path, survey.hidden):
                yield path

    def from_the_start(self, spec: SandboxSpec, subject: str) -> SandboxSpec:
        return replace(
            spec, workspace=replace(spec.workspace, unhide=(*spec.workspace.unhide, subject))
        )

    async def _show(self, path: str, is_shown: bool) -> None:
        sandbox = self._feature.session.sandbox
        await sandbox.revive()
        await sandbox.exchange.run(lambda: sandbox.exchange.copy.folders.unhide(path, is_shown))
        await sandbox.refresh()


class LargeFolders(_OfFiles):
    name = "folder"
    restarts = True

    def subject_of(self, text: str) -> str:
        if not os.path.lexists(self._root / (path := self._inner(text))):
            raise UsageError(f"{text} is not in the workspace.")
        return path

    def describe(self, subject: str) -> str:
        return f"the sandbox copy and change the large {subject}"

    def details(self, subject: str) -> str:
        folders = self._feature.session.sandbox.exchange.copy.folders
        return f"The copy takes about {byte_size(folders.weight_of(subject))} of disk."

    def granted(self) -> Iterable[str]:
        return self._feature.session.sandbox.exchange.copy.folders.copied_whole

    def check(self, subject: str) -> None:
        copy = self._feature.session.sandbox.exchange.copy
        if subject not in (large := copy.folders.too_large):
            raise UsageError(f"These are too large to copy: {listed(sorted(large)) or 'none'}.")
        if (weight := copy.folders.weight_of(subject)) > shutil.disk_usage(copy.root).free // 2:
            raise UsageError(f"A copy of {subject} takes {byte_size(weight)}. Free some disk.")

    async def grant(self, subject: str) -> None:
        copy = self._feature.session.sandbox.exchange.copy
        await self._restart(functools.partial(copy.copy_whole, subject), is_granted=True)

    async def withdraw(self, subject: str) -> None:
        copy = self._feature.session.sandbox.exchange.copy
        await self._restart(functools.partial(copy.copy_whole, subject), is_granted=False)

    def walls_in(self, outcome: Outcome) -> Iterator[str]:
        folders = self._feature.session.sandbox.exchange.copy.folders
        if not (large := sorted(folders.too_large)):
            return
        absent = filter(os.path.lexists, self._paths_in(_MISSING, outcome))
        for path in map(self._inner, [*self._paths_in(_READ_ONLY, outcome), *absent]):
            yield from (each for each in large if is_within(path, {each}))

    def from_the_start(self, spec: SandboxSpec, subject: str) -> SandboxSpec:
        whole = (*spec.workspace.copied_whole, subject)
        return replace(spec, workspace=replace(spec.workspace, copied_whole=whole))


class Mounts(_OfFiles):
    name = "mount"
    argument = "PATH[:rw]"
    restarts = True

    def subject_of(self, text: str) -> str:
        try:
            shared: Shared = MOUNT.parse(os.path.join(self._root, os.path.expanduser(text)))
        except ValueError:
            raise UsageError(f"A mount is {MOUNT.expected}.") from None
        source, target = shared.source, Path(shared.target)
        places = (self._root, Path(WORKSPACE))
        if is_needed(target) or any(target.is_relative_to(place) for place in places):
            raise UsageError(f"Nothing can be mounted at {target}. Name another, as in PATH:/data.")
        secret = (self._root, home.data_folder(), home.config_file().parent, home.cache_folder())
        if any(
            source.is_relative_to(x.resolve()) or x.resolve().is_relative_to(source) for x in secret
        ):
            raise UsageError(f"{source} overlaps the workspace or codeact's own files. Mount less.")
        return _written(shared)

    def describe(self, subject: str) -> str:
        source, target, *mode = subject.split(":")
        verb = "change, with no undo," if mode else "read"
        return f"the sandbox {verb} {source}" + (f" as {target}" if target != source else "")

    def granted(self) -> Iterable[str]:
        return map(_written, self._feature.session.sandbox.spec.options.mount)

    def details(self, subject: str) -> str:
        return "Nothing in it is hidden, whatever it holds."

    def check(self, subject: str) -> None:
        sandbox, shared = self._feature.session.sandbox, MOUNT.parse(subject)
        if not sandbox.backend.can_mount:
            raise UsageError(f"The {sandbox.backend.name} back end cannot mount anything here.")
        if _leads_to_a_server(shared.source):
            why = "is or holds a socket or a device, of which no use is only reading"
            raise UsageError(f"{shared.source} {why}. Mount less, or use --mount.")
        if shared.writable:
            refuse_within_mount(shared.source, sandbox.spec.guarded)

    async def grant(self, subject: str) -> None:
        if (shared := MOUNT.parse(subject)).writable:
            import_guard.share(shared.source)
        self._feature.session.sandbox.backend.shares_bytecode = False
        await self._restart(functools.partial(self._respecify, subject), is_granted=True)

    async def withdraw(self, subject: str) -> None:
        await self._restart(functools.partial(self._respecify, subject), is_granted=False)

    def walls_in(self, outcome: Outcome) -> Iterator[str]:
        sandbox = self._feature.session.sandbox
        for path in filter(os.path.exists, self._paths_in(_MISSING, outcome)):
            is_mounted = is_within(path, {each.target for each in sandbox.spec.options.mount})
            if not (is_mounted or is_within(path, _SYSTEM)):
                # A link in the workspace leads to its target, which is what the sandbox lacks.
                yield os.path.realpath(path) if Path(path).is_relative_to(self._root) else path

    def from_the_start(self, spec: SandboxSpec, subject: str) -> SandboxSpec:
        shared = MOUNT.parse(subject)
        others = (each for each in spec.options.mount if each.target != shared.target)
        if spec.options.sandbox not in ("auto", "docker", "bubblewrap"):
            return spec
        return replace(spec, options=replace(spec.options, mount=(*others, shared)))

    def _respecify(self, subject: str, is_mounted: bool) -> None:
        sandbox = self._feature.session.sandbox
        kept = tuple(each for each in sandbox.spec.options.mount if _written(each) != subject)
        without = replace(sandbox.spec, options=replace(sandbox.spec.options, mount=kept))
        sandbox.spec = self.from_the_start(without, subject) if is_mounted else without


def _leads_to_a_server(source: Path) -> bool:
    """The engine's socket is one such. Of a large folder, only the top is looked at."""
    paths = [source]
    for path in paths:
        with contextlib.suppress(OSError):
            mode = path.lstat().st_mode
            if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                return True
            if stat.S_ISDIR(mode) and len(paths) < _PATHS_SEARCHED:
                paths += path.iterdir()
    return False


def _written(shared: Shared) -> str:
    return f"{shared.source}:{shared.target}{':rw' if shared.writable else ''}"
