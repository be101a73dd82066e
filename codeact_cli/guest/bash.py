"""Runs each bash action in a fresh shell, and carries its state to the next."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

from . import limits
from .capture import Capture, OutputPipe
from .environment import ShellState
from .processes import Children, Report, describe_exit, send_signal

# It is joined into one line, so that bash's messages give the action's own line numbers.
# State is also saved outside the trap, in case the action sets its own.
_WRAPPER = r"""
__codeact_files=$1; cd -- "$2" || exit; shift 2;
__codeact_save() {
  set +eux; local IFS=$'\n' __codeact_name;
  { builtin printf '%s\0' "$PWD";
    for __codeact_name in $(compgen -e); do
      builtin printf '%s=%s\0' "$__codeact_name" "${!__codeact_name}"; done;
    builtin printf '\0'; shopt -p extglob globstar nullglob dotglob; umask -p;
    for __codeact_name in $(compgen -A function); do
      [[ $__codeact_name == __codeact_* ]] || declare -f -- "$__codeact_name"; done;
    for __codeact_name in $(compgen -v); do
      builtin printf '\0'; declare -p -- "$__codeact_name"; done;
    builtin printf '\0end';
  } >|"$__codeact_files.saved";
};
source "$__codeact_files.state" 2>/dev/null;
trap '{ __codeact_save; } 2>/dev/null' EXIT;
eval "$(<"$__codeact_files.sh")";
{ __codeact_status=$?; set +x;
  [[ $(trap -p EXIT) == *__codeact_save* ]] || __codeact_save; } 2>/dev/null;
builtin exit "$__codeact_status"
""".replace("\n", " ")

_TOO_MANY = "The limit on processes was reached, so all background jobs were ended. Try again."
_BASH_OWN = re.compile(
    r"_|__codeact_\w*|BASH\w*|COMP_\w+|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO"
    r"|OPTIND|PIPESTATUS|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)


class Bash:
    def __init__(self, files: str, shell: ShellState, children: Children) -> None:
        self._files = files
        self._shell = shell
        self._children = children
        self._program = shutil.which("bash") or "/bin/bash"
        self._group = 0
        self._earlier_groups: list[int] = []  # those that still have jobs running

    async def run(self, code: str, capture: Capture) -> Report:
        self._group = 0
        try:
            status = await self._run_to_exit(code, capture)
            note = self._adopt_saved_state()
        except BlockingIOError:
            for group in self._earlier_groups:
                send_signal(-group, signal.SIGKILL)
            return Report("error", note=_TOO_MANY)
        except OSError as error:
            return Report("error", note=f"bash could not run: {error.strerror}.")
        except UnicodeEncodeError as error:
            half = ascii(error.object[error.start])
            return Report("error", note=f"Nothing was run: {half} is only half of a character.")
        if status == 0:
            return Report("ok", note=note)
        if status > 0:
            return Report("error", f"Exit status {status}.", note)
        return Report("killed", f"bash {describe_exit(status)}.", note)

    def interrupt(self) -> None:
        # SIGINT would not do, since bash starts background jobs with it ignored.
        if self._group:
            send_signal(-self._group, signal.SIGTERM)

    def kill(self) -> None:
        if self._group:
            send_signal(-self._group, signal.SIGKILL)

    async def _run_to_exit(self, code: str, capture: Capture) -> int:
        self._file("sh").write_bytes(os.fsencode(code))
        self._file("state").write_bytes(os.fsencode("".join(self._shell.declarations)))
        self._file("saved").write_bytes(b"")
        command = [self._program, "-c", _WRAPPER, "bash", self._files, self._shell.directory]
        pipe = OutputPipe()
        try:
            self._group = self._children.spawn(command, self._shell.environment, pipe.write_end)
        finally:
            os.close(pipe.write_end)
        self._earlier_groups = [g for g in self._earlier_groups if send_signal(-g, 0)]
        self._earlier_groups.append(self._group)
        limits.adjust_score(self._group, limits.EXPENDABLE)
        exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._children.watch(self._group, exited.set_result)
        pipe.attach(capture.add)
        try:
            return await exited
        finally:
            pipe.detach()

    def _adopt_saved_state(self) -> str:
        """Take over the state that bash saved, and return a note for the model.

        The old state stays if bash was killed, or replaced by `exec`, before it had saved.
        """
        saved = os.fsdecode(self._file("saved").read_bytes())
        if not saved.endswith("\0end"):
            return ""
        shell = self._shell
        head, _, rest = saved.partition("\0\0")
        shell.directory, *exported = head.split("\0")
        self._adopt_environment(dict(entry.split("=", 1) for entry in exported))
        functions, *declarations, _ = rest.split("\0")
        shell.declarations = [functions, *filter(_is_carried, declarations)]
        excess = limits.too_large_to_export(shell.environment)
        for name in excess:
            shell.declarations.append(f"{name}={shlex.quote(shell.environment.pop(name))}\n")
        return limits.explain_not_exported(excess)

    def _adopt_environment(self, exported: dict[str, str]) -> None:
        # bash passes on, but does not list, variables whose names it could not use.
        unlisted = {k: v for k, v in self._shell.environment.items() if not k.isidentifier()}
        listed = {k: v for k, v in exported.items() if not _BASH_OWN.fullmatch(k)}
        self._shell.environment = {**unlisted, **listed}

    def _file(self, suffix: str) -> Path:
        return Path(f"{self._files}.{suffix}")


def _is_carried(declaration: str) -> bool:
    """Exported variables travel in the environment instead, where Python can change them."""
    match = re.match(r"declare (\S+) (\w+)", declaration)
    return bool(match and "x" not in match[1] and not _BASH_OWN.fullmatch(match[2]))
