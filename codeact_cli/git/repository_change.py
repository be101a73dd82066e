"""A change to one repository, which can be stored, made in the user's repository and reversed."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from codeact_cli.core.text import counted, listed, one_line
from codeact_cli.git import commits, files, state
from codeact_cli.git.state import State
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError, Repository, at

_BEING_REMOVED = ".codeact-removed-git"


@dataclass(frozen=True)
class Side:
    """The repository before a change, or after it.

    It keeps the objects that the other side lacks, since git may prune them.
    """

    values: dict[str, str | None]  # by the keys of a State
    needs: list[str]  # the ids that those name
    pack: str | None
    lfs: dict[str, str] = field(default_factory=dict)  # stored names, by path in the git folder

    def add_objects_to(self, repository: Repository, objects: Objects) -> None:
        if self.pack:
            with objects.open(self.pack) as pack:
                command = commits.unpacking_command(pack.read(12))
            with objects.open(self.pack) as pack:
                repository.git(*command, given=pack)
        for path, name in self.lfs.items():
            if not (repository.common / path).exists():
                with objects.open(name) as file:
                    files.put(repository.common, path, file)


@dataclass(frozen=True)
class RepositoryChange:
    top: str  # from the workspace, which is "."; that of an outer repository starts with ".."
    before: Side
    after: Side
    words: str
    first_commits: list[str]  # those of the new commits that have no new parent
    is_undo: bool = False
    new_commits: list[list[str]] = field(default_factory=list)  # each as id, branch and subject

    def store(self, objects: Objects) -> str:
        return objects.add_json(dataclasses.asdict(self))

    @classmethod
    def load(cls, name: str, objects: Objects) -> Self:
        stored = objects.read_json(name)
        return cls(**stored | {side: Side(**stored[side]) for side in ("before", "after")})

    def reversed(self) -> Self:
        return dataclasses.replace(
            self, before=self.after, after=self.before, is_undo=not self.is_undo
        )

    def contents(self) -> Iterator[str]:
        for side in (self.before, self.after):
            yield from filter(None, (side.pack, *side.lfs.values()))

    def describe(self) -> str:
        return self.words

    @property
    def creates(self) -> bool:
        return bool(self.after.values.get("format"))

    @property
    def removes(self) -> bool:
        return bool(self.before.values.get("format"))

    def made_in(self, present: State) -> State:
        return state.edited(present, self.before.values, self.after.values)


def between(
    source: Repository, top: str, old: State, new: State, objects: Objects, lfs: dict[str, str]
) -> RepositoryChange | None:
    """`source` has the objects of both states. An empty state is that of no repository."""
    if not (changed := state.differing(old, new)):
        return None
    keys, checkout = set(changed), {"HEAD", state.branch(old), state.branch(new)}
    if keys & checkout or state.paths(keys):
        keys |= checkout  # the index means something only beside the commit that is checked out
    before = _side(source, keys, old, new, objects, is_checked=False)
    # A clone is taken as git takes one, since many old histories fail today's checks.
    after = _side(source, keys, new, old, objects, is_checked=bool(old))
    made = commits.leading_to(source, state.tips(after.values), state.tips(old)) if old else []
    ids = {commit.id for commit in made}
    first = [commit.id for commit in made if ids.isdisjoint(commit.parents)]
    on_branches = list(_new_commits(source, changed, old, new)) if made else []
    words = ", ".join(_words(changed, old, new, on_branches))
    if top.strip("./"):
        words += f" in {one_line(top, 120)}"
    after = dataclasses.replace(after, lfs=lfs)
    return RepositoryChange(top, before, after, words, first, new_commits=on_branches)


def obstacle(changes: Sequence[RepositoryChange], workspace: Path, objects: Objects) -> str | None:
    """Return why these could not all be made, in order, in the user's repositories."""
    states: dict[str, State] = {}
    moved: dict[str, set[str]] = {}
    try:
        for change in changes:
            repository = _find(workspace, change.top)
            if change.top not in states:
                states[change.top] = _read(repository)
            moved.setdefault(change.top, set()).update(change.after.values)
            _check(change, repository, states[change.top], moved[change.top], objects)
            states[change.top] = {} if change.removes else change.made_in(states[change.top])
    except GitError as error:
        return str(error)
    return None


def carry_over(change: RepositoryChange, workspace: Path, objects: Objects) -> None:
    """Make the change in the user's repository, or what is left to make of it."""
    repository = _find(workspace, change.top)
    _check(change, repository, present := _read(repository), change.after.values, objects)
    if change.removes:
        _remove(workspace, change.top)
        return
    repository = repository or _create(workspace, change)
    try:
        _make(change, repository, present or _read(repository), objects)
    finally:
        files.give_to_owner(repository.common)


def _side(
    source: Repository,
    keys: set[str],
    own: State,
    other: State,
    objects: Objects,
    *,
    is_checked: bool,
) -> Side:
    values = {key: own.get(key) for key in sorted(keys)}
    entries = "\n".join(own.get(f"index/{path}", "") for path in state.paths(keys))
    staged = set(re.findall(rf"^1[02]\d+ ({state.ID})", entries, re.MULTILINE))  # no submodules
    if staged and (tip := state.tip(own)):
        staged -= {row.split()[2] for row in source.lines("ls-tree", "-r", tip)}
    needs = sorted(state.tips(values) | staged)
    if not (wanted := set(needs) - (known := state.tips(other))):
        return Side(values, needs, None)
    with commits.packed(source, wanted, known, is_checked=is_checked) as pack:
        return Side(values, needs, objects.add_file(pack))


def _new_commits(
    source: Repository, keys: list[str], old: State, new: State
) -> Iterator[list[str]]:
    """Yield the id, the branch and the subject of each."""
    for ref in (key for key in keys if key.startswith("refs/heads/") or key == state.branch(new)):
        for commit in commits.leading_to(source, [new[ref]], state.tips(old)) if ref in new else ():
            yield [
                commit.id,
                "" if ref == "HEAD" else ref.removeprefix("refs/heads/"),
                commit.subject,
            ]


def _words(keys: list[str], old: State, new: State, made: list[list[str]]) -> Iterator[str]:
    if not old or not new:
        yield "the new repository" if new else "the removal of the repository"
        return
    if "HEAD" in keys and state.branch(old) != state.branch(new):
        is_detached = state.branch(new) == "HEAD"
        yield f"the switch to {new['HEAD'][:7] if is_detached else _name(new['HEAD'])}"
    yield from _words_for_refs(keys, old, new, made)
    if state.paths(keys) and state.tip(old) == state.tip(new):
        yield "staged changes"
    if "stash" in keys:
        yield "the stash"
    if any(map(state.OPERATION.fullmatch, keys)):
        yield "the operation under way" if state.under_way(new) else "the end of an operation"
    if hooks := [path for path in state.paths(keys, "file/") if path.startswith(("hooks", "info"))]:
        yield listed([f".git/{path}" for path in hooks])
    if settings := state.paths(keys, "config/"):
        yield f"git's settings ({listed(settings)})"


def _words_for_refs(
    keys: list[str], old: State, new: State, made: list[list[str]]
) -> Iterator[str]:
    is_detached = state.branch(old) == state.branch(new) == "HEAD"
    others = []
    for ref in (key for key in keys if state.is_ref(key) and not state.OPERATION.fullmatch(key)):
        if titles := [subject for _, branch, subject in made if ref == _ref_of(branch)]:
            yield f"{counted(len(titles), 'commit')} on {_name(ref)} ({listed(titles)})"
        elif ref != "HEAD" or is_detached:
            verb = "removal" if ref not in new else "move" if ref in old else "creation"
            others.append(f"the {verb} of {_name(ref)}")
    if others:
        yield listed(others, 4)


def _ref_of(branch: str) -> str:
    return f"refs/heads/{branch}" if branch else "HEAD"


def _name(key: str) -> str:
    return one_line(re.sub(r"^(ref: )?(refs/(heads|tags|remotes)/|config/|file/)", "", key), 120)


def _find(workspace: Path, top: str) -> Repository | None:
    folder = Path(os.path.normpath(workspace / top))
    if folder.resolve() != Path(os.path.normpath(workspace.resolve() / top)):
        raise GitError(f"{top} is reached through a symlink")
    return at(folder)


def _read(repository: Repository | None) -> State:
    return state.read(repository) | state.read_settings(repository) if repository else {}


def _check(
    change: RepositoryChange,
    repository: Repository | None,
    present: State,
    moved: Collection[str],
    objects: Objects,
) -> None:
    """`moved` are the keys that this change sets, or one that is to be made before it."""
    before, after = change.before.values, change.after.values
    if not all(map(objects.has, change.contents())):
        raise GitError("its objects are no longer stored")
    if change.creates or change.removes:
        if _has_more(repository, present, before if change.removes else after):
            raise GitError("the repository there has work of yours in it")
        return
    if not present:
        raise GitError("the repository is gone")
    for key in after.keys() - {"stash"}:
        if present.get(key) not in (before[key], after[key]):
            name = _name(key).replace("index/", "the staged ", 1)
            raise GitError(f"{name} has {'moved on' if state.is_ref(key) else 'changed'} since")
    if refs := [key for key in after if state.is_ref(key) and present.get(key) != after[key]]:
        _check_not_in_use(refs, present, after)
        if repository and change.is_undo and change.first_commits:
            containing = [f"--contains={commit}" for commit in change.first_commits[:100]]
            holders = repository.text("for-each-ref", "--format=%(refname)", *containing).split()
            others = [ref for ref in holders if re.match(state.ID, present.get(ref, ""))]
            if names := [_name(ref) for ref in others if ref not in moved]:
                raise GitError(f"{listed(names, 3)} has been built on that")


def _check_not_in_use(refs: list[str], present: State, after: state.Edits) -> None:
    moves_head = "HEAD" in refs or state.branch(present) in refs
    if moves_head and "HEAD" not in after:
        raise GitError(f"{_name(state.branch(present))} has been checked out since")
    if moves_head and state.under_way(present).keys() - after.keys():
        raise GitError("a merge, a rebase or the like is under way")
    for ref in [*refs, state.branch(after)]:
        if f"elsewhere/{ref}" in present:
            raise GitError(f"{_name(ref)} is checked out in another worktree")


def _has_more(repository: Repository | None, present: State, made: state.Edits) -> bool:
    """Whether anyone but codeact has put something in a repository that it makes or removes."""
    from_init = re.compile(
        r"HEAD|config/(extensions\..*|core\.(repositoryformatversion|filemode|bare|symlinks"
        r"|logallrefupdates|ignorecase|precomposeunicode))"
    )
    if any(made.get(key) != present[key] and not from_init.fullmatch(key) for key in present):
        return True
    if not repository:
        return False
    log = ("log", "-g", "--all", "--no-show-signature", "--format=%gd %gs")
    reasons = repository.text(*log).splitlines()
    has_others = any((repository.common / name).exists() for name in ("worktrees", "modules"))
    return has_others or not all(re.match(r"(refs/)?stash@|\S+ codeact", each) for each in reasons)


def _create(workspace: Path, change: RepositoryChange) -> Repository:
    top = workspace / change.top
    with files.made_folder(workspace, os.path.join(change.top, ".git")):
        repository = Repository(top, top / ".git", top / ".git")
    format_ = f"--object-format={change.after.values['format']}"
    repository.git(f"--work-tree={top}", "init", "-q", "--template=", format_)
    return repository


def _remove(workspace: Path, top: str) -> None:
    """The repository is renamed first, so that a kill leaves no half of it."""
    files.remove_tree(workspace, os.path.join(top, _BEING_REMOVED))
    if at(workspace / top):
        with Folder(workspace).directory(top) as folder:
            os.rename(".git", _BEING_REMOVED, src_dir_fd=folder, dst_dir_fd=folder)
        files.remove_tree(workspace, os.path.join(top, _BEING_REMOVED))


def _make(change: RepositoryChange, target: Repository, present: State, objects: Objects) -> None:
    if (wanted := change.made_in(present)) == present:
        return
    for pattern in ("logs", "logs/**/*", "refs/**/*", "objects/*"):
        if link := next(filter(Path.is_symlink, target.common.glob(pattern)), None):
            raise GitError(f"{link.name} in .git is a symlink, which could lead anywhere")
    change.after.add_objects_to(target, objects)
    if "file/shallow" in change.after.values:  # git must know where the history ends
        files.write(target.common, "shallow", wanted.get("file/shallow"))
    commits.check_whole(target, change.after.needs)
    reason = f"codeact{' undo' if change.is_undo else ''}: {one_line(change.words, 100)}"
    try:
        state.write(target, present, wanted, reason)
    except (GitError, OSError):
        with contextlib.suppress(GitError, OSError):
            now = _read(target)
            done = [key for key in change.after.values if now.get(key) == wanted.get(key)]
            state.write(
                target, now, state.edited(now, now, {k: present.get(k) for k in done}), reason
            )
        raise
