"""Runs `codeact` in a fork of a process that has imported it, which saves a second each time.

`relay.py` takes the command's place. It hands its arguments, environment, folder and streams
to the server here, passes on its signals, and ends with the fork's exit status.
"""

import atexit
import contextlib
import fcntl
import functools
import gc
import importlib
import marshal
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import typer.main

import codeact_cli
from codeact_cli.cli import main
from codeact_cli.cli.app import app
from tests.harness import bare_environment
from tests.sharing import shared_container

_RELAY = Path(__file__).with_name("relay.py")
# These run elsewhere, or import a library that is slow and that few tests need.
_NOT_PRELOADED = {"__main__", "guest", "scripts", "harbor", "cloud", "kubernetes"}
_LIBRARIES = ("httpcore2", "anyio._backends._asyncio", "platformdirs")  # imported on first use


@contextlib.contextmanager
def serving(folder, *, borrows):
    """Yield the program to run. With `borrows`, sessions use the shared container of `folder`."""
    command = folder / "codeact"
    command.write_text(f"#!{sys.executable} -IS\n{_RELAY.read_text()}")
    command.chmod(0o755)
    with socket.create_server(f"{command}.sock", family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno()), folder if borrows else ""],
            cwd=Path(__file__).parents[2],
            env=bare_environment(),
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    with server:
        yield str(command)


def _preload(package):
    for found in pkgutil.iter_modules(package.__path__):
        if found.name not in _NOT_PRELOADED:
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            if found.ispkg:
                _preload(module)


def _reap(*_):
    """Waiting for the forks adds their processor time to that of the tests."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_for_each(listener):
    """Return in each fork, with its connection. The server ends when its input closes."""
    signal.signal(signal.SIGCHLD, _reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _take_over(connection):
    """Become the process that the relay was started as."""
    size, streams, _, _ = socket.recv_fds(connection, 8, 3)
    request = connection.recv(int(size), socket.MSG_WAITALL)
    sys.argv[1:], folder, environment = marshal.loads(request)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    sys.stdin = sys.__stdin__ = os.fdopen(0, errors="surrogateescape", closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, closefd=False)


def _raise_signals(connection):
    while number := connection.recv(1):
        os.kill(os.getpid(), number[0])
    os.kill(os.getpid(), signal.SIGKILL)  # as the relay was


def _run(connection):
    threading.Thread(target=_raise_signals, args=[connection], daemon=True).start()
    try:
        main()
    except SystemExit as ending:
        connection.sendall(bytes([ending.code or 0]))


def _leave():
    """Freeing all that was imported would copy every page of it."""
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    del sys.path[0]  # the command does not have its folder there
    atexit.register(_leave)  # before all the others, so that it runs after them
    descriptor, container_folder = sys.argv[1:]
    if container_folder:
        shared_container.borrowing(Path(container_folder)).start()
    gc.disable()
    _preload(codeact_cli)
    for library in _LIBRARIES:
        importlib.import_module(library)
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(app)  # making the flags of every command is a third of a short run
    gc.freeze()
    gc.enable()
    relay = _fork_for_each(socket.socket(fileno=int(descriptor)))
    _take_over(relay)
    _run(relay)
