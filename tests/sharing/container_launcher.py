"""Runs in the shared container, and starts each guest in fresh namespaces of it.

A guest gets what a container of its own would give it: a root that nobody has written to, its
mounts, process 1, a loopback and no capability. Only the limits are shared.
"""

import asyncio  # noqa: F401  # each guest would import it
import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
from pathlib import Path

ROOT = "/mnt/root"
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1
PR_CAPBSET_DROP, CAPABILITY_VERSION = 24, 0x20080522
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind="", flags=0, options=""):
    source, target, kind, options = map(os.fsencode, (source, target, kind, options))
    check(libc.mount(source, target, kind, ctypes.c_ulong(flags), options))


def bind(source, target, writable):
    place = Path(ROOT + target)
    if not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.mkdir() if os.path.isdir(source) else place.touch()
    mount(source, place, flags=MS_BIND | MS_REC)
    if not writable:
        mount(source, place, flags=MS_BIND | MS_REMOUNT | MS_RDONLY)


def enter_fresh_root(request):
    mount("tmpfs", "/mnt", "tmpfs")
    for folder in (ROOT, "/mnt/upper", "/mnt/work"):
        os.mkdir(folder)
    mount("overlay", ROOT, "overlay", options="lowerdir=/,upperdir=/mnt/upper,workdir=/mnt/work")
    mount("proc", f"{ROOT}/proc", "proc")
    for path in ("/dev", "/sys"):
        bind(path, path, writable=False)
    for path in ("/tmp", "/dev/shm", request["runtime"]):
        os.makedirs(ROOT + path, exist_ok=True)
        mount("tmpfs", ROOT + path, "tmpfs")
    for source, target, writable in request["mounts"]:
        bind(f"/host{source}", target, writable)
    os.chroot(ROOT)
    os.remove("/etc/hosts")
    os.symlink(f"{request['runtime']}/hosts", "/etc/hosts")
    if not os.path.exists("/workspace"):
        os.symlink(request["workspace"], "/workspace")
    os.chdir(request["workspace"])


def give_up_privileges(user, group):
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        check(libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0))
    os.setgid(group)
    os.setuid(user)
    check(libc.capset(struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24)))


def run_guest(request):
    enter_fresh_root(request)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    give_up_privileges(*request["user"])
    exec(request["source"], {"__name__": "__main__"})


def serve(connection):
    """The guest lasts until it ends or the host stops sending. Then the connection closes."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWNET | os.CLONE_NEWIPC)
    if not (guest := os.fork()):
        connection.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        run_guest(request)
    for stream in streams:
        os.close(stream)
    select.select([connection, os.pidfd_open(guest)], [], [])
    os.kill(guest, signal.SIGKILL)
    os.waitpid(guest, 0)
    os._exit(0)


def main(address):
    listener = socket.create_server(address, family=socket.AF_UNIX)
    os.chmod(address, 0o666)
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel reaps the forks
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            serve(connection)
        connection.close()


if __name__ == "__main__":
    main(sys.argv[1])
