"""Runs the user's own git and gh with their logins, and with nothing that the model can write."""

import asyncio
import contextlib
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.text import listed
from codeact_cli.git import state
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.workspace.folder import is_within
from codeact_cli.workspace.repository import Repository, users_environment
from codeact_cli.workspace.survey import is_apart

_LONGEST_RUN = 30 * 60
# None of these has a say in where a fetch or a push goes, or in what it runs.
_HARMLESS = re.compile(
    r"(user|author|committer|alias|branch|color|advice|commit|diff|difftool|merge|mergetool|rebase"
    r"|pull|rerere|status|log|format|pretty|blame|init|i18n|apply|stash|checkout|tag)\..+"
    r"|core\.(autocrlf|eol|safecrlf|whitespace|hookspath|editor|pager|\w+file)"
    r"|push\.(default|autosetupremote)|fetch\.prune"
)
_NAMES_A_PROGRAM = re.compile(
    r"credential\.(.+\.)?helper|core\.(sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|lfs\.customtransfer\..+|remote\..+\.(url|pushurl|uploadpack|receivepack)|gpg\..*program"
)
_PROGRAM_VARIABLES = (
    *("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "SSH_ASKPASS", "GIT_PROXY_COMMAND"),
    *("GIT_EXEC_PATH", "GH_CONFIG_DIR"),
)
_TRACING = ("GIT_TRACE", "GIT_CURL_VERBOSE", "GH_DEBUG")  # A trace would show the login.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}


class RemoteError(CodeactError):
    """The host did not, or could not, reach a remote."""


class Printed(NamedTuple):
    status: int
    stdout: str
    stderr: str


class HostPrograms:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def check(self, repository: Repository) -> None:
        """Raise RemoteError if the model could sway what git runs. This does blocking I/O."""
        journal = self._sandbox.exchange.copy.journal
        changed = (key for change in journal.git_changes for key in change.after.values)
        if keys := [x for x in state.paths(changed, "config/") if not _HARMLESS.fullmatch(x)]:
            raise RemoteError(
                f"this session has changed git's settings ({listed(keys)}). "
                "The user can check them, and go on with -c"
            )
        named = {name: os.environ.get(name, "") for name in _PROGRAM_VARIABLES}
        named["ssh"] = "~/.ssh"
        rows = repository.lines("config", "--show-origin", "-lz", end="\0")
        for origin, row in zip(rows[::2], rows[1::2], strict=True):
            key, _, value = row.partition("\n")
            file = origin.removeprefix("file:")
            if os.path.isabs(file) and self._is_writable(file) and not _HARMLESS.fullmatch(key):
                raise _swayed(f"git's {key}", file)
            if _NAMES_A_PROGRAM.fullmatch(key):
                self._check_paths(f"git's {key}", value)
        for name, value in named.items():
            self._check_paths(name, value)

    async def run(
        self, argv: Sequence[str], given: str = "", variables: Mapping[str, str] | None = None
    ) -> Printed:
        """It runs in an empty folder and with no terminal, so a relative path finds nothing."""
        environment = {k: v for k, v in users_environment().items() if not k.startswith(_TRACING)}
        path = (x for x in os.get_exec_path() if os.path.isabs(x) and not self._is_writable(x))
        environment |= {**_UNATTENDED, "PATH": os.pathsep.join(path), **(variables or {})}
        with tempfile.TemporaryDirectory(prefix="codeact-") as empty:
            try:
                process = await asyncio.create_subprocess_exec(
                    *argv,
                    cwd=empty,
                    env={**environment, "GIT_WORK_TREE": empty},
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.PIPE,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise RemoteError(f"{argv[0]} is not installed on the user's machine") from None
            try:
                async with asyncio.timeout(_LONGEST_RUN):
                    printed = await process.communicate(os.fsencode(given))
            except TimeoutError:
                raise RemoteError(f"{argv[0]} took over {_LONGEST_RUN // 60} minutes") from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGTERM)  # on which git drops its locks
        return Printed(process.returncode or 0, *map(os.fsdecode, printed))

    def _check_paths(self, setting: str, value: str) -> None:
        if path := next(filter(self._is_writable, _paths_in(value)), None):
            raise _swayed(setting, path)

    def _is_writable(self, path: str) -> bool:
        sandbox = self._sandbox
        mounts = [shared.source for shared in sandbox.spec.options.mount if shared.writable]
        for place in {Path(os.path.normpath(path)), Path(os.path.realpath(path))}:
            if any(map(place.is_relative_to, mounts)):
                return True
            if place.is_relative_to(sandbox.folder.root):
                inner = str(place.relative_to(sandbox.folder.root))
                is_guarded = is_within(inner, sandbox.hidden) or sandbox.survey.is_protected(inner)
                if not (is_apart(inner) or is_guarded):
                    return True
        return False


def _paths_in(command: str) -> Iterator[str]:
    words = [command, *re.split(r"""[\s'"=;&|()]+""", command)]
    with contextlib.suppress(ValueError):
        words += shlex.split(command)
    for word in words:
        bare = re.sub(r"^(!|file://|-\w)", "", word)
        if os.path.isabs(path := os.path.expanduser(os.path.expandvars(bare))):
            yield path


def _swayed(setting: str, path: str) -> RemoteError:
    return RemoteError(
        f"{setting} depends on {path}, which the model can write. The user can move that elsewhere"
    )
