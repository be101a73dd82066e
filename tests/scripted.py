"""A scripted model on loopback. It speaks the OpenAI, Anthropic and Ollama protocols."""

import contextlib
import json
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def py(code):
    return f"```py\n{code}\n```"


def bash(code):
    return f"```bash\n{code}\n```"


@dataclass
class Say:
    text: str = ""
    reasoning: str = ""
    finish: str = "stop"  # or "length"; or "drop" or "stall" to break the stream
    tokens: tuple | None = (100, 10)
    chunk: int = 16
    delay: float = 0
    calls: tuple = ()  # native tool calls, as names with their arguments


@dataclass
class Fail:
    status: int
    message: str = "it failed"
    headers: dict = field(default_factory=dict)


class ScriptedModel(ThreadingHTTPServer):
    """Each request takes the next entry of `script`. A function entry is given the request."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = []
        self.fallback = Fail(400, "the script has run out")
        self.requests = []
        self.headers = []
        self.ollama_models = []
        self.stopped = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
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
        return text_of(self.requests[request]["messages"][-1])

    def everything_told(self, request=-1):
        return "\n".join(map(text_of, self.requests[request]["messages"]))


def text_of(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path == "/api/tags":
            self.send_json(200, {"models": [{"name": name} for name in self.server.ollama_models]})
        else:
            self.send_json(200, {"data": [{"id": "org/served"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/api/show"):
            if (request.get("model") or request.get("name")) in self.server.ollama_models:
                return self.send_json(200, {"model_info": {"llama.context_length": 8192}})
            return self.send_json(404, {"error": "model not found"})
        self.server.headers.append(self.headers)
        entry = self.server.take(request)
        if isinstance(entry, Fail):
            body = {"type": "error", "error": {"type": "error", "message": entry.message}}
            return self.send_json(entry.status, body, entry.headers)
        protocol = {"messages": _anthropic, "chat": _ollama}.get(self.path.split("/")[-1], _openai)
        return self.stream(entry, *protocol(entry))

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
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        broken = say.finish in ("drop", "stall")
        for piece in body if broken else [*body, "".join(ending), ""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
            time.sleep(say.delay)
        if say.finish == "stall":
            self.server.stopped.wait(60)
        self.close_connection = broken


def _pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n"


def _openai(say):
    deltas = [{"reasoning_content": piece} for piece in _pieces(say.reasoning, say.chunk)]
    deltas += [{"content": piece} for piece in _pieces(say.text, say.chunk)]
    for index, (name, arguments) in enumerate(say.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        pieces = [{"id": f"id{index}", "function": {"name": name}}]
        pieces += [{"function": {"arguments": piece}} for piece in _pieces(text, say.chunk)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    ending = [{"choices": [{"index": 0, "delta": {}, "finish_reason": say.finish}]}]
    if say.tokens:
        usage = {"prompt_tokens": say.tokens[0], "completion_tokens": say.tokens[1]}
        ending.append({"choices": [], "usage": {**usage, "total_tokens": sum(say.tokens)}})
    body = [_event({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    return body, [*map(_event, ending), "data: [DONE]\n\n"]


def _anthropic(say):
    def event(kind, **fields):
        return f"event: {kind}\n{_event({'type': kind, **fields})}"

    def block(index, kind, deltas):
        return [
            event("content_block_start", index=index, content_block={"type": kind, kind: ""}),
            *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
            event("content_block_stop", index=index),
        ]

    usage = {"input_tokens": say.tokens[0], "cache_read_input_tokens": 1000, "output_tokens": 1}
    body = [event("message_start", message={"id": "m", "role": "assistant", "usage": usage})]
    if say.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(say.reasoning, 4)]
        body += block(0, "thinking", [*deltas, {"type": "signature_delta", "signature": "signed"}])
    deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(say.text, say.chunk)]
    body += block(int(bool(say.reasoning)), "text", deltas)
    reason = {"stop_reason": "max_tokens" if say.finish == "length" else "end_turn"}
    ending = event("message_delta", delta=reason, usage={"output_tokens": say.tokens[1]})
    return body, [ending, event("message_stop")]


def _ollama(say):
    def line(text, **fields):
        message = {"role": "assistant", "content": text}
        return json.dumps({"model": "m", "message": message, "done": bool(fields), **fields}) + "\n"

    counts = {"prompt_eval_count": say.tokens[0], "eval_count": say.tokens[1]}
    return map(line, _pieces(say.text, say.chunk)), [line("", done_reason=say.finish, **counts)]
