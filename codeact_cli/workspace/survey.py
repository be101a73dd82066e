"""Follows the user's folder, and knows what in it the sandbox must not see or change."""

import contextlib
import hashlib
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.spelling import folded, ignores_case, real_path
from codeact_cli.portable.scanner import (
    INODE,
    MODE,
    SIZE,
    WRITTEN,
    FileStats,
    FolderScanner,
    folders_above,
    is_folder,
)
from codeact_cli.workspace import repository, secrets
from codeact_cli.workspace.folder import Cursor, Folder, is_within, read_start
from codeact_cli.workspace.ignore import CACHES, DEPENDENCIES, Patterns, read_patterns

IGNORE_FILE = ".codeactignore"
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_INSTALLATION = (home.PACKAGE, Path(sys.prefix), Path(sys.base_prefix))
_APART = re.compile(
    "(^|/)({}|{})(/|$)".format(
        "|".join(map(re.escape, (".git", *DEPENDENCIES, *CACHES))),
        r"\.codeact-[0-9a-f]{12}",  # a file that is being written
    ),
    re.IGNORECASE,  # Where case is ignored, `.GIT` would become a repository too.
)


def is_apart(path: str) -> bool:
    """Whether the user and the sandbox each have their own there, such as a `.venv`."""
    return bool(_APART.search(path))


class Findings(NamedTuple):
    """What a later survey needs, so that it judges only the paths that have changed since."""

    stats: FileStats
    notable: set[str]  # Each survey judges these anew.
    secret_digests: set[str]


class Survey:
    """Paths are within the workspace. Its methods block, and one thread at a time may call them."""

    def __init__(
        self,
        config: WorkspaceConfig,
        earlier: Findings | None = None,
        part: str = "",
        guarded: Iterable[Path] = (),
    ) -> None:
        """With the path of a `part`, the folders beside that one are not looked into.

        The host runs or obeys the `guarded` files, so no sandbox may change them.
        """
        self.root = root = config.workspace
        if (root / IGNORE_FILE).is_symlink():
            raise UsageError(
                f"{IGNORE_FILE} is a symlink, which could be replaced. Make it a file."
            )
        self.hidden: frozenset[str] = frozenset()
        # The sandbox wrote these, and so it knows what they hold.
        self.written: dict[str, str] = {}
        self._folder = Folder(root)
        self._cursor = Cursor(self._folder)
        self._part = part
        self._origin = config.origin
        self.unhidden = {self._named_to_unhide(path) for path in config.unhide}
        self._private = self._within(_private_files(config))
        trusted = self._within([Path(IGNORE_FILE), *_INSTALLATION, *guarded])
        self._protected = set(map(folded, self._private | trusted))
        self._listed = self._read_list()
        self._secret_files: set[tuple[int, int, int]] = set()
        self._hidden_folders: set[tuple[str, int]] = set()
        self._link_targets: set[str] = set()
        stats, self._notable, self._secret_digests = earlier or Findings({}, set(), set())
        self.scanner = FolderScanner(str(root), self._should_enter, stats)
        self.stats = self.scanner.stats
        self.first_changes = self.refresh(also=self._notable | self._private)

    @property
    def folder(self) -> Folder:
        """The workspace without what is hidden."""
        return Folder(self.root, self.hidden)

    @property
    def findings(self) -> Findings:
        return Findings(self.stats, self._notable, self._secret_digests)

    @property
    def repositories(self) -> set[str]:
        """Each folder that has a .git."""
        return self._folders_with({".git"})

    @property
    def instructed(self) -> set[str]:
        """Each subfolder with instructions for the model."""
        return self._folders_with(INSTRUCTION_FILES) - {""}

    @property
    def dependencies(self) -> set[str]:
        return {path for path in self._notable if os.path.basename(path) in DEPENDENCIES}

    def is_shown(self, path: str) -> bool:
        return path in self.stats and not (is_apart(path) or is_within(path, self.hidden))

    def is_protected(self, path: str) -> bool:
        """Whether the host obeys or runs what is there, or would if something were."""
        return is_within(folded(path), self._protected)

    def leads_to_protected(self, folder: str) -> bool:
        return any(path.startswith(f"{folded(folder)}/") for path in self._protected)

    def refresh(self, also: Collection[str] = ()) -> set[str]:
        """Return the paths that have changed, or whose being hidden has."""
        changed = self.scanner.look(also=also).union(also)
        if IGNORE_FILE in changed:
            self._listed = self._read_list()
            changed |= self.scanner.look(everywhere=True) | self.stats.keys()
        before = self.hidden
        with contextlib.closing(self._cursor):
            self._judge(changed)
        return changed | (before ^ self.hidden)

    def may_unhide(self, path: str) -> bool:
        return not is_within(path, self._private)

    def rejudge(self, path: str) -> set[str]:
        """Like `refresh`, after `unhidden` has gained or lost the path."""
        before, self._link_targets = self.hidden, set()
        changed = self.scanner.look(everywhere=True) | self._notable | self.hidden
        changed |= {each for each in self.stats if is_within(each, {path})}
        with contextlib.closing(self._cursor):
            self._judge(changed)
        return changed | (before ^ self.hidden)

    def close(self) -> None:
        self.scanner.close()

    def _judge(self, changed: Collection[str]) -> None:
        present = [path for path in changed if path in self.stats]
        notable = {path for path in present if _is_landmark(path)}
        present = [path for path in present if not is_apart(path)]
        by_rule = set(filter(self._is_hidden_by_rule, present))
        for path in by_rule:
            self._remember(path)
        suspects = self._suspects(path for path in present if path not in by_rule)
        for path, contents in suspects.items():
            self._remember(path, contents)
        found = by_rule | (suspects.keys() - self._in_git(suspects))
        hidden = {path for path in found if not self._is_excused(path, suspects.get(path))}
        targets = {target for link in hidden for target in self._targets_of(link)}
        self._link_targets |= targets
        # Other threads read these two, so each is replaced in one step.
        self._notable = self._notable.difference(changed) | notable | by_rule | suspects.keys()
        self.hidden = self.hidden.difference(changed) | hidden | targets

    def _is_hidden_by_rule(self, path: str) -> bool:
        if path in self._private or path in self._link_targets:
            return True
        file_stat = self.stats[path]
        if is_folder(file_stat):  # A folder named .env is a virtual environment.
            return self._is_hidden_folder(path, file_stat[INODE])
        is_listed = path != IGNORE_FILE and self._listed and self._listed(path)
        return bool(is_listed) or secrets.is_dotenv(path.rpartition("/")[2])

    def _is_hidden_folder(self, path: str, inode: int) -> bool:
        is_listed = self._listed and self._listed(f"{path}/")
        has_moved = (os.path.basename(path), inode) in self._hidden_folders
        leads_to_shown = any(shown.startswith(f"{path}/") for shown in self.unhidden)
        return bool(is_listed or has_moved) and not leads_to_shown

    def _suspects(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return the files that hold a secret, or are another name or a copy of one that does."""
        found = {}
        for path in sorted(paths):
            file_stat = self.stats[path]
            if not stat.S_ISREG(file_stat[MODE]):
                continue
            contents = self._contents(path)
            marks = secrets.marks_of(contents, is_original=False) if self._secret_digests else ()
            is_copy = not self._secret_digests.isdisjoint(map(_digest, marks))
            is_same = (file_stat[INODE], file_stat[SIZE], file_stat[WRITTEN]) in self._secret_files
            is_double = (is_copy or is_same) and not secrets.is_example(path)
            if is_double or secrets.holds_secret(path, contents):
                found[path] = contents
        return found

    def _remember(self, path: str, contents: bytes | None = None) -> None:
        """Note a secret's identity, so that it stays hidden if it is renamed or copied."""
        file_stat = self.stats[path]
        if is_within(path, self.unhidden):
            return
        if is_folder(file_stat):
            self._hidden_folders.add((os.path.basename(path), file_stat[INODE]))
            return
        self._secret_files.add((file_stat[INODE], file_stat[SIZE], file_stat[WRITTEN]))
        if contents is None and secrets.is_dotenv(os.path.basename(path)):
            contents = self._contents(path)
        if contents and not self._is_excused(path, contents):
            self._secret_digests.update(map(_digest, secrets.marks_of(contents, is_original=True)))

    def _is_excused(self, path: str, contents: bytes | None) -> bool:
        if path in self._private:
            return False
        if is_within(path, self.unhidden):
            return True
        if path not in self.written:
            return False
        return self.written[path] == _digest(contents or self._contents(path))

    def _in_git(self, files: dict[str, bytes]) -> set[str]:
        """Return the files whose very contents git has, such as a library's sample keys."""
        root, known = self.root, set()
        by_top: dict[Path, dict[str, bytes]] = {}
        for path, contents in files.items():
            tops = (top for top in folders_above(path) if f"{top}/.git" in self.stats)
            if path not in secrets.LOGIN_FILES:
                by_top.setdefault(root / next(tops, ""), {})[path] = contents
        for top, held in by_top.items():
            if found := repository.nearest(top):
                known |= _blobs_in(found, held)
        return known

    def _contents(self, path: str) -> bytes:
        file_stat, (above, _, name) = self.stats[path], path.rpartition("/")
        if stat.S_ISREG(file_stat[MODE]) and file_stat[SIZE] <= secrets.LARGEST:
            with contextlib.suppress(OSError):
                return read_start(self._cursor.at(above), name, file_stat[SIZE] + 1)[0]
        return b""

    def _targets_of(self, path: str) -> set[str]:
        """A hidden symlink stands for its target."""
        if not stat.S_ISLNK(self.stats[path][MODE]):
            return set()
        targets = self._within([self.root / path]) & self.stats.keys()
        return {target for target in targets if not is_folder(self.stats[target])}

    def _should_enter(self, path: str) -> bool:
        if self._part and not (is_within(path, {self._part}) or is_within(self._part, {path})):
            return False
        if is_apart(path) or path in self._private:
            return False
        if not (self._listed or self._hidden_folders) or is_within(path, self.unhidden):
            return True
        with contextlib.suppress(OSError):
            return not self._is_hidden_folder(path, os.lstat(self.root / path).st_ino)
        return False

    def _read_list(self) -> Patterns | None:
        any_case = ignores_case(self.root / IGNORE_FILE)
        own = read_patterns(self._folder, IGNORE_FILE, any_case)
        # What the user hides in their own folder is hidden on every branch.
        users = self._origin and read_patterns(Folder(self._origin), IGNORE_FILE, any_case)
        return (lambda path: own(path) or users(path)) if own and users else own or users or None

    def _folders_with(self, names: Collection[str]) -> set[str]:
        found = (path for path in self._notable if os.path.basename(path) in names)
        return {os.path.dirname(path) for path in found if path not in self.hidden}

    def _within(self, paths: Iterable[Path]) -> set[str]:
        """Return the paths that lie in the workspace, both as written and as they resolve."""
        root, found = self.root, set()
        for path in paths:
            written = Path(os.path.normpath(root / path))
            found |= {written, real_path(written)}
        return {str(path.relative_to(root)) for path in found if root in path.parents}

    def _named_to_unhide(self, path: str) -> str:
        if not os.path.lexists(full := self.root / path):
            raise UsageError(f"--unhide names {path}, which is not in the workspace. Check it.")
        return os.path.relpath(full, self.root)


def survey(config: WorkspaceConfig, part: str = "") -> Survey:
    """Return a survey that will not be refreshed."""
    with contextlib.closing(Survey(config, part=part)) as found:
        return found


def _private_files(config: WorkspaceConfig) -> list[Path]:
    """Return the files that hold the secrets that codeact itself is given."""
    own = [home.data_folder(), home.config_file().parent, home.cache_folder()]
    found = list(filter(None, [*own, *config.hidden, config.api_key_file, *config.mcp_config]))
    if origin := config.origin:
        found += [x.relative_to(origin) for x in map(real_path, found) if origin in x.parents]
    return found


def _blobs_in(found: repository.Repository, files: dict[str, bytes]) -> set[str]:
    algorithm = "sha256" if found.text("rev-parse", "--show-object-format") == "sha256" else "sha1"
    names = [
        (hashlib.new(algorithm, b"blob %d\0%s" % (len(form), form)).hexdigest(), path)
        for path, contents in files.items()
        for form in {contents, contents.replace(b"\r\n", b"\n")}
        if form
    ]
    asked = "".join(f"{name}\n" for name, _ in names).encode()
    with contextlib.suppress(repository.GitError):
        answers = found.git("cat-file", "--batch-check", given=asked).decode()
        return {path for name, path in names if f"{name} blob" in answers}
    return set()


def _is_landmark(path: str) -> bool:
    return path.rpartition("/")[2] in (".git", *DEPENDENCIES, *INSTRUCTION_FILES)


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
