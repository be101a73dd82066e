"""The Python API: the same agent as the command's, from a program."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from codeact_cli.config import sections
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.core.events import Event, FilesChanged, Observed, Unsaved, Verified
from codeact_cli.core.public import public_form, result_fields
from codeact_cli.core.questions import User
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session
from codeact_cli.workspace import import_guard

Value = TypeVar("Value")
PathLike = str | os.PathLike[str]
_HEED_SIGNALS_EVERY = 0.1
_TIME_TO_CLEAN_UP = 5
_SENT_AS_A_TURN_ENDS = ("notice", "verified", "files_changed", "result")


@dataclass(frozen=True)
class Result:
    """How a turn ended, with the fields of the `result` event, and what it made."""

    status: str
    answer: Any
    steps: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    reason: str | None
    files: list[dict[str, Any]] = field(default_factory=list)  # as `files_changed` lists them
    figures: list[Path] = field(default_factory=list)
    verified: dict[str, Any] | None = None  # the last `verified` event


class Agent:
    """One session, with one sandbox, for the length of a `with` or an `async with`.

    `tools` holds functions, or the paths of files of them. `on_event` is given each object that
    `--json` would print. Every other option of `codeact run` is a keyword, such as `max_steps`.
    """

    def __init__(
        self,
        *,
        tools: PathLike | Iterable[Callable[..., Any] | PathLike] = (),
        on_event: Callable[[dict[str, Any]], None] | None = None,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - sections.options().keys():
            raise UsageError(f"There is no option {min(unknown)}. See `codeact run --help`.")
        tools = _listed(tools)
        functions = tuple(each for each in tools if callable(each))
        files = [each for each in tools if not callable(each)]
        config = config_for({**options, "tools": files or None})
        self._config = config.with_values(functions=functions)
        self._on_event = on_event
        self._callers_error: Exception | None = None
        self._cleanup = contextlib.AsyncExitStack()
        self._session: Session | None = None
        self._files: list[dict[str, Any]] = []
        self._unsaved: Unsaved | None = None
        self._figures: list[Path] = []
        self._verified: dict[str, Any] | None = None
        self._own_loop: _LoopInThread | None = None  # for the calls that are not asynchronous
        self._opening = threading.Lock()

    def __enter__(self) -> Self:
        self._open_in_thread()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        opening = Runtime().open(self._config, User(), for_user(self._watch))
        self._session = await self._cleanup.enter_async_context(opening)
        self._one_at_a_time = asyncio.Lock()
        self._unattached = list(self._config.terminal.file)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._session = None
        await self._cleanup.aclose()
        import_guard.unshare_all(self._config.workspace, self._config.sandbox)

    async def run(self, task: str, files: PathLike | Iterable[PathLike] = ()) -> Result:
        """Take one turn, after any that is under way. The conversation and variables carry over."""
        if not self._session:
            raise UsageError("The agent is not open. Use it in `async with Agent(...) as agent:`.")
        if self._own_loop and not self._own_loop.is_current:
            raise UsageError("This agent was opened without `async with`. Use run_sync().")
        session, paths = self._session, [Path(file).absolute() for file in _listed(files)]
        async with self._one_at_a_time:
            paths, self._unattached = [*self._unattached, *paths], []
            self._files, self._figures, self._unsaved, self._verified = [], [], None, None
            try:
                result = await session.ask(task, paths)
            finally:
                error, self._callers_error = self._callers_error, None
        if error:
            raise error
        fields = result_fields(result)
        fields = self._unsaved.amend(fields) if self._unsaved else fields
        return Result(**fields, files=self._files, figures=self._figures, verified=self._verified)

    def run_sync(self, task: str, files: PathLike | Iterable[PathLike] = ()) -> Result:
        """Like `run`, for a plain script or a notebook. It opens the agent, if need be."""
        return self._open_in_thread().wait_for(self.run(task, files))

    def close(self) -> None:
        """End a session that `run_sync` has opened. The end of the program does so too."""
        if loop := self._own_loop:
            atexit.unregister(self.close)
            self._own_loop = None
            with contextlib.closing(loop):
                loop.wait_for(self.__aexit__())

    def _open_in_thread(self) -> "_LoopInThread":
        with self._opening, contextlib.ExitStack() as on_failure:
            if not self._own_loop:
                if self._session:
                    raise UsageError("This agent was opened by `async with`. Use `await run()`.")
                loop = on_failure.enter_context(contextlib.closing(_LoopInThread()))
                loop.wait_for(self.__aenter__())
                on_failure.pop_all()
                self._own_loop = loop
                atexit.register(self.close)
            return self._own_loop

    def _watch(self, event: Event) -> None:
        """What `on_event` raises ends the turn, and then comes out of `run`."""
        public = public_form(event)
        if isinstance(event, Observed):
            self._figures += map(Path, event.observation.images)
        elif isinstance(event, FilesChanged) and public:
            self._files = public["files"]
        elif isinstance(event, Verified):
            self._verified = public
        elif isinstance(event, Unsaved):
            self._unsaved = event
        if not (self._on_event and public):
            return
        try:
            self._on_event(public)
        except Exception as error:
            if not self._session:
                raise
            self._callers_error = self._callers_error or error
        if self._callers_error and public["type"] not in _SENT_AS_A_TURN_ENDS:
            raise CodeactError(f"on_event raised {self._callers_error!r}.")


class _LoopInThread:
    """The caller's own thread may be running a loop already, as Jupyter's is."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def wait_for(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Ctrl-C, or a notebook's stop button, cancels the work."""
        outcome = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            # A signal that reaches another thread would not end a long wait here.
            while not outcome.done():
                concurrent.futures.wait([outcome], _HEED_SIGNALS_EVERY)
            return outcome.result()
        finally:
            outcome.cancel()

    def close(self) -> None:
        self.wait_for(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self) -> None:
        """Work that was cancelled may still be cleaning up."""
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=_TIME_TO_CLEAN_UP)


def _listed(given: Any) -> list[Any]:
    """One value may be given where a list can be."""
    return [given] if isinstance(given, str | os.PathLike) or callable(given) else list(given)
