"""Odd streams, waits, proxies and certificates, which all providers meet in the same code."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import select
import socket
import socketserver
import ssl
import threading

import pytest
import trustme
from PIL import Image

from codeact_cli.core.errors import ModelError, UsageError
from codeact_cli.core.records import Message
from codeact_cli.model import model as calling
from codeact_cli.model.failures import RefusedRequestError
from tests.model.conftest import CHAT, CLAUDE, LITELLM, Client
from tests.scripted import Fail, Raw, Say, ScriptedModel

DONE = "data: [DONE]\n\n"
PARTS = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Whole."}]
REMOTE = "127.0.0.2"  # no proxy is used for 127.0.0.1


def chunk(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n"


@pytest.fixture
def client(client_of):
    return client_of(CHAT)


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which take no time."""
    waited, sleep = [], asyncio.sleep

    async def note(seconds):
        if threading.current_thread() is not threading.main_thread():  # another test's server
            return await sleep(seconds)
        waited.extend([seconds] if seconds else [])
        return await sleep(0)

    monkeypatch.setattr(calling.asyncio, "sleep", note)
    return waited


@pytest.mark.parametrize(
    "stream",
    [
        Raw([chunk(content="Whole."), DONE], finish="stall"),
        Raw([chunk(content="Whole."), chunk("stop")], finish="stall"),
        Raw([chunk(content="Whole."), chunk("stop")], finish="drop"),
        Raw([chunk(content="Whole.").replace("\n", "\r\n"), "data: [DONE]"]),
        Raw([chunk(content=PARTS), DONE]),
    ],
)
async def test_a_whole_reply_is_not_paid_for_twice(client, model, stream):
    model.script = [stream]
    assert ((await client.ask(stream_timeout=1)).text, client.notices) == ("Whole.", [])


@pytest.mark.parametrize(
    "pieces",
    [
        lambda: [chunk(content="rm")],
        lambda: [chunk(content="rm"), "data: {not JSON\n\n", DONE],
        lambda: [chunk(content=7), DONE],
        lambda: ["data: [1]\n\n", DONE],
        lambda: [chunk(tool_calls=[{"function": {"name": 3}}]), DONE],
        lambda: [chunk(content="rm"), 'data: {"choices": [{"error": {"code": 502}}]}\n\n', DONE],
        lambda: [chunk(content="rm"), chunk("stop"), 'data: {"error": "lost"}\n\n', DONE],
        lambda: itertools.chain([chunk(content="rm")], itertools.repeat(chunk(content=""), 10**7)),
        lambda: itertools.chain(["data: "], itertools.repeat("x" * 2**20, 1000)),
    ],
    ids=range(9),
)
async def test_a_faulty_stream_is_retried(client, model, pieces):
    model.script = [Raw(pieces()), "fine"]
    assert ((await client.ask(stream_timeout=1)).text, len(client.notices)) == ("fine", 1)


@pytest.mark.parametrize("hint", [None, "1", "Thu, 01 Jan 2015 00:00:00 GMT"])
async def test_retries_outlast_a_minute_of_overload(client, model, waits, hint):
    model.fallback = Fail(529, headers={"Retry-After": hint} if hint else {})
    with pytest.raises(ModelError, match="Try again"):
        await client.ask()
    assert 60 < sum(waits) < 120


async def test_an_overload_does_not_use_up_the_retries_of_a_broken_stream(client, model, waits):
    model.script = [*[Fail(529)] * 5, Say("So", finish="drop"), "fine"]
    assert (await client.ask()).text == "fine"
    assert client.notices[-1].endswith("(1 of 4).")


def quota(name, delay):
    details = [{"violations": [{"quotaId": name}]}, {"retryDelay": delay}]
    return [{"error": {"message": "Over the quota.", "details": details}}]


@pytest.mark.parametrize(
    ("failure", "wait"),
    [
        (Fail(503, headers={"retry-after-ms": "3500", "Retry-After": "9"}), 3.5),
        (Fail(503, body=quota("PerMinute", "37s")), 37),
        (Fail(400, headers={"x-should-retry": "true", "Retry-After": "2"}), 2),
    ],
)
async def test_each_kind_of_hint_is_obeyed(client, model, waits, failure, wait):
    model.script = [failure, "fine"]
    await client.ask()
    assert waits == [wait]


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Fail(429, body=quota("RequestsPerDay", "9s")), "Today's quota"),
        (Fail(429, headers={"Retry-After": "3600"}), "in 3,600 s"),
        (Fail(429, "Request too large for gpt on tokens per min (TPM): Limit 9"), "Shorten"),
        (Fail(200, body={"error": {"code": 402, "message": "Pay up."}}), "Add credit"),
    ],
)
async def test_what_will_not_pass_soon_is_not_retried(client, model, failure, remedy):
    model.fallback = failure
    with pytest.raises(ModelError, match=remedy):
        await client.ask()
    assert len(model.requests) == 1


async def test_a_broken_and_a_cancelled_attempt_are_paid_for(client_of, model):
    model.script = [Say("So", tokens=(100_000, 9), finish=end) for end in ("drop", "stall")]
    call = asyncio.create_task((client := client_of(CLAUDE)).ask())
    while not (len(model.requests) == 2 and client.text):
        await asyncio.sleep(0.01)
    call.cancel()
    await asyncio.wait([call])
    assert [round(usage.cost, 2) for usage in client.paid] == [0.2, 0.2]


@pytest.mark.slow
async def test_a_large_image_is_scaled_and_too_many_are_refused(client_of, model, tmp_path):
    noise = Image.frombytes("RGB", (2100, 1400), os.urandom(2100 * 1400 * 3))
    noise.save(path := tmp_path / "noise.png", compress_level=0)
    model.script = ["I see."]
    await client_of(CLAUDE).ask([Message("user", "Look", images=(str(path), "gone.png"))])
    assert "some of the images" in model.last_told()
    with pytest.raises(RefusedRequestError, match="18 MB"):
        await client_of(CLAUDE).ask([Message("user", "Look", images=(str(path),) * 30)])


@pytest.fixture
def remote(tmp_path):
    """A model behind TLS, whose authority is in `authority.pem`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(REMOTE).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    server = ScriptedModel(REMOTE, context)
    server.fallback = "Hi"
    yield server
    server.stop()


@contextlib.contextmanager
def proxy(target, refusal=b""):
    """Speaks SOCKS5 and HTTP's CONNECT, and leads to `target` alone. Yields its address."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            is_socks = near.recv(4096).startswith(b"\5")
            if refusal:
                near.sendall(refusal)
                return
            if is_socks:
                near.sendall(b"\5\0")
                near.recv(4096)
            near.sendall(b"\5\0\0\1" + bytes(6) if is_socks else b"HTTP/1.1 200 OK\r\n\r\n")
            with (
                socket.create_connection(target.server_address) as far,
                contextlib.suppress(OSError),
            ):
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                    target.relayed = True
                    (far if ready is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.parametrize(("variable", "scheme"), [("HTTPS_PROXY", "http"), ("ALL_PROXY", "socks5")])
async def test_a_proxy_works_or_is_named(remote, monkeypatch, tmp_path, variable, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with proxy(remote) as address:
        monkeypatch.setenv(variable, f"{scheme}://{address}")
        assert ((await Client(CHAT, remote.url).ask()).text, remote.relayed) == ("Hi", True)
    with proxy(remote, refusal=b"HTTP/1.1 407 Who are you\r\n\r\n") as address:
        monkeypatch.setenv(variable, f"{scheme}://me:secret@{address}")
        with pytest.raises(ModelError, match=f"proxy in {variable}") as failure:
            await Client(CHAT, remote.url).ask()
    assert "secret" not in str(failure.value)
    with pytest.raises(ModelError, match=f"proxy in {variable}"):  # which has now gone
        await Client(CHAT, remote.url).ask()
    monkeypatch.setenv(variable, f"gopher://me:secret@{address}")
    with pytest.raises(UsageError, match=variable) as failure:
        await Client(CHAT, remote.url).ask()
    assert "secret" not in str(failure.value)
    monkeypatch.setenv("NO_PROXY", REMOTE)
    assert (await Client(CHAT, remote.url).ask()).text == "Hi"


async def test_a_certificate_setting_is_named(remote, monkeypatch, tmp_path):
    (tmp_path / "text.pem").write_text("no certificate")
    for name in ("gone.pem", "text.pem"):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
        with pytest.raises(UsageError, match=f"SSL_CERT_FILE names .*{re.escape(name)}"):
            await Client(CHAT, remote.url).ask()
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ModelError, match="not trusted.*SSL_CERT_FILE"):
        await Client(CHAT, remote.url).ask()
    assert remote.requests == []


@pytest.mark.slow
async def test_litellm_names_the_settings_that_may_be_the_trouble(remote, monkeypatch, tmp_path):
    with pytest.raises(ModelError, match="SSL_CERT_FILE"):
        await Client(LITELLM, remote.url).ask()
    with proxy(remote, refusal=b"HTTP/1.1 407 Who are you\r\n\r\n") as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        with pytest.raises(ModelError, match="HTTPS_PROXY"):
            await Client(LITELLM, remote.url).ask()
    assert remote.requests == []
