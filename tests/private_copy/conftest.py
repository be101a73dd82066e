"""A real private copy with a real session's log. A test writes in it as a sandbox would."""

import contextlib
import os
import subprocess

import pytest

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import events
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo import timeline
from codeact_cli.undo.session_journal import SessionJournal, recover, recover_others


def ignore(_):
    pass


def git(folder, *words, check=True):
    who = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *who, *words], cwd=folder, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def names(root):
    found = (path.relative_to(root) for path in root.rglob("*") if not path.is_dir())
    return {str(path) for path in found if ".git" not in path.parts}


class Sitting:
    """One turn of a session, from the taking of its copy to the return."""

    def __init__(
        self, workspace, name="one", holds_back=False, access="direct", guarded=(), **options
    ):
        self.config = WorkspaceConfig(workspace=workspace, **options)
        stored = store.StoredSession(name, workspace)
        recover_others(stored, ignore)
        if stored.log.exists():
            recover(log := SessionLog.reopen(stored, ignore), ignore)
        else:
            log = SessionLog.create(name, workspace, ignore)
        if holds_back and not log.history.copied:
            log.record(events.Copied())
        self.log = log
        self.copy = PrivateCopy(self.config, SessionJournal(log, log.record), guarded)
        self.copy.open(access, self.config.max_copy)
        self.too_large = self.copy.reserve_too_large()
        self.copy.fill()
        self.root = self.copy.root
        if not log.history.unfinished_plan:
            log.record(events.Asked("task"))
            log.record(events.Checkpointed(time=1))

    def exchange(self, **options):
        """Return what the user and the model are told."""
        self.copy.exchange(**options)
        remarks, self.copy.folders.remarks = self.copy.folders.remarks, []
        return "\n".join(remarks)

    def close(self):
        if self.copy:
            self.copy.exchange()
            self.copy.close()
            self.log.close()
            self.copy = None

    def undo(self):
        self.close()
        timeline.undo(self.config, self.log.stored.id, ignore)


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEACT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (folder := tmp_path / "work").mkdir()
    return folder.resolve()


@pytest.fixture
def sit(work):
    with contextlib.ExitStack() as cleanup:
        yield lambda *name, **options: cleanup.enter_context(
            contextlib.closing(Sitting(work, *name, **options))
        )
