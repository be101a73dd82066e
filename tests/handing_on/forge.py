"""A git server on loopback: the real git behind TLS and ssh, LFS, and enough of GitHub for gh."""

import asyncio
import base64
import contextlib
import json
import os
import shlex
import socketserver
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import asyncssh
import trustme

TOKEN = "made-up-token-3f9a1c"
_LOGIN = "Basic " + base64.b64encode(f"ann:{TOKEN}".encode()).decode()


class Forge:
    def __init__(self, folder):
        self.folder, self.bare = folder, folder / "ann/shop.git"
        self.requests, self.lfs, self.pull_requests = [], {}, []
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.bare], check=True)
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        self._cleanup = contextlib.ExitStack()
        web = self._serve(ThreadingHTTPServer(("127.0.0.1", 0), _Git), context)
        self.host = f"127.0.0.1:{web.server_port}"
        self.url = f"https://{self.host}/ann/shop.git"

    def serve_api(self):
        """Return the socket for gh's `http_unix_socket`."""
        path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/api"
        self._serve(socketserver.ThreadingUnixStreamServer(path, _Api))
        return path

    def serve_ssh(self, key_file):
        """Write a key that it takes, and return the repository's address."""
        key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()
        key.write_private_key(key_file)
        key_file.chmod(0o600)

        async def listen():
            return await asyncssh.listen(
                "127.0.0.1",
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                authorized_client_keys=asyncssh.import_authorized_keys(
                    key.export_public_key().decode()
                ),
                process_factory=_run_git,
                encoding=None,
            )

        server = loop.run_until_complete(listen())
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self._cleanup.callback(loop.call_soon_threadsafe, server.close)
        return f"ssh://git@127.0.0.1:{server.get_port()}{self.bare}"

    def close(self):
        self._cleanup.close()

    def _serve(self, server, tls=None):
        server.forge, server.daemon_threads = self, True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        return server


async def _run_git(client):
    service, path = shlex.split(client.command)
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    git = await asyncio.create_subprocess_exec("git", service.removeprefix("git-"), path, **pipes)

    async def feed():
        while data := await client.stdin.read(1 << 16):
            git.stdin.write(data)
        git.stdin.close()

    feeding = asyncio.create_task(feed())
    while data := await git.stdout.read(1 << 16):
        client.stdout.write(data)
    client.exit(await git.wait())
    feeding.cancel()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def reply(self, status, data=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(data)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)


class _Git(_Handler):
    def do_GET(self):
        forge, body = self.server.forge, self.body()
        forge.requests.append(self.path)
        path, _, query = self.path.partition("?")
        if self.headers["Authorization"] != _LOGIN:
            self.reply(401, WWW_Authenticate="Basic")
        elif path.endswith("/objects/batch"):
            self._batch(json.loads(body))
        elif path.startswith("/lfs/"):
            self.reply(200, forge.lfs.setdefault(path.removeprefix("/lfs/"), body))
        else:
            self._backend(path, query, body)

    do_POST = do_PUT = do_GET  # noqa: N815

    def _batch(self, request):
        for each in request["objects"]:
            address = f"https://{self.server.forge.host}/lfs/{each['oid']}"
            action = {"href": address, "header": {"Authorization": _LOGIN}}
            each["actions"] = {request["operation"]: action}
        answer = json.dumps({"objects": request["objects"]}).encode()
        self.reply(200, answer, Content_Type="application/vnd.git-lfs+json")

    def _backend(self, path, query, body):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.forge.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REMOTE_USER": "ann",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, data = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), data, **headers)


class _Api(_Handler):
    def do_POST(self):
        request, forge = json.loads(self.body()), self.server.forge
        repository = {
            "id": "R1",
            "name": "shop",
            "owner": {"login": "ann"},
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
            "pullRequests": {"nodes": []},
        }
        data = {"repository": repository, "repo_000": repository, "viewer": {"login": "ann"}}
        if "createPullRequest" in request["query"]:
            forge.pull_requests.append(request["variables"]["input"])
            made = {"id": "P1", "url": "https://forge.example/ann/shop/pull/1"}
            data = {"createPullRequest": {"pullRequest": made}}
        elif "__type" in request["query"]:
            data = {}
        self.reply(200, json.dumps({"data": data}).encode(), Content_Type="application/json")
