"""Which of today's files stands for each file that was attached to a session."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.agent.attachments import opened
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import STDIN, Input
from codeact_cli.core.text import counted, listed
from codeact_cli.export.parts import Document, UserMessage
from codeact_cli.workspace import writing
from codeact_cli.workspace.folder import Folder

# A file from outside the workspace, or else the path of one inside it.
Attached = Input | str


def todays_files(
    document: Document, given: Sequence[Path], workspace: Path
) -> dict[Attached, Path]:
    """Return the files to use. One that has gone is an error, for its copy is not today's data."""
    requests = [part for part in document.parts if isinstance(part, UserMessage)]
    outside = [each for request in requests for each in request.inputs if each.name != STDIN]
    inside = [path for request in requests for path in request.workspace_files]
    found = _paired(list(dict.fromkeys([*outside, *inside])), given, workspace)
    for each in outside:
        if each in found or not each.origin:
            continue
        if _is_gone(each, workspace):
            copy = document.inputs / each.copy
            old = f" The session's own copy is {copy}." if each.copy and copy.is_file() else ""
            raise UsageError(f"{each.origin} has gone. Give today's file with -f.{old}")
        found[each] = Path(each.origin)
    return found


def put_in_copy(files: dict[Attached, Path], workspace: Path, copy: Path) -> None:
    """Replace, in the copy of the workspace, the files that were attached from there.

    This does blocking I/O.
    """
    for attached, source in files.items():
        if isinstance(attached, str):
            _put(source, workspace, copy, attached)


def _put(source: Path, workspace: Path, copy: Path, path: str) -> None:
    try:
        for folder in reversed(Path(path).parents[:-1]):
            with Folder(copy).directory(str(folder.parent)) as parent:
                writing.put_folder(parent, folder.name, 0o755)
        with (
            opened(source, Folder(workspace)) as file,
            Folder(copy).directory(os.path.dirname(path)) as parent,
            writing.replacing(parent, os.path.basename(path), 0o644) as target,
        ):
            shutil.copyfileobj(file, target)
    except OSError as error:
        raise UsageError(f"Cannot put {source} in place of {path}: {error.strerror}.") from None


def _paired(
    attached: list[Attached], given: Sequence[Path], workspace: Path
) -> dict[Attached, Path]:
    """Match each given file with the attached file that it replaces.

    Files of the same name match. The rest stand, in order, for all the other attached files, or for
    all that have gone.
    """
    pairs: dict[Attached, Path] = {}
    unpaired = []
    for path in given:
        namesakes = (each for each in attached if each not in pairs and _name(each) == path.name)
        if namesake := next(namesakes, None):
            pairs[namesake] = path
        else:
            unpaired.append(path)
    if not unpaired:
        return pairs
    others = [each for each in attached if each not in pairs]
    for candidates in (others, [each for each in others if _is_gone(each, workspace)]):
        if len(candidates) == len(unpaired):
            return pairs | dict(zip(candidates, unpaired, strict=True))
    names = listed([path.name for path in unpaired])
    if not attached:
        raise UsageError(f"The session had no attached file for {names} to replace. Drop -f.")
    had = f"{counted(len(attached), 'file')}: {listed([_name(each) for each in attached], 20)}"
    raise UsageError(
        f"It is not clear which file to replace with {names}. The session had {had}. "
        "Give one -f for each, in that order."
    )


def _name(attached: Attached) -> str:
    return os.path.basename(attached if isinstance(attached, str) else attached.name)


def _is_gone(attached: Attached, workspace: Path) -> bool:
    if isinstance(attached, str):
        return not os.path.isfile(workspace / attached)
    return bool(attached.origin) and not os.path.isfile(attached.origin)
