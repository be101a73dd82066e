"""A scripted model on loopback. It speaks each of the protocols in `wires`."""

import contextlib
import itertools
import json
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.wires import WIRES, RefusalError


def py(code):
    return f"```py\n{code}\n```"


def bash(code):
    return f"```bash\n{code}\n```"


@dataclass
class Say:
    text: str = ""
    reasoning: str = ""
    finish: str = "stop"  # "length", "refused" or any word; "drop" or "stall" break the stream
    tokens: tuple | None = (100, 10)
    chunk: int = 16
    delay: float = 0
    calls: tuple = ()  # native tool calls, as names with their arguments
    cached: tuple = (0, 0)  # more input tokens, read from the cache and written to it
    thinks_last: bool = False  # the reasoning comes after the text
    pings: int = 0  # before the ending, each after the delay
    fault: int = 0  # an error in place of the ending: 400 or 529


@dataclass
class Raw:
    """A stream that is given piece by piece."""

    pieces: object
    finish: str = "stop"
    delay: float = 0


@dataclass
class Fail:
    status: int
    message: str = "it failed"
    headers: dict = field(default_factory=dict)
    body: object = None  # in place of the usual one


class ScriptedModel(ThreadingHTTPServer):
    """Each request takes the next entry of `script`. A function entry is given the request."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script = []
        self.fallback = Fail(400, "the script has run out")
        self.requests = []
        self.headers = []
        self.paths = []
        self.listed = [{"id": "org/served"}]  # the models that it offers
        self.refused = []  # the complaint about each request that the real service would refuse
        self.account = "first"  # signatures hold only while this stays the same
        self.connections = 0
        self.ollama_models = []
        self.stopped = threading.Event()
        self.url = f"http{'s' if tls else ''}://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def take(self, request):
        self.requests.append(request)
        entry = self.script.pop(0) if self.script else self.fallback
        entry = entry(request) if callable(entry) else entry
        return Say(entry) if isinstance(entry, str) else entry

    def last_told(self, request=-1):
        return text_of(messages_of(self.requests[request])[-1])

    def everything_told(self, request=-1):
        return "\n".join(map(text_of, messages_of(self.requests[request])))


def messages_of(request):
    return request.get("messages") or request["input"]


def text_of(message):
    content = message.get("content") or message.get("output") or ""
    return content if isinstance(content, str) else "".join(map(_text_of_part, content))


def _text_of_part(part):
    return part.get("text") or part.get("content") or ""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections += 1
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path == "/api/tags":
            self.send_json(200, {"models": [{"name": name} for name in self.server.ollama_models]})
        else:
            self.send_json(200, {"data": self.server.listed})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/api/show"):
            if (request.get("model") or request.get("name")) in self.server.ollama_models:
                shown = {"model_info": {"llama.context_length": 8192}}
                return self.send_json(200, {**shown, "capabilities": ["thinking", "vision"]})
            return self.send_json(404, {"error": "model not found"})
        self.wire = WIRES[self.path.partition("?")[0].rpartition("/")[2]]
        try:
            self.wire.check(request, self.headers, self.server.account)
        except (RefusalError, LookupError, TypeError, ValueError) as complaint:
            self.server.refused.append(str(complaint))
            return self.fail(Fail(400, str(complaint)))
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        entry = self.server.take(request)
        if isinstance(entry, Fail):
            return self.fail(entry)
        if isinstance(entry, Raw):
            return self.stream(entry, entry.pieces, [])
        body, ending = self.wire.stream(entry, request, self.server.account)
        return self.stream(entry, [*body, *[self.wire.ping] * entry.pings], ending)

    def fail(self, failure):
        body = {"type": "error", "error": {"type": "error", "message": failure.message}}
        self.send_json(failure.status, failure.body or body, failure.headers)

    def send_json(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        kind = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in {**kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, say, body, ending):
        self.send_response(200)
        self.send_header("Content-Type", self.wire.media_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        broken = say.finish in ("drop", "stall")
        for piece in itertools.chain(body, [] if broken else dict.fromkeys(["".join(ending), ""])):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
            time.sleep(say.delay)
        if say.finish == "stall":
            self.server.stopped.wait(60)
        self.close_connection = broken
