"""Runs each bash action in a fresh shell, and carries its state to the next."""

from __future__ import annotations

import asyncio
import itertools
import os
import re
import shlex
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from . import limits
from .bash_jobs import functions_for, job_name, parse_listing
from .capture import Capture, OutputPipe
from .environment import ShellState
from .jobs import Job, Jobs
from .processes import Report, describe_exit, send_signal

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
      [[ $__codeact_name =~ ^(__codeact_.*|wait|kill|jobs)$ ]] || declare -f -- "$__codeact_name";
    done;
    for __codeact_name in $(compgen -v); do
      builtin printf '\0'; declare -p -- "$__codeact_name"; done;
    builtin printf '\0end';
  } >|"$__codeact_files.saved";
  LC_ALL=C builtin jobs -l >|"$__codeact_files.jobs";
};
source "$__codeact_files.state" 2>/dev/null;
trap '{ __codeact_save; } 2>/dev/null' EXIT;
eval "$(<"$__codeact_files.sh")";
{ __codeact_status=$?; set +x;
  [[ $(trap -p EXIT) == *__codeact_save* ]] || __codeact_save; } 2>/dev/null;
builtin exit "$__codeact_status"
""".replace("\n", " ")

_TOO_MANY = "The limit on processes was reached, so all background jobs were ended. Try again."
_SENT_BACK = (
    "The user sent this block to the background, where it runs on as job %{number}. "
    "Its log is {log}, and `wait %{number}` waits for it."
)
_BASH_OWN = re.compile(
    r"_|__codeact_\w*|BASH\w*|COMP_\w+|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO"
    r"|OPTIND|PIPESTATUS|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)


class Bash:
    def __init__(self, interpreter: str, runtime: str, shell: ShellState, jobs: Jobs) -> None:
        self._interpreter = interpreter
        self._runtime = runtime
        self._shell = shell
        self._jobs = jobs
        self._program = shutil.which("bash") or "/bin/bash"
        self._group = 0
        self._earlier_groups: list[int] = []  # those that still have jobs running
        # An action in the background will yet write to its files, so the next gets others.
        self._names = (f"{runtime}/bash-{interpreter}-{number}" for number in itertools.count())
        self._files = next(self._names)
        self._ending: asyncio.Queue[int | None] = asyncio.Queue()  # None for the background
        self._is_stopped = False

    async def run(self, code: str, capture: Capture) -> Report:
        self._group, self._is_stopped, highest = 0, False, self._jobs.highest_number
        try:
            pipe = self._start(code)
            if (status := await self._follow(pipe, capture)) is None:
                return Report("background", note=self._adopt_whole(code, pipe))
            note = "\n".join([self._adopt_saved_state(), *self._adopt_jobs(pipe, highest)]).strip()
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
        self._is_stopped = True
        # SIGINT would not do, since bash starts background jobs with it ignored.
        if self._group:
            send_signal(-self._group, signal.SIGTERM)

    def kill(self) -> None:
        if self._group:
            send_signal(-self._group, signal.SIGKILL)

    def send_to_background(self) -> None:
        self._ending.put_nowait(None)

    def _start(self, code: str) -> OutputPipe:
        state = functions_for(self._jobs, self._runtime, self._interpreter)
        texts = {"sh": code, "state": state + "".join(self._shell.declarations)}
        for suffix, text in {**texts, "saved": "", "jobs": ""}.items():
            self._file(suffix).write_bytes(os.fsencode(text))
        command = [self._program, "-c", _WRAPPER, "bash", self._files, self._shell.directory]
        pipe, children = OutputPipe(), self._jobs.children
        try:
            self._group = children.spawn(command, self._shell.environment, pipe.write_end)
        finally:
            os.close(pipe.write_end)
        self._earlier_groups = [g for g in self._earlier_groups if send_signal(-g, 0)]
        self._earlier_groups.append(self._group)
        limits.adjust_score(self._group, limits.EXPENDABLE)
        return pipe

    async def _follow(self, pipe: OutputPipe, capture: Capture) -> int | None:
        self._ending = asyncio.Queue()
        self._jobs.children.watch(self._group, self._ending.put_nowait)
        pipe.attach(capture.add)
        try:
            return await self._ending.get()
        finally:
            pipe.detach()

    def _adopt_whole(self, code: str, pipe: OutputPipe) -> str:
        number, log = self._jobs.highest_number + 1, self._jobs.new_log(pipe)
        self._jobs.adopt(Job(number, job_name(code), [self._group], log, self._interpreter))
        self._files = next(self._names)
        return _SENT_BACK.format(number=number, log=log.path)

    def _adopt_jobs(self, pipe: OutputPipe, highest: int) -> Iterator[str]:
        """Take over the jobs that bash has listed, and yield words about those that go on."""
        listed = list(parse_listing(self._file("jobs").read_text(errors="replace")))
        if self._is_stopped or not listed:
            return
        log = self._jobs.new_log(pipe)
        for number, name, statuses in listed:
            job = Job(highest + number, name, list(statuses), log, self._interpreter)
            self._jobs.adopt(job, statuses)
            if job.status is None:
                yield f"[{job.number}] {job.pids[-1]} runs on. Its output goes to {job.state.log}"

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
