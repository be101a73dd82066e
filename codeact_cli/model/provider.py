"""What a provider is: messages in, typed deltas out. It never retries; `Model` does."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Literal

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import Message, ToolCall
from codeact_cli.model.image_encoding import EncodedImage
from codeact_cli.wire.frozen import Frozen

Json = dict[str, Any]
Functions = Sequence[Json]  # each with a name, a description and parameters
StopReason = Literal["end", "tool", "length", "refused", "malformed"]
# For each effort that not every model has, the next one towards the middle.
_MILDER = {"none": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}


class Service(Frozen):
    """A row of the table of providers."""

    adapter: str  # MODULE:CLASS in the providers package, imported only when it is used
    address: str = ""
    address_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    default_model: str = ""  # chosen if nothing else is, and the key is set
    is_local: bool = False  # on the user's own machine: it needs no key, and its models are weak


class Endpoint(Frozen):
    """Where a model is, and what is known about it."""

    name: str  # as the user knows it
    provider: str  # the prefix of its name; empty leaves the choice to litellm
    model: str  # as the server knows it
    service: Service
    address: str
    key: str = field(default="", repr=False)
    key_source: str = ""  # a variable, a file or a login
    may_read_key: bool = True  # False if the provider's variables are not meant for this address
    window: int | None = None
    row: Json = field(default_factory=dict)  # of the catalog

    @property
    def is_official(self) -> bool:
        """Whether the address is the provider's own."""
        return self.address == self.service.address

    def described_by(self, row: Json) -> "Endpoint":
        return replace(self, row=row, window=self.window or row.get("max_input_tokens"))


class Request(Frozen):
    messages: Sequence[Message]
    functions: Functions
    images: Mapping[str, EncodedImage]  # by the paths in the messages
    on_ping: Callable[[], None]  # for signs of life that are no part of the reply


class TextPiece(Frozen):
    text: str


class Reasoning(Frozen):
    """Without text, it says that the model has begun to think, perhaps unseen."""

    text: str = ""


class Sealed(Frozen):
    """A block that the provider wants back unchanged, at this place in the reply."""

    block: Json


class CallPiece(Frozen):
    """Part of a native tool call. Pieces with the same key add up to one call."""

    key: object
    id: str = ""
    name: str = ""
    arguments: str = ""


class Tokens(Frozen):
    """The counts so far. `input` includes those read from the cache and written to it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_written: int = 0
    cost: float | None = None  # if the provider says
    tier: str = ""  # of service, such as flex


class Stop(Frozen):
    """The reply is whole. Without one it is a failure, however the stream ends."""

    reason: StopReason
    is_last: bool = True  # or else the counts may still follow
    detail: str = ""  # why the model refused


Delta = TextPiece | Reasoning | Sealed | CallPiece | Tokens | Stop


class Provider(ABC):
    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        self.endpoint = endpoint
        self.config = config

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Delta]:
        """Yield one reply, or raise one of `failures`."""

    async def open(self, emit: Sink) -> None:
        """Get ready, which may add to what `endpoint` knows."""
        name, config = self.endpoint.name, self.config
        if config.temperature != self.temperature:
            emit(Notice(f"{name} takes no temperature here, so none is sent.", "warning"))
        if config.effort != self.effort:
            emit(Notice(f"{name} has no effort {config.effort}, so it gets {self.effort}."))

    @abstractmethod
    async def close(self) -> None:
        """Called even if `open` failed."""

    async def list_models(self) -> list[str]:
        """Those that the server has, with the best choice first. It needs no `open`."""
        return []

    async def describe(self) -> Json:
        """Return what the server says of the model, as a row of the catalog."""
        return {}

    def learn(self, row: Json) -> None:
        self.endpoint = self.endpoint.described_by(row)

    @property
    def takes_calls(self) -> bool:
        """Whether the model is known to take native calls, at this server."""
        is_claude = self.endpoint.model.lower().rpartition("/")[2].startswith("claude-")
        is_listed = self.endpoint.row.get("supports_function_calling")
        return bool(is_listed or is_claude) and not self.endpoint.service.is_local

    @property
    def users_headers(self) -> dict[str, str]:
        return parsed_headers(self.config.header)

    @property
    def signer(self) -> str:
        """Reasoning goes back only to a provider with the same value here."""
        return f"{self.endpoint.provider}/{self.endpoint.model}"

    @property
    def temperature(self) -> float | None:
        is_taken = self.endpoint.row.get("supports_sampling_params", True)
        return self.config.temperature if is_taken else None

    @property
    def effort(self) -> str | None:
        """The nearest that the model has, if the catalog lists its levels."""
        row, effort = self.endpoint.row, self.config.effort
        if any(key.endswith("_reasoning_effort") for key in row):
            while effort in _MILDER and not row.get(f"supports_{effort}_reasoning_effort"):
                effort = _MILDER[effort]
        return effort


def parsed_headers(lines: Iterable[str]) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines)
    return {name.strip().lower(): value.strip() for name, colon, value in pairs if colon}


def in_order(reply: Message) -> Iterator[str | ToolCall | Json]:
    """The text and the calls of a reply, with each sealed block in the place that it had."""
    blocks = reply.thoughts.signed_blocks if reply.thoughts else ()
    places = (reply.thoughts and reply.thoughts.places) or [(0, 0)] * len(blocks)
    end = (len(reply.text), len(reply.calls))
    written = called = 0
    waiting: list[Json] = []  # a block that nothing follows is refused, so it is left out
    for (characters, calls), block in [*zip(places, blocks, strict=True), (end, None)]:
        text = reply.text[written:characters]
        said: list[str | ToolCall] = [text] if text.strip() else []
        if said := [*said, *reply.calls[called:calls]]:
            yield from (*waiting, *said)
            waiting = []
        written, called = characters, calls
        waiting += [block] if block else []
