"""The host's copies of piped data and attached files, from which each new guest gets them."""

import asyncio
import weakref
from typing import BinaryIO

from codeact_cli.wire.link import Link


class InputCopies:
    """They are open files, so one that the session does not keep needs no name on the disk."""

    def __init__(self) -> None:
        self.files: dict[str, BinaryIO | None] = {}  # None where no copy could be made
        self.sending = asyncio.Lock()
        self._sent: weakref.WeakKeyDictionary[Link, set[str]] = weakref.WeakKeyDictionary()

    def hold(self, name: str, file: BinaryIO | None) -> None:
        """The file takes the place of any other of that name, in every guest."""
        if earlier := self.files.get(name):
            earlier.close()
        self.files[name] = file
        for names in self._sent.values():
            names.discard(name)

    def sent_to(self, guest: Link) -> set[str]:
        return self._sent.setdefault(guest, set())

    def close(self) -> None:
        for name in self.files:
            self.hold(name, None)
