"""One call to a model: streamed, watched for stalls, paid for, and retried as a whole."""

import asyncio
import contextlib
import dataclasses
import functools
import json
import logging
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence

from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import RUNNER_NAMES, Message, ToolCall, Usage
from codeact_cli.core.threads import in_thread
from codeact_cli.model import catalog, failures
from codeact_cli.model.completion import Completion
from codeact_cli.model.image_encoding import EncodedImage, encode_image
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Functions,
    Provider,
    Reasoning,
    Request,
    Stop,
    TextPiece,
    Tokens,
)

_log = logging.getLogger(__name__)
_LONGEST_WAIT = 120
_LONGEST_BACKOFF = 16
_LONGEST_REPLY = 16 * 1024**2
_MOST_IMAGES = 100
_MOST_IMAGE_BYTES = 18_000_000  # Gemini takes 20 MB in a request, and others more


class Listener:
    """Follows a reply as it streams. This base class pays no attention."""

    def begin(self) -> None:
        """An attempt starts: forget whatever an earlier one sent."""

    def think(self) -> None:
        """The model starts to think, perhaps without showing any of it."""

    def call(self, piece: CallPiece) -> None:
        """More of a native call has come."""

    def hear(self, text: str, reasoning: str) -> bool:
        """Return whether the rest is still wanted. If not, it is heard for a second more."""
        return True


class Model:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._not_before = 0.0
        self._has_answered = False
        self._encode_image = functools.lru_cache(_MOST_IMAGES)(encode_image)
        endpoint, config = provider.endpoint, provider.config
        self.name = endpoint.name
        self.window = endpoint.window
        self.max_tokens = config.max_tokens
        self.effort = provider.effort
        self.is_small = endpoint.service.is_local
        self.takes_calls = provider.takes_calls  # until its server refuses them
        self.is_known = bool(endpoint.row) or self.is_small
        self.is_at_own_server = endpoint.provider == "openai" and not endpoint.is_official
        self.has_price = catalog.price(endpoint.row, Tokens(1)) is not None
        self.least_cached: int = endpoint.row.get("prompt_cache_min_tokens", 1024)  # tokens
        is_listed = config.vision == "auto" and endpoint.row.get("supports_vision")
        self.takes_images = bool(is_listed) or config.vision == "on"

    async def complete(
        self,
        messages: Sequence[Message],
        emit: Sink,
        listener: Listener | None = None,
        functions: Functions = (),
        paid: Callable[[Usage], None] = lambda _: None,
    ) -> Completion:
        """`paid` hears what each attempt cost, be it failed, cancelled or the last."""
        images = await self._load_images(messages)
        failed: list[failures.PassingError] = []
        while True:
            while (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            sent = self._prepare(messages, images, bool(functions))
            completion = Completion(sent, self._provider.endpoint.row, self._provider.signer)
            try:
                await self._attempt(sent, functions, images, completion, listener or Listener())
            except failures.AdjustedError as change:
                if change.is_news:
                    emit(Notice(str(change), "warning"))
                continue
            except failures.MalformedCallError:
                completion.add(Stop("malformed"))
                return completion
            except failures.PassingError as failure:
                wait = self._wait_after(failure, failed, emit)
                failed.append(failure)
            else:
                return completion
            finally:
                if completion.has_begun:
                    self._has_answered = True
                    paid(completion.usage)
            await asyncio.sleep(wait)

    def _wait_after(
        self, failure: failures.PassingError, earlier: Sequence[failures.PassingError], emit: Sink
    ) -> float:
        """Raises the failure if it is time to give up. Each kind has its own allowance."""
        retries = sum(each.retries == failure.retries for each in earlier)
        was_reached = self._has_answered or retries < len(earlier)
        is_outage = isinstance(failure, failures.UnreachableError) and was_reached
        most = failures.RETRIES_IN_AN_OUTAGE if is_outage else failure.retries
        backoff = min(0.5 * 2.0**retries, _LONGEST_BACKOFF) * random.uniform(0.8, 1.2)
        # A short hint that proves wrong again and again must not use up the retries in seconds.
        wait = 0 if failure.wait == 0 else max(failure.wait or 0, backoff)
        if retries >= most or wait > _LONGEST_WAIT:
            raise failure
        notice = f"{failure.cause}. Retrying in {wait:.1f} s ({retries + 1} of {most})."
        _log.debug("%s", notice)
        emit(Notice(notice, "warning"))
        if isinstance(failure, failures.RateLimitError):
            self._not_before = max(self._not_before, time.monotonic() + wait)
        return wait

    async def _attempt(
        self,
        messages: Sequence[Message],
        functions: Functions,
        images: Mapping[str, EncodedImage],
        completion: Completion,
        listener: Listener,
    ) -> None:
        listener.begin()
        stall = _StallTimer(self._provider.config.stream_timeout)
        deltas = self._provider.stream(Request(messages, functions, images, stall.ping))
        try:
            async with contextlib.aclosing(deltas), stall.timeout:
                await _follow(deltas, completion, listener, stall)
        except (TimeoutError, ModelError) as error:
            _log.debug("%s: %r after %.2f s", self.name, error, stall.elapsed)
            is_cut = isinstance(error, TimeoutError | failures.BrokenStreamError)
            if completion.ending and (is_cut or completion.ending.is_last):
                return  # the reply was whole before that
            if isinstance(error, TimeoutError):
                if stall.is_leaving:
                    return
                raise failures.BrokenStreamError(f"nothing came for {stall.patience:g} s") from None
            raise
        timing = f"began after {stall.first_output:.2f} s, took {stall.elapsed:.2f} s"
        _log.debug("%s: %s, %s, %s", self.name, completion.ending, timing, completion.usage)

    async def _load_images(self, messages: Sequence[Message]) -> dict[str, EncodedImage]:
        paths = [path for message in messages for path in message.images]
        if not (paths and self.takes_images):
            return {}
        encoded = await in_thread(lambda: {path: self._encode_image(path) for path in paths})
        images = {path: image for path, image in encoded.items() if image}
        size = sum(len(images[path].data) for path in paths if path in images)
        if len(paths) > _MOST_IMAGES or size > _MOST_IMAGE_BYTES:
            cause = f"A request may hold {_MOST_IMAGES} images, of 18 MB in all"
            raise failures.RefusedRequestError(cause, "Show fewer.", ("old_images", "new_images"))
        return images

    def _prepare(
        self, messages: Sequence[Message], images: Mapping[str, EncodedImage], offers_tools: bool
    ) -> list[Message]:
        """Takes out of the history whatever this provider would refuse, or should not see."""
        # Calls are refused in a request that offers no tools; and to edit them voids reasoning.
        drops_calls = not offers_tools and any(message.calls for message in messages)
        signers = () if drops_calls else (self._provider.signer,)
        prepared = []
        for message in messages:
            if message.thoughts and message.thoughts.signer not in signers:
                message = dataclasses.replace(message, thoughts=None)
            if message.images:
                message = _with_loaded_images(message, images)
            if drops_calls:
                message = _without_calls(message)
            elif message.calls:
                message = dataclasses.replace(message, calls=tuple(map(_valid, message.calls)))
            prepared.append(message)
        return prepared


class _StallTimer:
    """Runs out when a stream has given no sign of life for too long, or is no longer needed."""

    _LONGEST_PINGING = 3600
    _FOR_COUNTS = 5  # after the reply's end
    _FOR_UNWANTED = 1  # in which the reply may yet end, and say what it cost
    _FOR_CLOSING = 0.1  # a connection can be used again only if its stream was read to the end

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._now = asyncio.get_running_loop().time
        self._started = self._last_output = self._now()
        self._has_stopped = False
        self._is_wanted = True
        self.first_output = 0.0
        self.patience = 10 * seconds  # for reading the prompt, and for thinking unseen
        self.timeout = asyncio.timeout(self.patience)

    @property
    def elapsed(self) -> float:
        return self._now() - self._started

    @property
    def is_leaving(self) -> bool:
        return self._has_stopped or not self._is_wanted

    def note(self, delta: Delta, is_wanted: bool) -> None:
        was_wanted, self._is_wanted = self._is_wanted, is_wanted
        match delta:
            case Stop(is_last=is_last):
                self._has_stopped = True
                for_counts = min(self._seconds, self._FOR_COUNTS)
                self.patience = self._FOR_CLOSING if is_last else for_counts
            case _ if (
                self._has_stopped or isinstance(delta, Tokens) or not (was_wanted or is_wanted)
            ):
                return
            case _ if not is_wanted:
                self.patience = self._FOR_UNWANTED
            case TextPiece() | CallPiece():
                self.patience = self._seconds
            case Reasoning():
                self.patience = 10 * self._seconds
        self.first_output = self.first_output or self.elapsed
        self._last_output = self._now()
        self._restart()

    def ping(self) -> None:
        if not self.is_leaving and self._now() - self._last_output < self._LONGEST_PINGING:
            self._restart()

    def _restart(self) -> None:
        if not self.timeout.expired():
            self.timeout.reschedule(self._now() + self.patience)


async def _follow(
    deltas: AsyncGenerator[Delta], completion: Completion, listener: Listener, stall: _StallTimer
) -> None:
    is_wanted = True
    while delta := await _take(deltas, completion):
        match delta:
            case Reasoning(""):
                listener.think()
            case Reasoning(text):
                is_wanted = listener.hear("", text)
            case TextPiece(text):
                is_wanted = listener.hear(text, "")
            case CallPiece():
                listener.call(delta)
        stall.note(delta, is_wanted)
        if completion.bytes_written > _LONGEST_REPLY:
            raise ModelError("The reply passed 16 MB. Limit it with --max-tokens.")
    if not completion.ending:
        raise failures.BrokenStreamError("the stream ended early")


async def _take(deltas: AsyncGenerator[Delta], completion: Completion) -> Delta | None:
    """A server may send any JSON at all. Catching that here lets providers read it plainly."""
    try:
        if delta := await anext(deltas, None):
            completion.add(delta)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        _log.debug("A chunk could not be read", exc_info=True)
        raise failures.BrokenStreamError(
            f"a chunk could not be read: {type(error).__name__}"
        ) from None
    return delta


def _with_loaded_images(message: Message, images: Mapping[str, EncodedImage]) -> Message:
    loaded = tuple(path for path in message.images if path in images)
    if loaded == message.images:
        return message
    note = f"(You cannot see {'some of ' if loaded else ''}the images.)"
    return dataclasses.replace(message, text=f"{message.text}\n{note}", images=loaded)


def _without_calls(message: Message) -> Message:
    if message.calls:
        calls = [f"{call.name} {call.arguments}" for call in message.calls]
        return Message("assistant", "\n".join([message.text, *calls]).strip())
    return Message("user", message.text) if message.role == "tool" else message


def _valid(call: ToolCall) -> ToolCall:
    """A reserved name, or arguments that are no JSON object, would spoil every later request."""
    call = dataclasses.replace(call, name=RUNNER_NAMES.get(call.name, call.name))
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(json.loads(call.arguments), dict):
            return call
    return dataclasses.replace(call, arguments="{}")
