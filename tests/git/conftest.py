import os
import shutil
import subprocess

import pytest

from codeact_cli.git.private import PrivateRepositories
from codeact_cli.git.repository_change import RepositoryChange, carry_over, obstacle
from codeact_cli.workspace import repository
from codeact_cli.workspace.objects import Objects

# All that undo has to put back.
PICTURE = """git symbolic-ref -q HEAD || git rev-parse HEAD; git for-each-ref; git ls-files -st
git stash list --format='%H %gs'"""


def sh(folder, script, **environment):
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env={**os.environ, "GIT_EDITOR": "true", **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def is_hidden(path):
    return os.path.basename(path).startswith(".env")


class Session:
    """Stands for the rest of codeact: it copies the files both ways, and runs git in the copy."""

    def __init__(self, workspace, folder, *, git_write=False, borrowing="direct"):
        self.workspace, self.tree = workspace, folder / "tree"
        found = repository.find(workspace)
        outer = found if found and not found.common.is_relative_to(workspace) else None
        self.copy = self.tree / workspace.relative_to(outer.top if outer else workspace)
        self.copy.mkdir(parents=True)
        (folder / "objects").mkdir()
        self.objects = Objects(folder / "objects")
        self.is_absent = is_hidden
        self.git = PrivateRepositories(
            workspace,
            self.tree,
            folder / "own",
            outer=outer,
            git_write=git_write,
            borrowing=borrowing,
            is_absent=lambda path: self.is_absent(path),
        )
        self.mounts = self.git.mounts(tops(workspace))
        self.bring_in()

    def bring_in(self, **options):
        self._copy(self.workspace, self.copy)
        self.git.bring_in(tops(self.workspace), **options)

    def run(self, script):
        """In the sandbox, which has none of the user's global settings."""
        return sh(self.copy, script, GIT_CONFIG_GLOBAL=os.devnull)

    def take(self):
        changes = self.git.take(tops(self.copy), self.objects)
        names = [change.store(self.objects) for change in changes]
        return [RepositoryChange.load(name, self.objects) for name in names]

    def act(self, script):
        """A whole action, of which the user allows everything."""
        self.bring_in()
        self.printed = self.run(script)
        self._copy(self.copy, self.workspace)
        changes = self.take()
        assert obstacle(changes, self.workspace, self.objects) is None
        for change in changes:
            self.carry_over(change)
            self.git.settle(change)
        return changes

    def carry_over(self, change):
        carry_over(change, self.workspace, self.objects)

    def undo(self, changes):
        for change in reversed(changes):
            self.carry_over(change.reversed())

    def remarks(self):
        return " ".join(self.git.remarks())

    def _copy(self, source, target):
        def shown(root):
            found = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
            return {p for p in found if ".git" not in p.parts and not self.is_absent(str(p))}

        for path in shown(target) - shown(source):
            (target / path).unlink()
        for path in shown(source):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / path, target / path)


def tops(root):
    found = (str(path.parent.relative_to(root)) for path in root.rglob(".git"))
    return {"" if top == "." else top for top in found}


@pytest.fixture(autouse=True)
def user_settings(tmp_path, monkeypatch):
    file = tmp_path / "gitconfig"
    file.write_text(
        "[user]\nname = Ann Lée\nemail = ann@example.com\n[init]\ndefaultBranch = main\n"
        '[protocol "file"]\nallow = always\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(file))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    return file


START = """mkdir app lib; echo 1 | tee app/a lib/b; touch app/empty; echo made-up > .env.test
git add .; git commit -qm Start"""


@pytest.fixture
def project(tmp_path):
    (root := tmp_path / "project").mkdir()
    sh(root, f"git init -q; {START}")
    return root


@pytest.fixture
def start(tmp_path):
    sessions = []

    def start(workspace, **options):
        sessions.append(Session(workspace, tmp_path / f"session{len(sessions)}", **options))
        return sessions[-1]

    yield start
    for session in sessions:
        session.git.close()
