"""Lists commits, and copies them from one repository to another. This does blocking I/O."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from codeact_cli.git import files, state
from codeact_cli.workspace.repository import GitError, Repository

_LOOSE_UP_TO = 1000  # objects; more than that stay in their pack


class Commit(NamedTuple):
    id: str
    parents: list[str]
    subject: str


def leading_to(source: Repository, ends: Iterable[str], known: Iterable[str]) -> list[Commit]:
    """Return the commits that lead to `ends` and not to those `known`, the oldest first."""
    given = [*ends, *(f"^{id_}" for id_ in known)]
    listing = ("rev-list", "--reverse", "--topo-order", "--format=>%H %P>%s", "--stdin")
    rows = (row[1:].partition(">") for row in source.lines(*listing, given=given) if row[:1] == ">")
    return [Commit(ids.split()[0], ids.split()[1:], subject) for ids, _, subject in rows]


def contains(source: Repository, commit: str | None, ancestor: str | None) -> bool:
    with contextlib.suppress(GitError):
        source.git("merge-base", "--is-ancestor", ancestor or "", commit or "")
        return True
    return False


@contextlib.contextmanager
def packed(
    source: Repository, wanted: Iterable[str], known: Iterable[str], *, is_checked: bool = True
) -> Iterator[BinaryIO]:
    """Give a pack of all that the `wanted` objects need, and the `known` ones do not."""
    revisions = "".join([*(f"{id_}\n" for id_ in sorted(wanted)), *(f"^{id_}\n" for id_ in known)])
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/new.pack", "w+b") as pack:
        packing = ("pack-objects", "-q", "--revs", "--stdout", "--missing=allow-promisor")
        source.git(*packing, given=revisions.encode(), into=pack)
        if is_checked:
            source.git("index-pack", "--fsck-objects", pack.name)
        pack.seek(0)
        yield pack


def unpacking_command(pack_header: bytes) -> tuple[str, ...]:
    is_small = int.from_bytes(pack_header[8:12]) <= _LOOSE_UP_TO
    return ("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")


def check_whole(target: Repository, ids: Iterable[str]) -> None:
    listing = ("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin")
    target.lines(*listing, "--not", "--all", given=ids)


def copy(source: Repository, target: Repository, ids: list[str]) -> None:
    """Give `target` these objects, and all that they need. `source` must borrow from it."""
    with packed(source, ids, state.tips(state.read_refs(target))) as pack:
        command = unpacking_command(pack.read(12))
        pack.seek(0)
        target.git(*command, given=pack)
    check_whole(target, ids)
    files.give_to_owner(target.common)
