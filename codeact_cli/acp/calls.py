"""What the editor shows as tool calls: actions with their output and figures, and edits."""

import asyncio
import base64
import collections
import contextlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic
from acp import schema

from codeact_cli.acp.outbox import Outbox, Update
from codeact_cli.core.records import Action, Observation
from codeact_cli.core.text import one_line, shorten
from codeact_cli.export.markdown import fenced, inert
from codeact_cli.workspace.changes import Change, Version, as_files, describe, net, read_changes
from codeact_cli.workspace.diffs import text_lines
from codeact_cli.workspace.objects import Objects

_REFRESH_EVERY = 0.25  # seconds; each update repeats all the content
_LIVE_OUTPUT = 4000  # characters
_CALLS_SHOWN = 30
_DIFFS_SHOWN = 50  # for one action
_LARGEST_DIFFED = 1024**2


class _NewFile(schema.FileEditToolCallContent):
    """Toad draws no diff without `oldText`. The SDK leaves out a null, but never a constant."""

    old_text: Literal[None] = pydantic.Field(default=None, alias="oldText")


def new_call_id() -> str:
    """Ids are random, so that those of a replay and of later turns cannot collide."""
    return f"call-{secrets.token_hex(6)}"


def text_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


class ActionCall:
    def __init__(self, action: Action, outbox: Outbox) -> None:
        self.id = new_call_id()
        self.action = action
        self._outbox = outbox
        self._code = text_content(fenced(action.code, action.language))
        self._output = ""
        self._calls: collections.deque[str] = collections.deque(maxlen=_CALLS_SHOWN)
        self._refresh: asyncio.TimerHandle | None = None

    @property
    def description(self) -> dict[str, Any]:
        language, code = self.action.language, self.action.code
        lines = " ↵ ".join(filter(str.strip, code.splitlines()))
        return {
            "tool_call_id": self.id,
            "title": f"{language}: {one_line(lines, 80)}",
            "kind": "execute",
            "content": [self._code],
            "raw_input": {"language": language, "code": code},
        }

    def add_output(self, text: str) -> None:
        self._output = (self._output + text)[-_LIVE_OUTPUT:]
        self._refresh_soon()

    def add_call(self, line: str) -> None:
        """Note a call of a tool, or an action of a sub-agent."""
        self._calls.append(f"→ {line}")
        self._refresh_soon()

    def end(self, seen: Observation) -> None:
        if self._refresh:
            self._refresh.cancel()
        self._output = seen.output
        update = schema.ToolCallProgress(
            tool_call_id=self.id,
            status="completed" if seen.status == "ok" else "failed",
            raw_output={"status": seen.status, "output": seen.output, "seconds": seen.seconds},
        )

        def with_figures() -> Iterator[Update]:
            update.content = [*self._content(), *_figures(seen.images)]
            yield update

        self._outbox.put_when_read(with_figures)

    def _refresh_soon(self) -> None:
        def refresh() -> None:
            self._refresh = None
            self._outbox.put(
                schema.ToolCallProgress(tool_call_id=self.id, content=[*self._content()])
            )

        if not self._refresh:
            self._refresh = asyncio.get_running_loop().call_later(_REFRESH_EVERY, refresh)

    def _content(self) -> list[schema.ContentToolCallContent]:
        texts = ("\n".join(self._calls), self._output)
        return [self._code, *(text_content(fenced(t, "text")) for t in texts if t.strip())]


def _figures(paths: Sequence[str]) -> Iterator[schema.ContentToolCallContent]:
    for path in map(Path, paths):
        with contextlib.suppress(OSError):  # The file has been removed since.
            data, kind = base64.b64encode(path.read_bytes()).decode(), f"image/{path.suffix[1:]}"
            yield schema.ContentToolCallContent(
                content=schema.ImageContentBlock(data=data, mime_type=kind)
            )


def edits(names: Sequence[str], objects: Objects, root: Path) -> Iterator[Update]:
    """Yield a call for each text file that changed, and one for the rest. This blocks."""
    try:
        changes = net(read_changes(names, objects))
    except FileNotFoundError:  # The changes have been pruned.
        return
    files = {file.path: file for file in as_files(changes)}
    plain = [c for c in changes if c.path in files and c.path.isprintable() and not c.zone]
    for change in plain[:_DIFFS_SHOWN]:
        if diff := _diff(change, objects, root):
            verb = {"added": "Create", "modified": "Edit", "deleted": "Delete"}
            title = f"{verb[files.pop(change.path).change]} {one_line(change.path, 200)}"
            yield _edit(title, [diff], [schema.ToolCallLocation(path=diff.path)])
    if files:
        words = f"Change {describe(list(files.values()))}"
        yield _edit(shorten(words, 200), [text_content(inert(words))], [])


def _edit(title: str, content: list[Any], locations: list[schema.ToolCallLocation]) -> Update:
    return schema.ToolCallStart(
        tool_call_id=new_call_id(),
        title=title,
        kind="edit",
        status="completed",
        content=content,
        locations=locations,
    )


def _diff(change: Change, objects: Objects, root: Path) -> schema.FileEditToolCallContent | None:
    old, new = _text(change.old, objects), _text(change.new, objects)
    if old is None or new is None or (change.old and change.new and old == new):
        return None
    path = str(root / change.path)
    if not change.old:
        return _NewFile(path=path, new_text=new)
    return schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)


def _text(version: Version | None, objects: Objects) -> str | None:
    lines = text_lines(version, objects) if not version or version.is_file else None
    if lines is None or len(data := b"".join(lines)) > _LARGEST_DIFFED:
        return None
    return data.decode(errors="replace")
