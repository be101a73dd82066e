import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.guest.frames import MAX_PAYLOAD, Decoder, Frame, Kind, ProtocolError
from codeact_cli.guest.link import MAX_CHANNELS, WINDOW, ChannelClosedError, Link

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
    request = await channel.message()
    await (channel.send(request) if request.get("echo") else channel.closed.wait())


async def test_a_stalled_channel_does_not_stall_another():
    near, far = await streams()
    host = Link(*near, echo_or_ignore, is_host=True)
    links = asyncio.gather(host.run(), Link(*far, echo_or_ignore, is_host=False).run())
    stalled = asyncio.create_task((await host.open({})).write(bytes(100 * MAX_PAYLOAD)))

    long_message = {"echo": "é" * 1_000_000}
    assert await (await host.open(long_message)).message() == long_message
    assert not stalled.done()

    far[1].close()
    assert await links == [None, None]
    with pytest.raises(ChannelClosedError):
        await stalled


@pytest.mark.parametrize(
    "sent",
    [
        [Frame(0, Kind.OPEN), *[Frame(0, Kind.DATA, b"x")] * (WINDOW + 1)],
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
