"""Keeps the kernel's limits, on memory and on the environment, from costing more than they must.

When memory is full, the kernel kills the process with the highest score: its resident size, plus
its adjustment in thousandths of the limit. The supervisor has no adjustment, so it goes last.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

WORKER = 100
EXPENDABLE = 1000

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SMALLEST_WORTHWHILE_COPY = 48 * 1024 * 1024
_LARGEST_VARIABLE = 128 * 1024 - 1
_LARGEST_ENVIRONMENT = 1024 * 1024  # half of the usual limit, which arguments share


def too_large_to_export(environment: Mapping[str, str]) -> list[str]:
    """Return the variables that are so large that no program could be started with them."""
    sizes = {name: len(os.fsencode(f"{name}={value}")) for name, value in environment.items()}
    room, excess = _LARGEST_ENVIRONMENT, []
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room < 0 or sizes[name] > _LARGEST_VARIABLE:
            excess.append(name)
    return excess


def explain_not_exported(names: list[str]) -> str:
    if not names:
        return ""
    return (
        f"Taken out of the environment, as no program could start: {', '.join(names[:10])}. "
        "A variable there may hold 128 KB, and all of them 1 MB. Use a file."
    )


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
