"""Steers the kernel's choice of whom to kill when the sandbox's memory is full.

The kernel kills the process with the highest score: its resident size, plus its adjustment
in thousandths of the limit. The supervisor has no adjustment, so it goes last.
"""

from __future__ import annotations

import contextlib
import os

WORKER = 100
EXPENDABLE = 1000

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SMALLEST_WORTHWHILE_COPY = 48 * 1024 * 1024


def adjust_score(pid: int, adjustment: int) -> None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as file:
        file.write(str(adjustment))


def spare_adjustment(limit: int) -> int:
    """The adjustment that drops a new spare only if its private pages are what fills memory.

    Memory is full when worker + others + the spare's private pages = limit. So those pages
    are worth reclaiming exactly when the worker is still smaller than `ceiling` below. Giving
    the spare the score that the worker has at that size lets the kernel decide, with no race.
    """
    try:
        worker, in_use = _own_size(), _size_of_all()
    except (OSError, KeyError):
        return WORKER
    limit = min(limit, os.sysconf("SC_PHYS_PAGES") * _PAGE)
    worthwhile = max(limit // 16, _SMALLEST_WORTHWHILE_COPY)
    if worker < worthwhile:
        return WORKER
    ceiling = limit - max(in_use - worker, 0) - worthwhile
    return min(WORKER + max(ceiling - worker, 0) * 1000 // limit, EXPENDABLE)


def _own_size() -> int:
    """The anonymous memory of this process: what a fork shares, copy on write."""
    with open("/proc/self/statm") as file:
        _, resident, file_backed = map(int, file.read().split()[:3])
    return (resident - file_backed) * _PAGE


def _size_of_all() -> int:
    """The memory in the sandbox that the kernel cannot reclaim."""
    version_1 = os.path.isdir("/sys/fs/cgroup/memory")
    with open(f"/sys/fs/cgroup{'/memory' if version_1 else ''}/memory.stat") as file:
        counters = dict(line.split() for line in file)
    return int(counters["rss" if version_1 else "anon"]) + int(counters["shmem"])
