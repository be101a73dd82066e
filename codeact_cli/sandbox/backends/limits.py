"""Limits memory and processes without a daemon, as far as the system lets this user."""

import contextlib
import os
import secrets
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from codeact_cli.sandbox.backends import MAX_PROCESSES


@dataclass(frozen=True)
class Limits:
    extent: str  # in words
    is_whole: bool = True
    before: list[str] = field(default_factory=list)  # goes before the jail's command
    inside: str = ""  # shell commands for the start of the jail
    groups: list[Path] = field(default_factory=list)  # to create, and to remove afterwards


def find_limits(memory: int) -> Limits:
    return _by_own_cgroups(memory) or _by_systemd(memory) or _by_resource_limits(memory)


def _by_own_cgroups(memory: int) -> Limits | None:
    """Only version 1 lets a process make a group below the one that it is in."""
    with contextlib.suppress(OSError, KeyError):
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
        name = f"codeact-{secrets.token_hex(4)}"
        groups = [Path(f"/sys/fs/cgroup/{kind}{own[kind]}", name) for kind in ("memory", "pids")]
        if all(os.access(group.parent, os.W_OK) for group in groups):
            for_memory, for_pids = (shlex.quote(str(group)) for group in groups)
            script = f"""mkdir {for_memory} {for_pids}
                echo {memory} >{for_memory}/memory.limit_in_bytes
                echo 0 >{for_memory}/memory.swappiness
                echo {MAX_PROCESSES} >{for_pids}/pids.max
                echo $$ >{for_memory}/cgroup.procs; echo $$ >{for_pids}/cgroup.procs; exec "$@"
            """
            before = ["/bin/sh", "-ec", script, "sh"]
            return Limits("cgroups limit its memory and processes", before=before, groups=groups)
    return None


def _by_systemd(memory: int) -> Limits | None:
    bus = f"XDG_RUNTIME_DIR={os.environ.get('XDG_RUNTIME_DIR', '')}"
    scope = ["env", bus, "systemd-run", "--scope", "--quiet", *(["--user"] if os.getuid() else [])]
    for limit in (f"MemoryMax={memory}", "MemorySwapMax=0", f"TasksMax={MAX_PROCESSES}"):
        scope += ["--property", limit]
    # Without this, systemd ends the whole scope when one process runs out of memory.
    scope += ["--property", "OOMPolicy=continue"]
    if subprocess.run([*scope, "true"], capture_output=True).returncode:
        return None
    return Limits("a systemd scope limits its memory and processes", before=scope)


def _by_resource_limits(memory: int) -> Limits:
    processes = "the number of processes is" if os.getuid() else "for root, processes are not"
    extent = f"memory is limited for each process but not in total, and {processes} limited"
    return Limits(extent, False, inside=f"ulimit -d {memory // 1024} -u {MAX_PROCESSES}")
