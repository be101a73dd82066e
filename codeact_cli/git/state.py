"""A repository as one flat dictionary, which is read and written with git's plumbing.

    format         "sha1" or "sha256"
    HEAD, refs/…   an object's id, or "ref: " and another ref's name
    stash          a line for each entry, the oldest first, with its id and its message
    index/PATH     a line for each stage, with its mode, its id and its number
    skip/PATH      present if that entry is marked skip-worktree
    file/PATH      a hook, a part of an operation under way, or the like, as `files.read` gives it
    config/KEY     the values of a setting, each ended by a NUL
    elsewhere/REF  present if another worktree has that branch checked out

So comparing, merging and undoing are the same for all that a repository holds.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from codeact_cli.git import files
from codeact_cli.workspace.repository import GitError, Repository

State = dict[str, str]
Edits = Mapping[str, str | None]  # None is for what is not there

ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_UNDER_WAY = r"MERGE_HEAD|BISECT_(?:START|LOG)|(?:rebase-merge|rebase-apply|sequencer)/.+"
_OPERATION_FILES = rf"{_UNDER_WAY}|MERGE_(?:MODE|MSG|AUTOSTASH)|SQUASH_MSG|BISECT_[A-Z_]+"
_OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD")  # with reftable these are no files
UNDER_WAY = re.compile(rf"file/(?:{_UNDER_WAY})|{'|'.join(_OPERATION_REFS)}")
OPERATION = re.compile(
    rf"file/(?:{_OPERATION_FILES})|{'|'.join(_OPERATION_REFS)}|refs/(?:bisect|rewritten)/.+"
)
_OWN_FILES = re.compile(rf"{_OPERATION_FILES}|info/sparse-checkout")
_SHARED_FILES = re.compile(r"hooks(?!.*\.sample$)(?:/.+)?|info/(?:exclude|attributes)|shallow")
FILES = re.compile(f"{_OWN_FILES.pattern}|{_SHARED_FILES.pattern}")
FOLDERS = re.compile(r"(?:hooks|info|rebase-merge|rebase-apply|sequencer)(?:/.+)?")


def read(repository: Repository) -> State:
    """Read all but the settings."""
    state = read_refs(repository) | read_files(repository)
    return state | read_index(repository, state["format"])


def read_refs(repository: Repository) -> State:
    state = {"format": repository.lines("rev-parse", "--show-object-format")[0]}
    names = ("HEAD", *_OPERATION_REFS)
    ids = repository.lines("cat-file", "--batch-check=%(objectname)", given=names)
    state |= {name: id_ for name, id_ in zip(names, ids, strict=True) if re.fullmatch(ID, id_)}
    if checked_out := repository.text("symbolic-ref", "-q", "HEAD"):
        state["HEAD"] = f"ref: {checked_out}"
    elif "HEAD" not in state:
        raise GitError("HEAD is damaged")
    columns = "%(refname) %(objectname) %(symref) %(if)%(worktreepath)%(then)used%(end)"
    for row in repository.lines("for-each-ref", f"--format={columns}"):
        ref, id_, target, is_used = row.split(" ")
        state[ref] = f"ref: {target}" if target else id_
        if is_used and ref != branch(state):
            state[f"elsewhere/{ref}"] = "yes"
    if state.pop("refs/stash", None):
        log = ("log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--")
        if entries := repository.lines(*log):
            state["stash"] = "\n".join(reversed(entries))
    return state


def read_files(repository: Repository) -> State:
    found = files.read_all(repository.git_dir, _OWN_FILES, FOLDERS)
    found |= files.read_all(repository.common, _SHARED_FILES, FOLDERS)
    return {f"file/{path}": file for path, file in found.items()}


def read_index(repository: Repository, format_: str) -> State:
    state: State = {}
    empty_file, has_empty_file = empty("blob", format_), False
    for row in repository.lines("ls-files", "-zst", end="\0"):
        entry, _, path = row[2:].partition("\t")
        key = f"index/{path}"
        state[key] = f"{state[key]}\n{entry}" if key in state else entry
        has_empty_file |= empty_file in entry
        if row[0] == "S":
            state[f"skip/{path}"] = "yes"
    if has_empty_file:  # what `git add -N` has only announced is listed as one too
        listing = ("diff-index", "-z", "--cached", "--name-only", "--ita-invisible-in-index")
        added = set(repository.lines(*listing, empty("tree", format_), end="\0"))
        for path in paths(key for key, entry in state.copy().items() if empty_file in entry):
            if path not in added:
                del state[f"index/{path}"]
    return state


def read_settings(repository: Repository, file: Path | None = None) -> State:
    """Read the settings of one file, by default the repository's own."""
    state: State = {}
    if (file := file or repository.common / "config").exists():
        for row in repository.lines("config", f"--file={file}", "--no-includes", "-lz", end="\0"):
            add_setting(state, row)
    return state


def add_setting(state: State, row: str) -> None:
    key, has_value, value = row.partition("\n")
    state[f"config/{key}"] = state.get(f"config/{key}", "") + f"{value if has_value else 'true'}\0"


def empty(kind: str, format_: str) -> str:
    return hashlib.new(format_, f"{kind} 0\0".encode()).hexdigest()


def branch(state: Edits) -> str:
    """Return the ref that a commit would move, which is HEAD itself if that is detached."""
    head = state.get("HEAD") or ""
    return head.removeprefix("ref: ") if head.startswith("ref: ") else "HEAD"


def tip(state: Edits) -> str | None:
    return state.get(branch(state))


def is_ref(key: str) -> bool:
    return key.startswith("refs/") or key in ("HEAD", *_OPERATION_REFS)


def tips(state: Edits) -> set[str]:
    """Return the ids that the refs and the stash name."""
    named = [value for key, value in state.items() if value and is_ref(key)]
    named += (entry.partition(" ")[0] for entry in _stash(state))
    return {value for value in named if not value.startswith("ref: ")}


def paths(keys: Iterable[str], kind: str = "index/") -> list[str]:
    return [key.removeprefix(kind) for key in keys if key.startswith(kind)]


def under_way(state: State) -> State:
    return {key: state[key] for key in filter(UNDER_WAY.fullmatch, state)}


def differing(old: Edits, new: Edits) -> list[str]:
    return sorted({key for key, _ in old.items() ^ new.items() if old.get(key) != new.get(key)})


def edited(state: State, before: Edits, after: Edits) -> State:
    """Return `state` with the values of `after`.

    The stash gains and loses only the entries that it did between `before` and `after`.
    """
    result = {**state, **after}
    if "stash" in after:
        present, old, new = _stash(state), _stash(before), _stash(after)
        entries = [entry for entry in new if entry in present or entry not in old]
        entries += (entry for entry in present if entry not in old)
        result["stash"] = "\n".join(dict.fromkeys(entries)) or None
    return {key: value for key, value in result.items() if value is not None}


def write(
    repository: Repository, present: State, wanted: State, reason: str, settings: Path | None = None
) -> None:
    """Each step leaves each key with its old value or its new one, so a kill loses nothing."""
    keys = differing(present, wanted)
    _write_index(repository, keys, wanted)
    _write_refs(repository, list(filter(is_ref, keys)), present, wanted, reason)
    if "stash" in keys:
        _write_stash(repository, _stash(present), _stash(wanted))
    for path in sorted(paths(keys, "file/"), key=lambda path: f"file/{path}" in wanted):
        root = repository.git_dir if _OWN_FILES.fullmatch(path) else repository.common
        files.write(root, path, wanted.get(f"file/{path}"))
    config = ("config", f"--file={settings or repository.common / 'config'}")
    for key in paths(keys, "config/"):
        if not (values := wanted.get(f"config/{key}", "").split("\0")[:-1]):
            repository.git(*config, "--unset-all", "--", key)
        for number, value in enumerate(values):
            repository.git(*config, "--add" if number else "--replace-all", "--", key, value)


def mark(repository: Repository, should_skip: Callable[[str], bool]) -> None:
    """Mark entries as skip-worktree, for much less than it costs to read the index."""
    rows = repository.lines("ls-files", "-zt", end="\0")
    if given := [row[2:] for row in rows if row[0] == "H" and should_skip(row[2:])]:
        with _keeping_time(repository.git_dir / "index"):
            marking = ("update-index", "-z", "--skip-worktree", "--stdin")
            repository.lines(*marking, given=given, end="\0")


def _write_index(repository: Repository, keys: list[str], wanted: State) -> None:
    nothing = "0" * len(empty("blob", wanted["format"]))
    changed, marked = paths(keys), paths(keys, "skip/")
    rows = [f"0 {nothing}\t{path}" for path in changed]
    for path in changed:
        rows += (f"{entry}\t{path}" for entry in wanted.get(f"index/{path}", "").splitlines())
    merged = [path for path in changed + marked if wanted.get(f"index/{path}", "").endswith(" 0")]
    skipped = [path for path in merged if f"skip/{path}" in wanted]
    shown = {*merged}.intersection(marked).difference(skipped)
    with _keeping_time(repository.git_dir / "index"):
        for options, given in (
            (["--index-info"], rows),
            (["--skip-worktree", "--stdin"], skipped),
            (["--no-skip-worktree", "--stdin"], sorted(shown)),
        ):
            if given:
                repository.lines("update-index", "-z", *options, given=given, end="\0")


@contextlib.contextmanager
def _keeping_time(index: Path) -> Iterator[None]:
    """git trusts an entry that is older than the index, and it has not seen the files here."""
    before = index.stat() if index.exists() else None
    yield
    if before and (after := index.stat()).st_ctime_ns != before.st_ctime_ns:
        os.utime(index, ns=(after.st_atime_ns, before.st_mtime_ns))


def _write_refs(
    repository: Repository, refs: list[str], present: State, wanted: State, reason: str
) -> None:
    removals, moves, links = [], [], {}
    for ref in refs:
        old, new = present.get(ref, ""), wanted.get(ref)
        expected = "" if old.startswith("ref: ") else f" {old}"
        if not new:
            removals.append(f"delete {ref}{expected}")
        elif new.startswith("ref: "):
            links[ref] = new.removeprefix("ref: ")
        else:
            moves.append(f"update {ref} {new}{expected}")
    # One transaction can neither replace `a` by `a/b`, nor move both HEAD and its branch.
    of_head = [move for move in moves if move.startswith("update HEAD ")]
    for commands in (of_head, removals, [move for move in moves if move not in of_head]):
        if commands:
            repository.lines("update-ref", "-m", reason, "--no-deref", "--stdin", given=commands)
    for ref, target in links.items():
        repository.git("symbolic-ref", "-m", reason, ref, target)


def _write_stash(repository: Repository, present: list[str], wanted: list[str]) -> None:
    """git adds only at the top. So what must lie above a new entry is added again, then dropped."""
    if not wanted:
        repository.git("update-ref", "-d", "refs/stash")
        return
    for entry in wanted:
        later = present[present.index(entry) :] if entry in present else []
        if not later or not set(later).isdisjoint(wanted[: wanted.index(entry)]):
            id_, _, message = entry.partition(" ")
            if present and present[-1].startswith(id_):  # git would add nothing
                present.pop()
            repository.git("update-ref", "--create-reflog", "-m", message or "-", "refs/stash", id_)
            present.append(entry)
    for position in reversed(range(len(present))):
        if present[position] not in wanted or present[position] in present[position + 1 :]:
            name = f"refs/stash@{{{len(present) - 1 - position}}}"
            repository.git("reflog", "delete", "--updateref", "--rewrite", name)
            del present[position]


def _stash(state: Edits) -> list[str]:
    return entries.split("\n") if (entries := state.get("stash")) else []
