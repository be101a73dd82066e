"""Carries jobs from one bash to the next, each of which knows only those that it has begun."""

from __future__ import annotations

import re
import shlex
import signal
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .jobs import Jobs

# These take the place of the builtins once there are earlier jobs. bash numbers its own from 1,
# while the model knows them by the numbers that follow those of the earlier ones.
_FUNCTIONS = r"""
__codeact_is_own() {
  __codeact_word=$1
  case $1 in
    %[0-9]*) __codeact_word=%$((${1#%} - __codeact_highest))
      ((${1#%} > __codeact_highest)) && builtin jobs -p "$__codeact_word" &>/dev/null ;;
    %*) builtin jobs -p "$1" &>/dev/null ;;
    *) [[ $__codeact_pids != *" $1 "* ]] ;;
  esac
}
wait() {
  { local -; set +eux; } 2>/dev/null
  local word status=0 __codeact_word
  if [[ $1 == -* || ($# == 0 && $!) ]]; then builtin wait "$@"; return; fi
  if (($# == 0)); then __codeact_ask wait; return; fi
  for word; do
    if __codeact_is_own "$word"; then builtin wait "$__codeact_word"
    else __codeact_ask wait "$word"; fi
    status=$?
  done
  return $status
}
kill() {
  { local -; set +eux; } 2>/dev/null
  local word words=() pids __codeact_word IFS=' '
  for word; do
    if [[ $word != %* ]]; then words+=("$word")
    elif __codeact_is_own "$word"; then words+=("$__codeact_word")
    else pids=$(__codeact_ask pids "$word") || return; words+=($pids); fi
  done
  builtin kill "${words[@]}"
}
jobs() {
  { local -; set +eux; } 2>/dev/null
  __codeact_ask jobs "$__codeact_highest" "$(builtin jobs -l)" "$@"
}
"""
_ASK = "import sys; sys.path += [sys.argv.pop(1)]; from _codeact.worker.jobs import main; main()"
_FIRST_LINE = re.compile(r"\[(\d+)\][+ -] +(\d+) (\S+(?: \S+)*)(?: +\(core dumped\))? +(.*)")
_LATER_PROCESS = re.compile(r" +(\d+) (\S+(?: \S+)*)? {2,}(\| .*)")  # of a pipeline
_LONGEST_NAME = 200


class ListedJob(NamedTuple):
    number: int
    name: str
    statuses: dict[int, int | None]  # of each process, by its id

    @property
    def status(self) -> int | None:
        return None if None in self.statuses.values() else list(self.statuses.values())[-1]


def functions_for(jobs: Jobs, runtime: str, interpreter: str) -> str:
    """Return what a new bash needs in order to reach the jobs that there are."""
    if not jobs.all:
        return ""
    ask = shlex.join([sys.executable, "-Xutf8", "-ISc", _ASK, runtime, runtime, interpreter])
    pids = " ".join(str(pid) for job in jobs.all for pid in job.pids)
    known = f"__codeact_highest={jobs.highest_number} __codeact_pids=' {pids} '"
    return f'{known}\n__codeact_ask() {{ {ask} "$@"; }}\n{_FUNCTIONS}'


def parse_listing(listing: str) -> Iterator[ListedJob]:
    """Read what `jobs -l` has printed."""
    for entry in re.split(r"\n(?=\[\d+\][+ -] +\d+ )", listing):
        first, *rest = entry.split("\n")
        if not (match := _FIRST_LINE.fullmatch(first)):
            continue
        statuses, parts = {int(match[2]): _status_in(match[3])}, [match[4]]
        for line in rest:
            if later := _LATER_PROCESS.fullmatch(
                line
            ):  # It has no status if the first has the same.
                statuses[int(later[1])] = _status_in(later[2] or match[3])
            parts.append(later[3] if later else line)
        yield ListedJob(int(match[1]), job_name(" ".join(parts).rstrip(" &")), statuses)


def job_name(command: str) -> str:
    return " ".join(command.split())[:_LONGEST_NAME]


def _status_in(words: str) -> int | None:
    if words.startswith("Exit "):
        return int(words.split()[1])
    signals = {signal.strsignal(number): 128 + number for number in signal.Signals}
    return None if words.startswith("Stopped") else {"Done": 0, **signals}.get(words)
