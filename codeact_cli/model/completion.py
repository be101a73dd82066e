"""Adds up the deltas of one streamed reply."""

import dataclasses
import secrets
from collections.abc import Sequence

from codeact_cli.core.records import Message, Thoughts, ToolCall, Usage
from codeact_cli.model import catalog
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Json,
    Reasoning,
    Sealed,
    Stop,
    StopReason,
    TextPiece,
    Tokens,
)

_BYTES_PER_TOKEN = 4


class Completion:
    def __init__(self, messages: Sequence[Message], row: Json, signer: str) -> None:
        self._messages = messages
        self._row = row
        self._signer = signer
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._sealed: list[Json] = []
        self._places: list[tuple[int, int]] = []
        self._calls: dict[object, tuple[str, list[str], list[str]]] = {}  # id, name, arguments
        self._reported = Tokens()
        self.bytes_written = 0
        self.ending: Stop | None = None  # None if the reply was left, or broke off

    def add(self, delta: Delta) -> None:
        match delta:
            case TextPiece(text):
                self._write(self._text, text)
            case Reasoning(text):
                self._write(self._reasoning, text)
            case Sealed(block):
                self._sealed.append(block)
                self._places.append((len(self.text.lstrip()), len(self._calls)))
            case CallPiece():
                if delta.key not in self._calls:
                    self._calls[delta.key] = (delta.id or f"call_{secrets.token_hex(6)}", [], [])
                _, name, arguments = self._calls[delta.key]
                self._write(name, delta.name)
                self._write(arguments, delta.arguments)
            case Tokens():
                self._reported = delta
            case Stop():
                self.ending = delta

    def _write(self, pieces: list[str], piece: str) -> None:
        self.bytes_written += len(piece.encode(errors="replace"))
        pieces.append(piece)

    @property
    def stop(self) -> StopReason:
        """A reply that the listener left early counts as ended."""
        reason = self.ending.reason if self.ending else "end"
        return "tool" if reason == "end" and self._calls else reason

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def final_text(self) -> str:
        """The text without the commentary that came before it, where a provider marks that."""
        marks = zip(self._sealed, self._places, strict=True)
        starts = [place[0] for block, place in marks if block.get("phase") == "final_answer"]
        return self.text.lstrip()[starts[0] :] if starts else self.text

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(id, "".join(name), "".join(arguments))
            for id, name, arguments in self._calls.values()
        )

    @property
    def thoughts(self) -> Thoughts | None:
        if not ((text := "".join(self._reasoning)) or self._sealed):
            return None
        return Thoughts(text, tuple(self._sealed), tuple(self._places), self._signer)

    @property
    def is_estimated(self) -> bool:
        return not self._reported.input

    @property
    def has_begun(self) -> bool:
        """Whether the provider did any work that it will charge for."""
        return bool(self.ending or self.bytes_written or self._sealed or self._reported.input)

    @property
    def usage(self) -> Usage:
        """As reported; or estimated, if the server reports none or the reply did not end."""
        tokens = self._reported
        if self.is_estimated:
            sent = sum(len(message.text.encode(errors="replace")) for message in self._messages)
            tokens = dataclasses.replace(tokens, input=sent // _BYTES_PER_TOKEN)
        if self.is_estimated or not self.ending:
            written = max(tokens.output, self.bytes_written // _BYTES_PER_TOKEN)
            tokens = dataclasses.replace(tokens, output=written)
        cost = catalog.price(self._row, tokens)
        return Usage(tokens.input, tokens.output, cost, tokens.cache_read)
