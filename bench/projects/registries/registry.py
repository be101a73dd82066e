"""What the stand-ins have in common: the server, the login and the making of archives."""

import abc
import base64
import gzip
import io
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

import trustme

from bench.projects import debian

HOST, USER, PASSWORD = "127.0.0.1", "bench", "made-up-password"
_LOGINS = (
    f"Bearer {PASSWORD}",
    f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}",
)


class Registry(ThreadingHTTPServer, abc.ABC):
    family: ClassVar[str]  # a pattern for the names of Debian's packages of such libraries
    probe: ClassVar[str]  # a command that succeeds if the tool reaches its registry
    probe_files: ClassVar[dict[str, str]] = {}
    request_queue_size = 128

    def __init__(self, libraries: list[str], authority: trustme.CA) -> None:
        self.root = debian.unpacked(libraries, self.family)
        super().__init__((HOST, 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.address = f"{HOST}:{self.server_port}"
        self.url = f"https://{self.address}/"
        self.log: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @classmethod
    def real_one_answers(cls, environment: dict[str, str]) -> bool:
        """The host's own tool is asked, since it knows the address."""
        if not shutil.which(cls.probe.split()[0]):
            return False
        with tempfile.TemporaryDirectory() as folder:
            for name, text in cls.probe_files.items():
                Path(folder, name).write_text(text)
            options = {"cwd": folder, "env": environment, "capture_output": True}
            return subprocess.run(cls.probe.split(), **options).returncode == 0

    @abc.abstractmethod
    def get(self, path: str) -> bytes | None:
        """The file at this path of the registry."""

    @abc.abstractmethod
    def settings(self) -> dict[str, str]:
        """The files in the home folder of a user of this registry."""

    @abc.abstractmethod
    def adapt(self, project: Path, without: list[str]) -> None:
        """Make the project and what is served fit each other."""

    def read_all(self, folder: Path) -> dict[str, bytes]:
        return {name: file.read_bytes() for name, file in debian.files_in(folder, self.root)}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Registry

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0]).lstrip("/")
        if self.headers["Authorization"] not in _LOGINS:
            status, body = 401, b""
        elif ".." in path.split("/") or (body := self.server.get(path)) is None:
            status, body = 404, b""
        else:
            status = 200
        self.send_response(status)
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="bench"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, format: str, *arguments: object) -> None:
        self.server.log.append(format % arguments)


def tar(files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes, so that their hashes hold."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def compress(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=1, mtime=0)
