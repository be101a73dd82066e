import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.wire.frames import MAX_PAYLOAD, Decoder, Frame, Kind, ProtocolError
from codeact_cli.wire.link import (
    LEAST_WEIGHT,
    MAX_CHANNELS,
    MAX_MESSAGE,
    WINDOW,
    ChannelClosedError,
    Link,
    RequestFailedError,
)
from codeact_cli.wire.messages import (
    Connect,
    Done,
    Group,
    Heartbeat,
    Refusal,
    RunResult,
    Shell,
    State,
    WireMessage,
    decode,
)

frames = st.builds(Frame, st.integers(0, 2**32 - 1), st.sampled_from(Kind), st.binary(max_size=40))


@given(st.lists(frames), st.integers(1, 30))
def test_frames_survive_any_chunking(sent, size):
    data, decoder = b"".join(frame.encode() for frame in sent), Decoder()
    received = [f for i in range(0, len(data), size) for f in decoder.feed(data[i : i + size])]
    assert received == sent


@given(st.lists(st.binary() | frames.map(Frame.encode)))
def test_garbage_decodes_faithfully_or_is_refused(chunks):
    decoder, decoded = Decoder(), []
    try:
        for chunk in chunks:
            decoded += decoder.feed(chunk)
    except ProtocolError:
        pass
    assert b"".join(chunks).startswith(b"".join(frame.encode() for frame in decoded))


def test_a_huge_frame_is_refused_at_its_header():
    with pytest.raises(ProtocolError):
        Decoder().feed(Frame(1, Kind.DATA, bytes(MAX_PAYLOAD + 1)).encode()[:9])


async def streams():
    return [await asyncio.open_connection(sock=end) for end in socket.socketpair()]


async def echo_or_ignore(channel):
    request = await channel.expect(WireMessage)
    if isinstance(request, Refusal):
        raise KeyError(request.response)
    await (channel.send(request) if isinstance(request, Connect) else channel.closed.wait())


async def test_a_stalled_channel_does_not_stall_another():
    near, far = await streams()
    host = Link(*near, echo_or_ignore, is_host=True)
    links = asyncio.gather(host.run(), Link(*far, echo_or_ignore, is_host=False).run())
    stalled = asyncio.create_task((await host.open(Heartbeat())).write(bytes(100 * MAX_PAYLOAD)))

    long_message = Connect("é" * 1_000_000)
    assert await (await host.open(long_message)).expect(Connect) == long_message
    assert not stalled.done()

    far[1].close()
    assert await links == [None, None]
    with pytest.raises(ChannelClosedError):
        await stalled


@pytest.mark.parametrize(
    "sent",
    [
        [Frame(0, Kind.OPEN), *[Frame(0, Kind.DATA, b"x")] * (WINDOW // LEAST_WEIGHT + 1)],
        [Frame(2 * number, Kind.OPEN) for number in range(MAX_CHANNELS + 1)],
        [Frame(1, Kind.OPEN)],
        [Frame(0, Kind.OPEN), Frame(0, Kind.MESSAGE, b"[" * 60_000)],
    ],
    ids=["flood of frames", "flood of channels", "the host's own channel", "bad JSON"],
)
async def test_a_peer_that_breaks_the_rules_ends_the_link(sent):
    near, (_, writer) = await streams()
    writer.write(b"".join(frame.encode() for frame in sent))
    assert isinstance(await Link(*near, echo_or_ignore, is_host=True).run(), ProtocolError)


async def test_a_failed_request_leaves_the_link_as_it_was():
    near, far = await streams()
    host = Link(*near, echo_or_ignore, is_host=True)
    links = asyncio.gather(host.run(), Link(*far, echo_or_ignore, is_host=False).run())
    with pytest.raises(RequestFailedError, match="a bug"):
        await (await host.open(Refusal("a bug"))).expect(Done)
    with pytest.raises(RequestFailedError, match="over the limit"):
        await host.open(Connect("x" * MAX_MESSAGE))
    assert await (await host.open(Connect("x"))).expect(Connect) == Connect("x")
    far[1].close()
    assert await links == [None, None]


def test_a_message_comes_back_as_it_was_sent():
    state = State(
        (Group(("x",), "a" * 64, False),), shell=Shell("/", {"GONE": None, "A": "\udcff"})
    )
    assert decode(state.encode()) == state


@pytest.mark.parametrize(
    "build",
    [
        lambda: RunResult("fine"),
        lambda: RunResult("ok", has_run=1),
        lambda: State(groups=[{"names": ["x"], "digest": "../x", "code": False}]),
        lambda: State(unsaved={"x": 1}),
        lambda: decode(b'["Variables", {"rows": [["a", 1]]}]'),
        lambda: decode(b'["Done", {"more": 1}]'),
        lambda: decode(b'["Unknown", {}]'),
    ],
)
def test_a_wrong_message_cannot_be_built(build):
    with pytest.raises(ProtocolError):
        build()
