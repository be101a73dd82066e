"""Reads a task and its files from the blocks of a prompt."""

import base64
import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from codeact_cli.agent.attachments import SentFile
from codeact_cli.core.errors import UsageError

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def read_prompt(blocks: Sequence[Block], workspace: Path) -> tuple[str, list[Path | SentFile]]:
    """A mention stays in its place in the task, by a name that holds in the sandbox."""
    task = ""
    files: list[Path | SentFile] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                task = _joined(task, block.text)
            case schema.ImageContentBlock():
                suffix = mimetypes.guess_extension(block.mime_type) or ""
                files.append(SentFile(f"image{suffix}", _decoded(block.data)))
            case schema.ResourceContentBlock():
                task = _joined(task, _mention(block.uri, workspace))
                if (path := _path_of(block.uri, workspace)) and os.path.isfile(path):
                    files.append(path)
            case schema.EmbeddedResourceContentBlock():
                mention = _mention(block.resource.uri, workspace)
                task = task if mention in task else _joined(task, mention)
                files.append(_embedded(block, mention.removeprefix("@")))
            case _:
                raise UsageError("codeact takes text, files and images, but no audio.")
    if not (task.strip() or files):
        raise UsageError("The prompt is empty. Say what to do.")
    return task.strip() or "See what is attached.", files


def _joined(task: str, more: str) -> str:
    is_apart = not task or task[-1].isspace() or re.match(r"[\s.,;:!?)]", more)
    return f"{task}{'' if is_apart else ' '}{more}"


def _embedded(block: schema.EmbeddedResourceContentBlock, origin: str) -> SentFile:
    """It is the editor's text that counts, which may be a selection, or unsaved."""
    resource = block.resource
    if isinstance(resource, schema.TextResourceContents):
        data = resource.text.encode(errors="replace")
    else:
        data = _decoded(resource.blob)
    last_name = unquote(urlsplit(resource.uri).path).rpartition("/")[2]
    name = re.sub(r"[^\w.-]", "_", last_name)[-60:].lstrip(".")
    return SentFile(name or "resource", data, origin)


def _path_of(uri: str, workspace: Path) -> Path | None:
    if (parts := urlsplit(uri)).scheme != "file":
        return None
    path = Path(unquote(parts.path))
    # The editor may know the workspace by a symlink. Links within it are judged when it is read.
    roots = (top for top in reversed((path, *path.parents)) if top.resolve() == workspace)
    return workspace / path.relative_to(root) if (root := next(roots, None)) else path


def _mention(uri: str, workspace: Path) -> str:
    if not (path := _path_of(uri, workspace)):
        return uri
    name = path.relative_to(workspace) if path.is_relative_to(workspace) else path
    return f"@{name}#{lines}" if (lines := urlsplit(uri).fragment) else f"@{name}"


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("An attachment is not in base64. Attach it again.") from None
