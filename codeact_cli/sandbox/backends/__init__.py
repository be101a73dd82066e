"""A back end starts one process in isolation, and hands back its stdin and stdout."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

MAX_PROCESSES = 512


@dataclass(frozen=True)
class Process:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    complaints: Callable[[], str]  # the end of its stderr
    remove: Callable[[], Awaitable[None]]  # ends it, with all that it started


class Backend(Protocol):
    name: str
    folders: dict[str, str]  # workspace, runtime and scratch, as the guest sees them
    remedy: str  # for a guest that does not start

    async def start(self, python_source: str) -> Process: ...
