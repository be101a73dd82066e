"""The bubblewrap back end: Linux namespaces, with no daemon and no image."""

import contextlib
import os
import secrets
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Finding
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.backends import LAUNCH, MAX_PROCESSES, NOBODY, Backend, GuestProcess
from codeact_cli.sandbox.backends.bubblewrap.cached_python import (
    default_environment,
    ensure_environment,
)
from codeact_cli.sandbox.backends.bubblewrap.jail import (
    OWN,
    check_usable,
    jail_command,
    jail_environment,
    knows,
)
from codeact_cli.sandbox.backends.child import removal_of, spawn
from codeact_cli.sandbox.mounts import WORKSPACE, Mount
from codeact_cli.sandbox.recipe import Layer
from codeact_cli.wire.messages import HOSTS

_OWN_LIMIT = 'cat "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/memory.max"'


@dataclass(frozen=True)
class Limits:
    """The limits on memory and processes that this user can set without a daemon."""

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
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = dict(line.split(":", 2)[1:] for line in lines)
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
    if not os.path.isdir("/run/systemd/system"):
        return None
    bus = f"XDG_RUNTIME_DIR={os.environ.get('XDG_RUNTIME_DIR', '')}"
    scope = ["env", bus, "systemd-run", "--scope", "--quiet", *(["--user"] if os.getuid() else [])]
    for limit in (f"MemoryMax={memory}", "MemorySwapMax=0", f"TasksMax={MAX_PROCESSES}"):
        scope += ["--property", limit]
    # Without a policy, systemd 253 ends the whole scope when one process runs out of memory,
    # and later ones expand variables in the command. Older ones refuse these options.
    survive = ["--property", "OOMPolicy=continue"]
    for options in ([*survive, "--expand-environment=no"], survive, []):
        before = [*scope, *options, "env", "-u", "XDG_RUNTIME_DIR"]
        trial = subprocess.run([*before, "sh", "-c", _OWN_LIMIT], capture_output=True, text=True)
        if trial.stdout.strip().isdigit():  # it accepts limits even where it cannot set them
            return Limits("a systemd scope limits its memory and processes", before=before)
    return None


def _by_resource_limits(memory: int) -> Limits:
    processes = "the number of processes is" if os.getuid() else "for root, processes are not"
    extent = f"memory is limited for each process but not in total, and {processes} limited"
    return Limits(extent, False, inside=f"ulimit -d {memory // 1024} -u {MAX_PROCESSES}")


class BubblewrapBackend(Backend):
    remedy = "`codeact doctor` checks the set-up."
    can_mount = can_run_services = True

    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        check_usable()
        self._memory = config.memory
        self.has_network = self.shares_loopback = config.network == "full"
        self.image = str(ensure_environment(layers, emit))
        self.plain_image = str(default_environment())

    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess:
        limits = await in_thread(find_limits, self._memory)
        disk = tempfile.mkdtemp(prefix="codeact-", dir="/var/tmp")  # /tmp is often in memory
        own = ["--ro-bind", self.image, OWN, "--bind", disk, "/var/tmp"]
        sizes = {"/tmp": self._memory // 4, "/dev/shm": 64 << 20, self.folders.runtime: 64 << 20}
        for folder, size in sizes.items():
            own += _tmpfs(folder, size)
        clean_up = [*removal_of(disk), *(["rmdir", str(group)] for group in limits.groups)]
        staging: list[str] = []
        if any(_is_out_of_reach(mount.source) for mount in mounts):
            stage = tempfile.mkdtemp(prefix="codeact-")
            staging, mounts = _staged(mounts, stage)
            clean_up.append(["rmdir", stage])
        command = [*limits.before, *staging, *jail_command(*own, network=self.has_network)]
        if limits.groups:  # the worker reads there how full the memory is
            command += ["--ro-bind", str(limits.groups[0]), "/sys/fs/cgroup/memory"]
        if not self.has_network:
            command += ["--symlink", f"{self.folders.runtime}/{HOSTS}", "/etc/hosts"]
        if self.service_owner:
            command += ["--uid", str(NOBODY), "--gid", str(NOBODY), "--dir", WORKSPACE]
        if self.folders.workspace != WORKSPACE:
            command += ["--symlink", self.folders.workspace, WORKSPACE]
        for mount in mounts:
            command += [
                "--bind" if mount.writable else "--ro-bind",
                str(mount.source),
                mount.target,
            ]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", self.folders.workspace]
        command += ["bash", "-c", limits.inside + LAUNCH, python_source]
        return await spawn(command, jail_environment(), clean_up)

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        check_usable()
        version = subprocess.run(["bwrap", "--version"], capture_output=True, text=True).stdout
        yield Finding("engine", "ok", version.strip())
        limits = find_limits(config.memory)
        extent = f"{limits.extent}; nothing limits CPU"
        if limits.is_whole:
            yield Finding("memory", "ok", extent)
        else:
            remedy = "For whole limits, log in through systemd with cgroup v2, or use Docker."
            yield Finding("memory", "warning", f"{extent}. {remedy}")
        if not default_environment().exists():
            remedy = "Make it with `codeact sandbox build`."
            yield Finding("image", "warning", f"The sandbox's Python is not here yet. {remedy}")


def _is_out_of_reach(source: Path) -> bool:
    """bubblewrap gives up root's right to enter other users' folders before it mounts anything."""
    above = (folder.stat() for folder in source.parents if folder.exists())
    return not os.getuid() and any(s.st_uid and not s.st_mode & stat.S_IXOTH for s in above)


def _staged(mounts: list[Mount], stage: str) -> tuple[list[str], list[Mount]]:
    """Return a command that mounts the unreachable sources in `stage`, and the new mounts.

    Only the children of that command see what it mounts.
    """
    steps = [["mount", "-t", "tmpfs", "-o", "mode=700", "none", stage]]
    reachable: list[Mount] = []
    for mount in mounts:
        source = mount.source
        if _is_out_of_reach(source):
            mount = replace(mount, source=Path(stage, str(len(reachable))))
            steps.append(["mkdir" if source.is_dir() else "touch", str(mount.source)])
            steps.append(["mount", "--rbind", str(source), str(mount.source)])
        reachable.append(mount)
    script = "; ".join([*map(shlex.join, steps), 'exec "$@"'])
    return ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, "sh"], reachable


def _tmpfs(target: str, size: int) -> list[str]:
    """Before version 0.7 of bubblewrap, only the limit on memory bounds a tmpfs."""
    sizing = ["--size", str(size)] if knows("--size") else []
    return [*sizing, "--tmpfs", target]
