"""Reaches an ssh:// engine through the user's own `ssh`, as the `docker` command does.

So their keys, agent, jump hosts and known hosts all apply, which a library would know only in part.
"""

import os
import socket
import subprocess
import tempfile
import threading
from typing import Any
from urllib.parse import urlsplit

import requests.adapters
import urllib3.connection


class SshAdapter(requests.adapters.HTTPAdapter):
    """Each HTTP connection is one `ssh`, which ends when that closes."""

    def __init__(self, address: str) -> None:
        super().__init__()
        url = urlsplit(address)
        remote = ["docker", *(["--host", f"unix://{url.path}"] if url.path.strip("/") else [])]
        command = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "--"]
        command += [f"ssh://{url.netloc}", *remote, "system", "dial-stdio"]
        stderr = self._stderr = tempfile.TemporaryFile()  # noqa: SIM115

        class Connection(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock, theirs = socket.socketpair()
                with theirs:
                    ssh = subprocess.Popen(
                        command,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=stderr,
                        start_new_session=True,  # out of the reach of Ctrl-C
                    )
                threading.Thread(target=ssh.wait, daemon=True).start()

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost", maxsize=4)

    def last_words(self) -> str:
        said = os.pread(self._stderr.fileno(), 1 << 16, 0).decode(errors="replace")
        return said.strip().rpartition("\n")[2]

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        return request.path_url  # whatever proxy the environment names
