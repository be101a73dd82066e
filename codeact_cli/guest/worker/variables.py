"""The model's variables: listing them, saving them to a file, and putting them back."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import io
import itertools
import linecache
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn

from .pickling import Pickler

_SAMPLED = 100
_LARGEST_FALLBACK = 1024**2
_MOST_FALLBACKS = 100


def _own(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(namespace.items())
        if not (name.startswith("__") and name.endswith("__"))
    }


def describe(namespace: dict[str, Any]) -> list[tuple[str, str, int]]:
    return [(name, _kind(value), _size(value)) for name, value in _own(namespace).items()]


def _kind(value: Any) -> str:
    kind = type(value)
    if kind.__module__.startswith(("numpy", "pandas")) and getattr(value, "shape", None):
        return f"{kind.__name__}[{', '.join(map(str, value.shape))}]"
    if kind in (str, bytes, list, tuple, set, dict):
        return f"{kind.__name__}[{len(value)}]"
    return "class" if isinstance(value, type) else kind.__name__


def _size(value: Any, depth: int = 2) -> int:
    """Estimate the size. That of a container's items is extrapolated from the first few."""
    try:
        total = max(sys.getsizeof(value), value.nbytes if type(value).__name__ == "ndarray" else 0)
    except Exception:
        return 0
    if depth and isinstance(value, (list, tuple, set, frozenset, dict)) and value:
        sample = list(
            itertools.islice(value.values() if isinstance(value, dict) else value, _SAMPLED)
        )
        total += sum(_size(item, depth - 1) for item in sample) * len(value) // len(sample)
    return total


def _reason(error: BaseException) -> str:
    """Why a variable could not be saved or restored."""
    return str(error).partition("\n")[0][:100] or type(error).__name__


class OutOfTime(BaseException):
    """It is not an Exception, so that the code which it interrupts is unlikely to swallow it."""


class Deadline:
    """Shares a span of time among pieces of work, any of which may hang."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @contextlib.contextmanager
    def share(self) -> Iterator[None]:
        """One piece may take half of what is left, so that it cannot starve the rest."""
        allowed = (self._end - time.monotonic()) / 2
        if allowed < 0.001:
            _expire()
        handler = signal.signal(signal.SIGALRM, _expire)
        signal.setitimer(signal.ITIMER_REAL, allowed)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)


def _expire(*_: object) -> NoReturn:
    raise OutOfTime("it took too long")


class _Pickle(NamedTuple):
    names: list[str]
    chunks: list[str]
    size: int
    sources: set[str]
    shareable: dict[int, Any]

    def as_group(self) -> dict[str, Any]:
        group = {"names": self.names, "code": bool(self.sources)}
        if len(self.chunks) == 1:
            return {**group, "digest": self.chunks[0]}
        digest = hashlib.sha256("".join(self.chunks).encode()).hexdigest()
        return {**group, "digest": digest, "chunks": self.chunks}


class _Chunker:
    """Writes a pickle in pieces named by their hash, so that the host stores only new ones."""

    def __init__(self, file: BinaryIO, room: int, chunk_size: int) -> None:
        self._file = file
        self._room = room
        self._chunk_size = chunk_size
        self._hash = hashlib.sha256()
        self._filled = 0
        self.chunks: list[tuple[str, int, int]] = []  # each digest, with an offset and a size
        self.size = 0

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)  # an array's own buffer
        self.size += len(view)
        if self.size > self._room:
            raise OverflowError("it is over the size limit")
        if len(view) >= self._chunk_size:
            self.cut()  # a large buffer then has the same chunks, whatever comes before it
        while view:
            room = self._chunk_size - self._filled
            self._hash.update(view[:room])
            self._filled += self._file.write(view[:room])
            view = view[room:]
            if self._filled == self._chunk_size:
                self.cut()

    def cut(self) -> None:
        if self._filled:
            offset = self._file.tell() - self._filled
            self.chunks.append((self._hash.hexdigest(), offset, self._filled))
            self._hash, self._filled = hashlib.sha256(), 0


class Saver:
    """Pickles each variable on its own, and together with any that share its objects."""

    def __init__(self, namespace: dict[str, Any], request: dict[str, Any]) -> None:
        self._values = {
            name: value
            for name, value in _own(namespace).items()
            if not (isinstance(value, io.IOBase) and value.closed)  # as every `with open` leaves
        }
        self._request = request
        self._deadline = Deadline(request["seconds"])
        self.places: dict[str, tuple[int, int]] = {}  # of the chunks in the file

    def save(self) -> dict[str, Any]:
        with open(self._request["file"], "wb") as file:
            alone, unsaved = self._pickle_each(file)
            kept = [*self._pickle_groups(file, alone), *alone.values()]
        return {
            "groups": [each.as_group() for each in kept],
            "unsaved": unsaved,
            "sources": {
                filename: "".join(linecache.getlines(filename))
                for filename in sorted({name for each in kept for name in each.sources})
                if filename.startswith("<action")
            },
        }

    def _pickle_each(self, file: BinaryIO) -> tuple[dict[str, _Pickle], dict[str, str]]:
        """The smallest come first, so that it is the largest that lack room or time."""
        alone, unsaved, room = {}, {}, self._request["size"]
        for name in sorted(self._values, key=lambda name: _size(self._values[name])):
            try:
                alone[name] = self._pickle(file, [name], room)
                room -= alone[name].size
            except BaseException as error:
                unsaved[name] = _reason(error)
        return alone, unsaved

    def _pickle_groups(self, file: BinaryIO, alone: dict[str, _Pickle]) -> list[_Pickle]:
        """A few small members stay in `alone` too, in case their group fails to load."""
        groups = []
        for names in _sharing(list(alone.values())):
            try:
                groups.append(self._pickle(file, names, 2 * sum(alone[n].size for n in names)))
            except BaseException:
                continue  # they come back, though as separate copies
            for name in names:
                if alone[name].size >= _LARGEST_FALLBACK or len(names) > _MOST_FALLBACKS:
                    del alone[name]
        return groups

    def _pickle(self, file: BinaryIO, names: list[str], room: int) -> _Pickle:
        start, chunker = file.tell(), _Chunker(file, room, self._request["chunk_size"])
        try:
            with self._deadline.share():
                pickler = Pickler(chunker)
                pickler.dump({name: self._values[name] for name in names})
                shareable = pickler.shareable()
        except BaseException:
            file.truncate(file.seek(start))
            raise
        chunker.cut()
        self.places.update({digest: (offset, size) for digest, offset, size in chunker.chunks})
        chunks = [digest for digest, _, _ in chunker.chunks]
        return _Pickle(names, chunks, chunker.size, pickler.sources, shareable)


def _sharing(pickles: list[_Pickle]) -> list[list[str]]:
    """The sets of names that are connected by objects which they have in common."""
    group_of = {p.names[0]: list(p.names) for p in pickles}
    first_holder: dict[int, str] = {}
    for each in pickles:
        name = each.names[0]
        for other in {first_holder.setdefault(key, name) for key in each.shareable}:
            smaller, larger = sorted([group_of[name], group_of[other]], key=len)
            if smaller is not larger:
                larger += smaller
                group_of.update(dict.fromkeys(smaller, larger))
    distinct = {id(group): group for group in group_of.values() if len(group) > 1}
    return sorted(map(sorted, distinct.values()))


class Restorer:
    """Makes the variables what they were when a state was saved."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        # What no file holds, such as a generator, waits here in case its state returns.
        self._set_aside: dict[tuple[str, str], Any] = {}

    def restore(self, request: dict[str, Any]) -> dict[str, str]:
        """Return the names that could not be put back, each with the reason."""
        state, deadline = request["state"], Deadline(request["seconds"])
        self._prepare(state, deadline)
        missing = dict(state["unsaved"])
        wanted = {*missing, *(name for group in state["groups"] for name in group["names"])}
        irreplaceable = set(request["irreplaceable"])
        for name, value in _own(self._namespace).items():
            if name in irreplaceable and name not in missing:
                self._set_aside[request["leaving"], name] = value
            if name not in wanted:
                del self._namespace[name]

        done = set(request["unchanged"])
        for group in state["groups"]:
            if names := [name for name in group["names"] if name not in done]:
                try:
                    with deadline.share():
                        values = _load(group, request)
                except BaseException as error:
                    missing.update(dict.fromkeys(names, _reason(error)))
                else:
                    self._namespace.update(values)
                    done.update(names)
        for name in missing:
            if (request["entering"], name) in self._set_aside:
                self._namespace[name] = self._set_aside.pop((request["entering"], name))
                done.add(name)
        with contextlib.suppress(OSError):
            os.remove(request["file"])
        return {name: reason for name, reason in missing.items() if name not in done}

    def _prepare(self, state: dict[str, Any], deadline: Deadline) -> None:
        for filename, source in state["sources"].items():
            linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        for index, folder in enumerate(state["path"]):
            if folder not in sys.path:
                sys.path.insert(index, folder)
        for submodule in state["submodules"]:
            with contextlib.suppress(BaseException), deadline.share():
                importlib.import_module(submodule)


def _load(group: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    if group["code"] and (python := request["state"]["python"]) != sys.implementation.cache_tag:
        raise ValueError(f"its code is for {python}")
    if group["digest"] not in request["offsets"]:
        raise ValueError("its copy has been pruned")
    with open(request["file"], "rb") as file:
        file.seek(request["offsets"][group["digest"]])
        values: dict[str, Any] = pickle.load(file)
    return values
