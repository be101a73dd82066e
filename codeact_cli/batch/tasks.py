"""Reads a file of tasks, and refuses it whole if any of them is wrong."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any, cast

from codeact_cli.batch.numerals import plain_numeral
from codeact_cli.batch.record_files import records_in
from codeact_cli.config.sources import read_user_file
from codeact_cli.core.errors import UsageError
from codeact_cli.workspace.folder import Folder, open_regular, walk
from codeact_cli.workspace.ignore import DEPENDENCIES

Id = str | int
Expected = float | Decimal | str
_FIELDS = ("id", "task", "files", "workspace", "expect", "check")
_FAULTS_SHOWN = 10
_BY_PRODUCTS = (*DEPENDENCIES, ".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


@dataclass(frozen=True)
class BatchTask:
    id: Id
    task: str
    files: dict[str, str] = field(default_factory=dict)
    workspace: Path | None = None
    expect: Expected | None = None
    check: str | None = None
    own: dict[str, Any] = field(default_factory=dict)  # the user's other fields


def read_tasks(path: Path) -> list[BatchTask]:
    tasks, faults = [], []
    places: dict[str, str] = {}
    for place, record in records_in(read_user_file(path), path.suffix.lower()):
        try:
            if isinstance(record, ValueError):
                raise record
            tasks.append(task := _task(record, path.parent))
            if (first := places.setdefault(str(task.id), place)) != place:
                raise ValueError(f"the id {task.id} is already that of {first}")
        except json.JSONDecodeError as error:
            faults.append(f"{path}, {place}: not JSON ({error.msg} at column {error.colno})")
        except ValueError as error:
            faults.append(f"{path}, {place}: {error}")
    if faults or not tasks:
        said = "\n".join(faults[:_FAULTS_SHOWN]) or f"{path} has no tasks."
        form = '{"id": "a", "task": "..."}'
        raise UsageError(f"{said}\nNothing was run. A task is like {form}, or a row of CSV.")
    return tasks


def fingerprints(tasks: list[BatchTask], source: Path) -> dict[str, str]:
    """By id: a digest of all that a verdict depends on. Blocks, as it reads their workspaces."""
    named = {task.workspace for task in tasks if task.workspace}
    folders = {each: digest_of(each) for each in named - shared_folders(tasks, source)}

    def fingerprint(task: BatchTask) -> str:
        files = task.workspace and folders.get(task.workspace, str(task.workspace))
        expect = None if task.expect is None else str(task.expect)
        facts = json.dumps([task.task, task.files, files, expect, task.check], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    return {str(task.id): fingerprint(task) for task in tasks}


def shared_folders(tasks: list[BatchTask], source: Path) -> set[Path]:
    """Return the workspaces that hold the file of tasks, and so may gain results too.

    Only the batch knows which of their files are its own, so they count among its options.
    """
    named = {task.workspace for task in tasks if task.workspace}
    return named.intersection(source.resolve().parents)


def digest_of(root: Path, is_left_out: Callable[[Path], bool] = lambda _: False) -> str:
    digests = {}
    for path, entry, parent in walk(
        Folder(root), lambda p: os.path.basename(p) not in _BY_PRODUCTS
    ):
        if entry.is_file(follow_symlinks=False) and not is_left_out(root / path):
            with contextlib.suppress(OSError), open_regular(parent, entry.name) as file:
                digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def _task(record: Any, folder: Path) -> BatchTask:
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    # A spreadsheet's headings have capitals.
    known = {name.lower() for name in record if name.lower() in _FIELDS} - record.keys()
    record = {name.lower() if name.lower() in known else name: v for name, v in record.items()}
    _refuse_misspelling(record)
    id, task, files, workspace, expect, check = map(record.get, _FIELDS)
    id = int(id) if isinstance(id, float) and id.is_integer() else id  # as a table's 7.0
    is_number = type(expect) in (int, float, Decimal)
    demands = {
        "`id` must be text or a whole number": type(id) in (str, int) and id != "",
        "`task` must be some text": isinstance(task, str) and task.strip(),
        "`expect` must be a number or text": is_number or isinstance(expect, str | None),
        "`check` must be a command": isinstance(check, str | None),
        "`files` must map names inside the workspace to text": files is None or _are_files(files),
        f"`workspace` must be a folder, as seen from {folder}": workspace is None
        or (isinstance(workspace, str) and os.path.isdir(folder / os.path.expanduser(workspace))),
    }
    if unmet := [demand for demand, is_met in demands.items() if not is_met]:
        raise ValueError(unmet[0])
    if isinstance(expect, str):
        expect = plain_numeral(expect) or expect
    source = (folder / os.path.expanduser(workspace)).resolve() if workspace else None
    own = {name: value for name, value in record.items() if name not in _FIELDS}
    return BatchTask(cast(Id, id), record["task"], files or {}, source, expect, check, own)


def _refuse_misspelling(record: dict[str, Any]) -> None:
    """Other fields are the user's own, but `expected` would leave a task ungraded in silence."""
    import difflib

    for name in record.keys() - set(_FIELDS):
        for meant in difflib.get_close_matches(name.lower(), set(_FIELDS) - record.keys(), 1, 0.8):
            raise ValueError(f"`{name}` is no field. Did you mean `{meant}`?")


def _are_files(files: Any) -> bool:
    def is_inside(name: str) -> bool:
        parts = PurePosixPath(name).parts
        return bool(parts) and not name.startswith("/") and ".." not in parts and "\0" not in name

    if not isinstance(files, dict):
        return False
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    return folders.isdisjoint(files) and all(
        is_inside(n) and isinstance(t, str) for n, t in files.items()
    )
