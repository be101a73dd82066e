"""The host's double of a private repository.

The sandbox can put anything in its `.git`, so the host's git never runs there. Its data is copied
to a folder that only the host sees, with settings that the host wrote, and git runs on that.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from codeact_cli.git import files, settings, state
from codeact_cli.git.state import ID, State
from codeact_cli.portable.scanner import WRITTEN, FolderScanner, is_folder
from codeact_cli.workspace.folder import Folder, walk
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError, Repository

_THEIR_SETTINGS = "sandbox-config"  # the shadow's name for the private repository's `config`
_MARK = "codeact"  # an empty file, by which the private repository is known again
_FROM_HOST = re.compile(r"user-(?:ignore|attributes)|worktrees/users-.+")
_DATA = re.compile(
    rf"HEAD|(?:CHERRY_PICK|REVERT)_HEAD|index|sharedindex\.{ID}|packed-refs|refs(?:/.+)?"
    rf"|logs/refs/stash|reftable/[^/]+|{_THEIR_SETTINGS}|{state.FILES.pattern}"
)
_WRITTEN = re.compile(f"{_DATA.pattern}|{_FROM_HOST.pattern}")
_FOLDERS = re.compile(rf"refs(?:/.+)?|logs(?:/refs)?|reftable|{state.FOLDERS.pattern}")
_OBJECT_FOLDERS = re.compile(r"objects(?:/[^/]+)?|lfs|lfs/objects(?:/.+)?")
_OBJECT = re.compile(rf"objects/(?:[0-9a-f]{{2}}/[0-9a-f]+|pack/pack-{ID}\.(?:pack|idx))")
_LFS_OBJECT = re.compile(r"lfs/objects/(..)/(..)/(?=\1\2)[0-9a-f]{64}")
_LOCK = re.compile(r"(?:index|HEAD|packed-refs|config|shallow|refs/.+|reftable/.+)\.lock")
# git would take a damaged ref for a removed one, and would open any path in a list of tables.
_WELL_FORMED = {
    re.compile(r"refs/.+"): re.compile(rf"\w+ (?:{ID}|ref: refs/.+)\n?"),
    re.compile(r"reftable/tables\.list"): re.compile(r"\w+ (?:[\w-]+\.\w+\n)*"),
}


class Shadow:
    def __init__(self, tree: Path, git_dir: str, folder: Path) -> None:
        """`git_dir` is the private repository's path within `tree`."""
        self.git_dir = git_dir
        self.repository = Repository(folder, folder, folder)
        self.scanner = FolderScanner(str(tree / git_dir), self._should_enter)
        self._tree = tree
        self._folder = folder
        self._agreed: dict[str, str] = {}  # the files that both have, by the shadow's names
        self._unread: set[str] = set()
        self._copied_objects: set[str] = set()
        self._lfs: dict[str, str] = {}
        for name in ("refs", "objects/info"):
            (folder / name).mkdir(parents=True)
        self.put(_MARK, files.plain(""))

    def set_up(self, format_: str, borrowed: Path | None, *, is_reftable: bool = False) -> State:
        """Write the shadow's settings, and return those that make a repository of this kind."""
        kind = {"core.repositoryformatversion": "1", "core.bare": "false"}
        if format_ != "sha1":
            kind["extensions.objectformat"] = format_
        if is_reftable:
            kind["extensions.refstorage"] = "reftable"
        own = {"core.logallrefupdates": "false", "core.splitindex": "false"}
        own |= {"core.sparsecheckout": "false", "index.sparse": "false"}
        if borrowed:
            files.write(self._folder, "objects/info/alternates", files.plain(f"{borrowed}\n"))
            if any(borrowed.glob("pack/*.promisor")):
                own["remote.any.promisor"] = "true"
        text = settings.as_text({f"config/{k}": f"{value}\0" for k, value in (kind | own).items()})
        files.write(self._folder, "config", files.plain(text))
        return {f"config/{key}": f"{value}\0" for key, value in kind.items()}

    def set_up_as_found(self, borrowed: Path | None) -> None:
        """Set up for a repository that the sandbox made, whose files show its kind."""
        names = [path for path in self.scanner.stats if _OBJECT.fullmatch(path)]
        format_ = "sha256" if any(re.search("[0-9a-f]{62}", name) for name in names) else "sha1"
        self.set_up(format_, borrowed, is_reftable="reftable" in self.scanner.stats)

    def fill(self, user: Repository | None, wanted: State) -> State:
        """Start with the user's index and the bulk of `wanted`. Return what it has of that."""
        has = self.set_up(wanted["format"], user.common / "objects" if user else None)
        has |= {k: v for k, v in wanted.items() if k.startswith(("config/", "format", "HEAD"))}
        bulk = ("refs/heads/", "refs/tags/", "refs/remotes/")
        refs = {k: v for k, v in wanted.items() if k.startswith(bulk) and not v.startswith("ref:")}
        packed = "".join(f"{id_} {ref}\n" for ref, id_ in refs.items())
        texts = {"HEAD": f"{has['HEAD']}\n", "packed-refs": packed}
        for name, text in (texts | {_THEIR_SETTINGS: settings.as_text(has)}).items():
            files.write(self._folder, name, files.plain(text))
        indexes = [*user.git_dir.glob("index"), *user.git_dir.glob("sharedindex.*")] if user else []
        for index in indexes:
            with Folder(index.parent).open_exactly(index.name) as file:
                files.put(self._folder, index.name, file)
                os.utime(self._folder / index.name, ns=(0, os.fstat(file.fileno()).st_mtime_ns))
        return has | refs

    def read(self) -> State:
        found = state.read(self.repository)
        found |= {f"file/{k}": file for k, file in self._agreed.items() if _FROM_HOST.fullmatch(k)}
        return found | state.read_settings(self.repository, self._folder / _THEIR_SETTINGS)

    def write(self, present: State, wanted: State) -> None:
        """Change the shadow, and then the private repository to match."""
        state.write(self.repository, present, wanted, "codeact", self._folder / _THEIR_SETTINGS)
        folders = re.compile(f"{_FOLDERS.pattern}|worktrees(?:/.+)?")
        found = files.read_all(self._folder, _WRITTEN, folders)
        for name in {"refs/heads", "refs/tags", "objects/info", "hooks", "info"} - found.keys():
            with files.made_folder(self._tree, f"{self.git_dir}/{name}"):
                pass
        # HEAD is last, since it makes a folder a repository.
        for name in sorted(state.differing(self._agreed, found), key=lambda name: name == "HEAD"):
            self.put("config" if name == _THEIR_SETTINGS else name, found.get(name))
            if name == "index":  # by its time git judges which entries it can trust
                second = int((self._folder / name).stat().st_mtime)
                with Folder(self._tree).directory(self.git_dir) as parent:
                    os.utime(name, (second, second), dir_fd=parent, follow_symlinks=False)
        self._agreed = found
        files.give_to_owner(self._tree, self.git_dir)

    @property
    def is_orphaned(self) -> bool:
        """Whether the sandbox has removed the private repository, or replaced it."""
        return not os.path.lexists(self._tree / self.git_dir / _MARK)

    def put(self, name: str, file: str | None) -> None:
        files.write(self._tree, f"{self.git_dir}/{name}", file)

    def copy_objects(self, source: Path, name: str) -> None:
        """Copy a folder of objects into the private repository's folder of that name."""
        for path, entry, _ in walk(Folder(source), lambda _: True) if source.is_dir() else ():
            target = f"{name}/{path}"
            is_object = _OBJECT.fullmatch(target.replace(".promisor", ".pack"))
            is_there = target in self.scanner.stats or target in self._copied_objects
            if (is_object or _LFS_OBJECT.fullmatch(target)) and entry.is_file() and not is_there:
                with Folder(source).open_exactly(path) as file:
                    files.put(self._tree, f"{self.git_dir}/{target}", file)
                self._copied_objects.add(target)

    def pull(self, before_news: Callable[[], None]) -> bool:
        """Copy over what the sandbox has written. Return whether any of it was news."""
        with Folder(self._tree).directory(self.git_dir):  # no symlink leads there
            self._unread |= self.scanner.look()
        is_news = any(_LOCK.fullmatch(path) for path in self._unread)
        # What is gone goes first, as a file may take a folder's place.
        for path in sorted(self._unread, key=lambda path: path in self.scanner.stats):
            if _OBJECT.fullmatch(path):
                is_news |= self._pull_object(path)
            elif not path.endswith(".lock") and path != _THEIR_SETTINGS:
                is_news |= self._pull_file(path, before_news)
            self._unread.remove(path)
        return is_news

    @property
    def lock(self) -> str | None:
        return next(filter(_LOCK.fullmatch, self.scanner.stats), None)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the sandbox's git from changing the index, and so from committing or switching."""
        with Folder(self._tree).directory(self.git_dir) as parent:
            os.close(os.open("index.lock", os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
            try:
                yield
            finally:
                os.unlink("index.lock", dir_fd=parent)

    def store_lfs(self, user: Repository | None, objects: Objects) -> dict[str, str]:
        """Keep the LFS files that the user lacks, and return their stored names by path."""
        found = filter(_LFS_OBJECT.fullmatch, self.scanner.stats)
        new = [path for path in found if not (user and (user.common / path).exists())]
        for path in set(new) - self._lfs.keys():
            with Folder(self._tree).open_exactly(f"{self.git_dir}/{path}") as file:
                name = objects.add_file(file)
            if name != os.path.basename(path):  # both are meant to be its SHA-256
                raise GitError(f".git/{path} is damaged")
            self._lfs[path] = name
        return {path: self._lfs[path] for path in new}

    def _should_enter(self, path: str) -> bool:
        return bool(_FOLDERS.fullmatch(path) or _OBJECT_FOLDERS.fullmatch(path))

    def _pull_object(self, path: str) -> bool:
        """No object is removed here, so that what the sandbox prunes can still be brought back."""
        file_stat = self.scanner.stats.get(path)
        if (
            not file_stat
            or is_folder(file_stat)
            or path in self._copied_objects
            or (self._folder / path).exists()
        ):
            return False
        with (
            contextlib.suppress(FileNotFoundError),  # it has just been packed
            Folder(self._tree).open_exactly(f"{self.git_dir}/{path}") as file,
        ):
            files.put(self._folder, path, file)
        return True

    def _pull_file(self, path: str, before_news: Callable[[], None]) -> bool:
        if not _DATA.fullmatch(name := _THEIR_SETTINGS if path == "config" else path):
            return False
        file = files.read(self._tree, f"{self.git_dir}/{path}")
        if file == self._agreed.get(name):
            return False
        forms = [form for names, form in _WELL_FORMED.items() if names.fullmatch(path)]
        is_link = file and file.startswith("link ") and not path.startswith("hooks")
        if file and (is_link or not all(form.fullmatch(file) for form in forms)):
            raise GitError(f".git/{path} is damaged")
        before_news()
        files.write(self._folder, name, file)
        self._agreed.pop(name, None)
        if file:
            self._agreed[name] = file
        if file and name == "index" and (file_stat := self.scanner.stats.get(path)):
            os.utime(self._folder / name, ns=(0, file_stat[WRITTEN]))
        return True
