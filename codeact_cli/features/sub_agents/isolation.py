"""A sandbox on a copy of another one's files, whose changes can be merged back afterwards."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from pathlib import Path

from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.git import files
from codeact_cli.network.gateway import Gateway
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.private_copy.journal import Journal
from codeact_cli.sandbox.base import open_base
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.session import Session
from codeact_cli.workspace.change_plan import plan
from codeact_cli.workspace.changes import Change
from codeact_cli.workspace.copying import copy_tree, remove_tree
from codeact_cli.workspace.folder import Folder, walk
from codeact_cli.workspace.ignore import DEPENDENCIES
from codeact_cli.workspace.restore import carry_out

_PARENTS_FILES = "/opt/project-parent"


@contextlib.asynccontextmanager
async def isolated_sandbox(session: Session) -> AsyncIterator[Sandbox]:
    """Its journal has what was changed. As in a plan, the installed packages are read-only."""
    parent, copy = session.sandbox, session.sandbox.exchange.copy
    if not (parent.backend.confines and parent.backend.can_mount):
        here = f"this is {parent.backend.name}"
        raise RuntimeError(f"isolated=True takes Docker on this machine or bubblewrap, and {here}")
    folder = copy.tree.with_name(f"attempt-{os.urandom(4).hex()}")
    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.push_async_callback(lambda: uninterrupted(in_thread(remove_tree, folder)))
        spec = await parent.exchange.run(lambda: _on_a_snapshot(parent, folder))
        journal = Journal()
        journal.objects = copy.objects  # so that its versions outlast it
        gateway = Gateway(parent.base.gateway.rules, session.emit, session.context.user)
        opening = open_base(spec, session.emit, gateway, journal, like=parent.base)
        base = await cleanup.enter_async_context(opening)
        sandbox = await cleanup.enter_async_context(parent.another(spec, base))
        await sandbox.ready()
        await base.exchange.run(lambda: _link_packages(copy, base.exchange.copy.root))
        for feature in session.features:
            await feature.on_bench(sandbox, cleanup)
        yield sandbox


def merge(changes: list[Change], copy: PrivateCopy) -> list[str]:
    """Make all the changes in the copy, or none, and return their paths. This does blocking I/O."""
    planned = plan(changes, copy.folders.own, copy.objects)
    if planned.missed:
        clashes = listed([f"{path} ({planned.left[path]})" for path in planned.missed], 20)
        raise RuntimeError(f"nothing was merged, as these clash: {clashes}")
    done = carry_out(planned, copy.folders.own, copy.objects)
    if done.missed:
        raise RuntimeError(f"a job wrote to {listed(done.missed)} meanwhile. All else is merged")
    return [step.path for step in done.steps if not step.is_of_folder]


def _on_a_snapshot(parent: Sandbox, folder: Path) -> SandboxSpec:
    """Copy the parent's files as they are now, and return the spec of a sandbox for them."""
    copy, place = parent.exchange.copy, Path(parent.backend.folders.workspace)
    copy.journal.open()
    (root := folder / "files").mkdir(parents=True)
    git_dirs = {os.path.join(top, ".git") for top in copy.folders.own_repositories}
    copy_tree(Folder(copy.root, git_dirs | copy.folders.reserved), root)

    spec = parent.spec.read_only()
    users = copy.survey.root
    workspace = replace(
        spec.workspace,
        workspace=root.resolve(),
        origin=spec.workspace.project,
        shown_at=place,
        no_outer_git=True,
        unhide=tuple(path for path in copy.survey.unhidden if (root / path).exists()),
    )
    # The user's hooks run their scripts from the snapshot.
    guarded = [os.path.relpath(users / path, users) for path in spec.guarded]
    return replace(
        spec,
        options=replace(spec.options, read_only=parent.spec.options.read_only),
        workspace=workspace,
        mounts=(*spec.mounts, *_borrowed(copy, place), *_own_git(copy, place, folder)),
        guarded=tuple(map(Path, guarded)),
        git_permission=None,
    )


def _borrowed(copy: PrivateCopy, place: Path) -> Iterator[Mount]:
    yield Mount(_PARENTS_FILES, copy.tree, False)
    for source, target in copy.borrowed():
        yield Mount(target, source, False)
    for path in copy.mounted:
        yield Mount(str(place / path), copy.survey.root / path, False)


def _own_git(copy: PrivateCopy, place: Path, folder: Path) -> Iterator[Mount]:
    """These copies are mounted, so that the host never takes them for new repositories."""
    for number, private in enumerate(copy.users_repositories):
        (own := folder / f"git-{number}").mkdir()
        copy_tree(Folder(copy.tree), own, private.shadow.git_dir)
        inner = os.path.relpath(copy.tree / private.shadow.git_dir, copy.root)
        yield Mount(os.path.normpath(place / inner), own, True)


def _link_packages(copy: PrivateCopy, root: Path) -> None:
    """Only whole packages are borrowed, so a link to one of the project's own leads into `root`."""
    seen_at = Path(_PARENTS_FILES, copy.root.relative_to(copy.tree))

    def holds_packages(path: str) -> bool:
        return os.path.basename(path).startswith(("@", ".bin"))

    for top in list(copy.folders.scanner.stats):
        if os.path.basename(top) in DEPENDENCIES:
            with contextlib.suppress(OSError):  # It is a file, or has just gone.
                for path, entry, _ in walk(Folder(copy.root), holds_packages, top):
                    if entry.is_symlink():
                        files.write(root, path, files.read(copy.root, path))
                    elif not holds_packages(path):
                        files.write(root, path, files.link(str(seen_at / path)))
