"""Runs each bash action in a fresh shell, and carries its state to the next."""

from __future__ import annotations

import asyncio
import os
import re
import shutil
import signal
from pathlib import Path

from . import memory
from .capture import Capture, OutputPipe
from .link import Message
from .place import Place
from .processes import Children, describe_exit, send_signal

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
    def __init__(self, files: str, place: Place, children: Children) -> None:
        self._files = files
        self._place = place
        self._children = children
        self._program = shutil.which("bash") or "/bin/bash"
        self._group = 0
        self._earlier_groups: list[int] = []  # those that still have jobs running
        self.state = ""  # a script that recreates the functions and unexported variables

    async def prepare(self) -> None:
        self._group = 0

    async def run(self, request: Message, capture: Capture) -> Message:
        try:
            status = await self._run_to_exit(request["code"], capture)
            self._adopt_saved_state()
        except BlockingIOError:
            for group in self._earlier_groups:
                send_signal(-group, signal.SIGKILL)
            return {"status": "error", "note": _TOO_MANY}
        except OSError as error:
            return {"status": "error", "note": f"bash could not run: {error.strerror}."}
        if status == 0:
            return {"status": "ok"}
        if status > 0:
            return {"status": "error", "cause": f"Exit status {status}."}
        return {"status": "killed", "cause": f"bash {describe_exit(status)}."}

    def interrupt(self) -> None:
        # Not SIGINT: bash starts background jobs with that one ignored.
        if self._group:
            send_signal(-self._group, signal.SIGTERM)

    def kill(self) -> None:
        if self._group:
            send_signal(-self._group, signal.SIGKILL)

    async def _run_to_exit(self, code: str, capture: Capture) -> int:
        self._file("sh").write_bytes(os.fsencode(code))
        self._file("state").write_bytes(os.fsencode(self.state))
        self._file("saved").write_bytes(b"")
        command = [self._program, "-c", _WRAPPER, "bash", self._files, self._place.directory]
        pipe = OutputPipe()
        try:
            self._group = self._children.spawn(command, self._place.environment, pipe.write_end)
        finally:
            os.close(pipe.write_end)
        self._earlier_groups = [g for g in self._earlier_groups if send_signal(-g, 0)]
        self._earlier_groups.append(self._group)
        memory.adjust_score(self._group, memory.EXPENDABLE)
        exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._children.watch(self._group, exited.set_result)
        pipe.attach(capture)
        try:
            return await exited
        finally:
            pipe.detach()

    def _adopt_saved_state(self) -> None:
        """Keep the old state if bash was killed, or replaced by `exec`, before it had saved."""
        saved = os.fsdecode(self._file("saved").read_bytes())
        if not saved.endswith("\0end"):
            return
        place, _, shell = saved.partition("\0\0")
        self._place.directory, *exported = place.split("\0")
        self._adopt_environment(dict(entry.split("=", 1) for entry in exported))
        functions, *declarations, _ = shell.split("\0")
        self.state = functions + "".join(filter(_is_carried, declarations))

    def _adopt_environment(self, exported: dict[str, str]) -> None:
        # bash passes on, but does not list, variables whose names it could not use.
        unlisted = {k: v for k, v in self._place.environment.items() if not k.isidentifier()}
        listed = {k: v for k, v in exported.items() if not _BASH_OWN.fullmatch(k)}
        self._place.environment = {**unlisted, **listed}

    def _file(self, suffix: str) -> Path:
        return Path(f"{self._files}.{suffix}")


def _is_carried(declaration: str) -> bool:
    """Exported variables travel in the environment instead, where Python can change them."""
    match = re.match(r"declare (\S+) (\w+)", declaration)
    return bool(match and "x" not in match[1] and not _BASH_OWN.fullmatch(match[2]))
