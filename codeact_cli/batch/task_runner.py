"""Runs tasks side by side, each in a sandbox and a workspace of its own."""

import contextlib
import ctypes
import dataclasses
import gc
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from codeact_cli.batch.grading import matches
from codeact_cli.batch.results import Line
from codeact_cli.batch.tasks import BatchTask
from codeact_cli.config.sections import Config, WorkspaceConfig
from codeact_cli.core import home
from codeact_cli.core.bus import for_user
from codeact_cli.core.debug import explained
from codeact_cli.core.events import Event, Notice, Sink, Verified
from codeact_cli.core.public import public_form, result_fields
from codeact_cli.core.questions import User
from codeact_cli.core.records import Result
from codeact_cli.core.threads import in_thread, side_by_side
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session
from codeact_cli.workspace import writing
from codeact_cli.workspace.copying import copy_tree
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import survey


class Runner:
    def __init__(self, config: Config, keep: Path | None, emit: Sink) -> None:
        self._config = config.with_values(log_only=True)
        self._keep = keep
        self._emit = emit
        self._runtime = Runtime(config.agent.max_cost)
        self.exit_status = 0  # of the last task that did not have a fair try

    async def run(self, tasks: list[BatchTask], record: Callable[[BatchTask, Line], None]) -> None:
        async def work_through(queue: Iterator[BatchTask]) -> None:
            for task in queue:
                if self._runtime.budget.is_spent:
                    self.exit_status = 3
                    return
                record(task, await self._attempt(task))
                await in_thread(_release_memory)

        async with self._runtime.prepared(self._config, self._emit) as self._config:
            gc.freeze()  # what is loaded by now need not be searched after every task
            queue, workers = iter(tasks), min(self._config.model.jobs, len(tasks))
            await side_by_side(*(work_through(queue) for _ in range(workers)))

    async def _attempt(self, task: BatchTask) -> Line:
        started, session_id = time.monotonic(), None
        result, passed = Result("failed"), None if task.expect is None and not task.check else False
        evidence: Line = {}

        def follow(event: Event) -> None:
            if isinstance(event, Verified):
                evidence["verified"] = public_form(event)
            elif isinstance(event, Notice) and event.level != "info":
                self._emit(Notice(f"{task.id}: {event.text}", event.level))

        try:
            async with (
                self._workspace(task) as config,
                self._runtime.open(config, User(), for_user(follow)) as session,
            ):
                session_id = None if config.store.no_session else session.status.id
                result = await session.ask(task.task, config.terminal.file)
                passed = None if passed is None else await _grade(task, result, session)
        except Exception as error:  # one bad task must not stop the rest
            result = Result.of(explained(error), None, result.steps, result.usage)
        was_cut_short = result.status == "limit" and self._runtime.budget.is_spent
        retry = result.status == "failed" or was_cut_short
        self.exit_status = result.exit_status if retry else self.exit_status
        facts = {
            "seconds": round(time.monotonic() - started, 2),
            "session": session_id,
            "retry": retry,
        }
        return {"id": task.id, "passed": passed, **result_fields(result), **facts, **evidence}

    @contextlib.asynccontextmanager
    async def _workspace(self, task: BatchTask) -> AsyncIterator[Config]:
        # Not in /tmp, which an engine in a virtual machine often does not share.
        (parent := self._keep or home.cache_folder() / "tasks").mkdir(parents=True, exist_ok=True)
        prefix = re.sub(r"[^\w-]", "_", str(task.id))[:60] + "-"
        async with contextlib.AsyncExitStack() as cleanup:
            if self._keep:
                folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
            else:
                temporary = tempfile.TemporaryDirectory(None, prefix, parent, True)
                cleanup.push_async_callback(in_thread, temporary.cleanup)
                folder = temporary.name
            await in_thread(self._fill, root := Path(folder).resolve(), task)
            yield dataclasses.replace(self._config, workspace=self._moved_to(root))

    def _moved_to(self, folder: Path) -> WorkspaceConfig:
        config = self._config.workspace
        unhide = tuple(name for name in config.unhide if (folder / name).exists())
        return dataclasses.replace(
            config, workspace=folder, unhide=unhide, shown_at=Path(WORKSPACE)
        )

    def _fill(self, root: Path, task: BatchTask) -> None:
        config = self._config.workspace
        if source := task.workspace or (config.workspace if config.workspace_is_named else None):
            copy_tree(Folder(source, survey(self._moved_to(source)).hidden), root)
        for name, text in task.files.items():
            for folder in reversed(Path(name).parents[:-1]):
                with Folder(root).directory(str(folder.parent)) as parent:
                    writing.put_folder(parent, folder.name, 0o755)
            with (
                Folder(root).directory(str(Path(name).parent)) as parent,
                writing.replacing(parent, Path(name).name, 0o644) as file,
            ):
                file.write(text.encode(errors="replace"))


async def _grade(task: BatchTask, result: Result, session: Session) -> bool:
    if result.status == "failed" or (task.check and (await session.check(task.check)).failed):
        return False
    answer = result.answer if result.status == "answered" else None
    return task.expect is None or bool(answer and matches(task.expect, answer.text, task.task))


def _release_memory() -> None:
    gc.collect()  # a session is a web of cycles, and large, so they would pile up
    # glibc keeps what each thread has freed, and that adds up. Other libcs lack this call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
