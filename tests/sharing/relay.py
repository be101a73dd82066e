"""Stands in for the `codeact` command, which `warm_command.py` runs. It imports next to nothing."""

import _signal as signal
import _socket as socket
import fcntl
import marshal
import os
import struct
import sys
import termios

if __name__ == "__main__":
    if os.isatty(0):  # The fork can take the terminal only once this process has let go of it.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        fcntl.ioctl(0, termios.TIOCNOTTY)
    server = socket.socket(socket.AF_UNIX)
    server.connect(f"{sys.argv[0]}.sock")
    request = marshal.dumps((sys.argv[1:], os.getcwd(), dict(os.environ)))
    streams = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("3i", 0, 1, 2))
    server.sendmsg([b"%8d" % len(request)], [streams])
    server.sendall(request)
    os.closerange(0, 3)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: server.send(bytes([received])))
    status = server.recv(1) or b"\xff"
    server.recv(1)  # until the fork has gone
    os._exit(status[0])
