"""What a sandbox sees of the host, as one list that each back end carries out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core import home
from codeact_cli.portable.scanner import folders_above
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.workspace.ignore import DEPENDENCIES

WORKSPACE = "/workspace"  # where the workspace is, or else a symlink to that place
_OUTER = "/repository"  # the top of a repository that cannot be shown at its own path
# The sandbox needs these, so no project may lie in one or around one.
_NEEDED = (
    *(WORKSPACE, _OUTER, "/bin", "/dev", "/etc", "/lib", "/lib64", "/node_modules", "/proc"),
    *("/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/run/codeact"),
    *("/opt/codeact", "/opt/codeact-git", "/opt/project", "/opt/toolchains", "/var/tmp/codeact"),
)


@dataclass(frozen=True)
class Mount:
    target: str
    source: Path
    writable: bool


def is_needed(place: Path) -> bool:
    """Whether the sandbox could not work with something of the user's at that place."""
    clashes = (place.is_relative_to(path) or Path(path).is_relative_to(place) for path in _NEEDED)
    return place == Path("/tmp") or any(clashes)


def place_of(copy: PrivateCopy, wanted: Path) -> str:
    """Return where the sandbox gets the workspace: at the `wanted` path, if that can be."""
    inner = copy.root.relative_to(copy.tree)
    top = wanted.parents[len(inner.parts) - 1] if inner.parts else wanted
    if is_needed(top):
        return str(_OUTER / inner) if inner.parts else WORKSPACE
    return str(wanted)


def all_mounts(
    copy: PrivateCopy,
    place: str,
    config: SandboxConfig,
    added: Sequence[Mount],
    tree: Path | None = None,
) -> list[Mount]:
    """Return all mounts, and make their places in the copy. This does blocking I/O.

    Another `tree` takes the place of the copy's, and is writable.
    """
    shared = [Mount(each.target, each.source, each.writable) for each in config.mount]
    mounts = {}
    for mount in (*added, *shared):
        if Path(target := mount.target).is_relative_to(WORKSPACE):
            target = os.path.normpath(f"{place}/{os.path.relpath(target, WORKSPACE)}")
        if target.startswith(f"{place}/"):
            copy.folders.reserve(os.path.relpath(target, place), for_folder=mount.source.is_dir())
        mounts[target] = replace(mount, target=target)

    too_large, writable = copy.reserve_too_large(), not config.read_only
    # A folder that is a mount cannot be renamed, and so cannot give way to a symlink.
    pinned = {copy.root / folder for path in too_large for folder in folders_above(path)}
    pinned |= {folder for folder in (copy.root, *copy.root.parents) if copy.tree in folder.parents}
    own = [
        *(
            Mount(
                os.path.normpath(f"{place}/{os.path.relpath(folder, copy.root)}"), folder, writable
            )
            for folder in (copy.tree, *(pinned if writable else ()))
        ),
        *(Mount(f"{place}/{path}", copy.survey.root / path, False) for path in too_large),
        *(Mount(target, source, False) for source, target in copy.borrowed()),
    ]
    if tree:
        own[0] = Mount(own[0].target, tree, True)
    mounts.pop(place, None)  # A --mount of the workspace itself would show what is hidden.
    mounts |= {mount.target: mount for mount in own}
    return sorted(mounts.values(), key=lambda mount: mount.target)


def setup_folders(copy: PrivateCopy, config: SandboxConfig) -> tuple[str, ...]:
    """Return where the guest puts what --setup installed, even if the user has no such folder."""
    return tuple(sorted({*copy.survey.dependencies, *DEPENDENCIES})) if config.setup else ()


def writable_for_setup(copy: PrivateCopy, config: SandboxConfig) -> list[Mount]:
    """Make those folders writable in a copy that is read-only. This does blocking I/O."""
    for path in (folders := setup_folders(copy, config)):
        copy.folders.reserve(path, for_folder=True)
    return [Mount(f"{WORKSPACE}/{path}", copy.root / path, True) for path in folders]


def cached_file(name: str, text: str) -> Path:
    """Return a small file with this text, for sandboxes to mount."""
    if not (path := home.cache_folder() / name).exists():
        home.write_cached(name, text)
    return path
