"""Many channels over one stream. Host and guest both use this module.

A side may have only WINDOW unread bytes in flight on a channel. So a slow channel never
stalls another, and a peer that misbehaves cannot make this side buffer without bound.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from codeact_cli.wire.frames import MAX_PAYLOAD, Decoder, Frame, Kind, ProtocolError
from codeact_cli.wire.messages import Done, Failure, WireMessage, decode

WINDOW = 1024 * 1024
LEAST_WEIGHT = 256  # of a frame, so that empty ones cannot pile up
MAX_CHANNELS = 512  # that one side may have open at once; each connection to a database is one
MAX_MESSAGE = 16 * 1024 * 1024
_CREDIT = WINDOW // 2
_MAX_UNSENT = 4 * MAX_CHANNELS * MAX_PAYLOAD  # senders wait for each frame to drain

_log = logging.getLogger(__name__)

Expected = TypeVar("Expected", bound=WireMessage)


class ChannelClosedError(Exception):
    """The other side closed the channel, or the whole link ended."""


class RequestFailedError(Exception):
    """A request could not be carried out. The link is as good as before."""


class Channel:
    """An ordered, two-way sequence of messages and raw bytes."""

    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: asyncio.Queue[Frame] = asyncio.Queue()
        self._unread = self._read_since_credit = 0
        self._in_flight = 0
        self._has_room = asyncio.Event()
        self._opened = time.monotonic()
        self._frames_sent = self._frames_received = 0
        self.closed = asyncio.Event()

    @property
    def link(self) -> Link:
        return self._link

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send(self, message: WireMessage) -> None:
        text = message.encode()
        if len(text) > MAX_MESSAGE:
            raise RequestFailedError(f"it is over the limit of {MAX_MESSAGE // 1024**2} MB")
        _log.debug("channel %d: sent %s, %d bytes", self._number, type(message).__name__, len(text))
        *parts, last = _pieces(text)
        for part in parts:
            await self._put(Kind.PART, part)
        await self._put(Kind.MESSAGE, last)

    async def write(self, data: bytes) -> None:
        for piece in _pieces(data):
            await self._put(Kind.DATA, piece)

    async def receive(self) -> WireMessage | bytes:
        frame = await self._take()
        if frame.kind is Kind.DATA:
            return frame.payload
        text = bytearray(frame.payload)
        while frame.kind is Kind.PART:
            frame = await self._take()
            text += frame.payload
            if len(text) > MAX_MESSAGE:
                raise ProtocolError(f"a message of more than {MAX_MESSAGE:,} bytes")
        message = decode(text)
        _log.debug("channel %d: got %s, %d bytes", self._number, type(message).__name__, len(text))
        if isinstance(message, Failure):
            raise RequestFailedError(message.reason)
        return message

    async def expect(self, kind: type[Expected]) -> Expected:
        return expected(await self.receive(), kind)

    async def data(self) -> AsyncIterator[bytes]:
        """Yield the bytes that come before `Done`."""
        while isinstance(item := await self.receive(), bytes):
            yield item
        expected(item, Done)

    def close(self) -> None:
        if not self.closed.is_set():
            self._link.transmit(Frame(self._number, Kind.CLOSE))
            self.deliver(Frame(self._number, Kind.CLOSE))

    def deliver(self, frame: Frame) -> None:
        if frame.kind is Kind.CREDIT:
            self._in_flight -= _CREDIT
            self._has_room.set()
        elif frame.kind is Kind.CLOSE:
            _log.debug(
                "channel %d: closed after %.3f s, with %d frames sent and %d received",
                *(self._number, time.monotonic() - self._opened),
                *(self._frames_sent, self._frames_received),
            )
            self._link.forget(self._number)
            self.closed.set()
            self._has_room.set()
            self._inbox.put_nowait(frame)
        elif self._unread >= WINDOW or frame.kind is Kind.OPEN:
            raise ProtocolError("more frames than a channel has room for")
        else:
            self._frames_received += 1
            self._unread += _weight(frame.payload)
            self._inbox.put_nowait(frame)

    async def _put(self, kind: Kind, payload: bytes) -> None:
        while self._in_flight >= WINDOW and not self.closed.is_set():
            self._has_room.clear()
            await self._has_room.wait()
        if self.closed.is_set():
            raise ChannelClosedError
        self._in_flight += _weight(payload)
        self._frames_sent += 1
        self._link.transmit(Frame(self._number, kind, payload))
        await self._link.drain()

    async def _take(self) -> Frame:
        if self.closed.is_set() and self._inbox.empty():
            raise ChannelClosedError
        frame = await self._inbox.get()
        if frame.kind is Kind.CLOSE:
            raise ChannelClosedError
        self._unread -= _weight(frame.payload)
        self._read_since_credit += _weight(frame.payload)
        if self._read_since_credit >= _CREDIT:
            self._read_since_credit -= _CREDIT
            self._link.transmit(Frame(self._number, Kind.CREDIT))
        return frame


class Link:
    """One end of the stream. `serve` is run for each channel that the other end opens."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        serve: Callable[[Channel], Coroutine[Any, Any, None]],
        *,
        is_host: bool,
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._serve = serve
        self._is_host = is_host
        self._parity = int(is_host)  # the host opens odd channels and the guest even ones
        self._numbers = itertools.count(self._parity, 2)
        self._channels: dict[int, Channel] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._draining = asyncio.Lock()  # Python 3.9 allows one drain at a time
        self._unsent = bytearray()
        self._violation: ProtocolError | None = None
        self.ended = False

    async def open(self, request: WireMessage) -> Channel:
        if self.ended:
            raise ChannelClosedError
        number = next(self._numbers)
        channel = self._channels[number] = Channel(self, number)
        self.transmit(Frame(number, Kind.OPEN))
        try:
            await channel.send(request)
        except BaseException:
            channel.close()
            raise
        return channel

    async def run(self) -> ProtocolError | None:
        """Deliver frames until the stream ends. Return the violation that ended it, if any."""
        decoder = Decoder()
        try:
            while not self._violation and (data := await self._reader.read(4 * MAX_PAYLOAD)):
                for frame in decoder.feed(data):
                    self._deliver(frame)
                # A peer that only talks must not starve other tasks, nor grow our send buffer.
                await asyncio.sleep(0)
                if self._writer.transport.get_write_buffer_size() > _MAX_UNSENT:
                    raise ProtocolError("requests without reading the replies")
        except ProtocolError as violation:
            self._violation = violation
        except ConnectionError:
            pass
        finally:
            self._end()
        return self._violation

    def abort(self, violation: ProtocolError | None = None) -> None:
        self._violation = self._violation or violation
        self._reader.set_exception(ConnectionAbortedError())
        if not self._writer.is_closing():
            self._writer.transport.abort()

    def transmit(self, frame: Frame) -> None:
        """Small frames go out together, as every write wakes each process on the way."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += frame.encode()
        if len(self._unsent) >= MAX_PAYLOAD:
            self._flush()

    async def drain(self) -> None:
        try:
            async with self._draining:
                await self._writer.drain()
        except ConnectionError:
            raise ChannelClosedError from None

    def forget(self, number: int) -> None:
        del self._channels[number]

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, bytearray()
        if unsent and not self._writer.is_closing():
            self._writer.write(unsent)

    def _deliver(self, frame: Frame) -> None:
        if frame.channel in self._channels:
            self._channels[frame.channel].deliver(frame)
        elif frame.kind is Kind.OPEN:
            if frame.channel % 2 == self._parity or len(self._serving) >= MAX_CHANNELS:
                raise ProtocolError("a channel that it may not open")
            channel = self._channels[frame.channel] = Channel(self, frame.channel)
            task = asyncio.ensure_future(self._serve_and_close(channel))
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)
        # Any other frame was in flight when this side closed its channel.

    async def _serve_and_close(self, channel: Channel) -> None:
        with channel:
            try:
                await self._serve(channel)
            except ChannelClosedError:
                pass
            except Exception as error:
                _log.debug("a request failed", exc_info=True)
                if self._is_host and isinstance(error, ProtocolError):
                    self.abort(error)  # only the host has cause to distrust its peer
                with contextlib.suppress(ChannelClosedError):
                    await channel.send(Failure(self._reason(error)))

    def _reason(self, error: Exception) -> str:
        if isinstance(error, OSError) and error.strerror:
            return error.strerror
        if self._is_host:  # the host's errors may hold what the sandbox must not see
            return type(error).__name__
        return str(error)[:1000] or type(error).__name__

    def _end(self) -> None:
        self.ended = True
        self.abort()
        for channel in list(self._channels.values()):
            channel.close()
        for task in self._serving:
            task.cancel()


def expected(item: WireMessage | bytes, kind: type[Expected]) -> Expected:
    if not isinstance(item, kind):
        raise ProtocolError(f"{type(item).__name__} where {kind.__name__} was due")
    return item


def _weight(payload: bytes) -> int:
    return max(len(payload), LEAST_WEIGHT)


def _pieces(data: bytes) -> list[bytes]:
    return [data[start : start + MAX_PAYLOAD] for start in range(0, len(data), MAX_PAYLOAD)]
