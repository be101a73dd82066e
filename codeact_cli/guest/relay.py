"""Runs as `python -c` in a cloud sandbox: starts the guest without privileges, and relays it.

Services carry text, and may lose some, so the guest's output leaves in numbered lines of base64.
This process ends when the host falls silent, whatever the model's code has done to the guest.
"""

from __future__ import annotations

import base64
import ctypes
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import zlib
from typing import IO, Any

PIECE = 64 * 1024  # of the guest's output, in one line
_NOBODY = 65534
_PR_SET_NO_NEW_PRIVS = 38


def main(boot: str, folders: list[str], processes: int, silence: int) -> None:
    """The first of `folders` is the workspace."""
    guest = _start_guest(boot, folders, processes)
    assert guest.stdin
    threading.Thread(target=_copy_output, args=(guest.stdout, guest.stderr)).start()
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(silence)
    try:
        while data := os.read(0, PIECE):
            signal.alarm(silence)
            guest.stdin.write(data)
            guest.stdin.flush()
    except BrokenPipeError:
        return  # the other thread still has to pass on the guest's last output
    os._exit(0)


def _start_guest(boot: str, folders: list[str], processes: int) -> subprocess.Popen[bytes]:
    options: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
        if os.getuid() == 0:
            os.chown(folder, _NOBODY, _NOBODY)
            options.update(user=_NOBODY, group=_NOBODY, extra_groups=[])
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    return subprocess.Popen([sys.executable, "-I", "-c", boot], cwd=folders[0], **options)


def _copy_output(stdout: IO[bytes], stderr: IO[bytes]) -> None:
    number, pipes = 0, [stderr, stdout]
    while stdout in pipes:
        pipe = select.select(pipes, [], [])[0][0]
        if not (data := os.read(pipe.fileno(), PIECE)):
            pipes.remove(pipe)
            continue
        if pipe is stdout:
            data = b"<%d,%s>" % (number, base64.b64encode(zlib.compress(data, 1)))
            number += 1
        sys.stdout.buffer.write(data + b"\n")
        sys.stdout.buffer.flush()
    os._exit(0)
