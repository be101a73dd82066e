"""The relay and the host's end of it, without a service between them."""

import asyncio
import socket

import pytest

from codeact_cli.sandbox.backends.cloud.stream import Stream, relayed
from codeact_cli.sandbox.image_sources import default_tag

STOPS_ITSELF = """
import os, signal
os.mkdir("written")
status = [line for line in open("/proc/self/status") if line.startswith(("CapEff", "NoNewPrivs"))]
print(os.getuid(), *status, flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
async def ends():
    near, far = socket.socketpair()
    stream = await Stream.over(far, silence=0.2)
    with near:
        yield near, stream
    stream.close()


async def test_started_as_root_it_gives_that_up_and_ends_at_silence(engine, ends):
    near, stream = ends
    options = {"stdin_open": True, "detach": True, "network_mode": "none"}
    container = engine.containers.run(default_tag(), relayed(STOPS_ITSELF, silence=6), **options)
    try:
        assert container.wait()["StatusCode"] == 0
        await stream.hear(container.logs().decode())
    finally:
        container.remove(force=True)
    assert near.recv(1000).split() == [b"65534", b"CapEff:", b"0" * 16, b"NoNewPrivs:", b"1"]


async def test_a_stream_that_falls_silent_has_ended(ends):
    with pytest.raises(ConnectionError, match="silent"):
        await ends[1].carry(asyncio.sleep, asyncio.Event().wait())


async def test_other_text_is_a_complaint_but_a_damaged_line_ends_the_stream(ends):
    _, stream = ends
    await stream.hear("the image has no Python\n")
    assert stream.complaints.strip() == "the image has no Python"
    with pytest.raises(ConnectionError, match="went missing"):
        await stream.hear("<0,eJzLSM3JyQcA>\n")
