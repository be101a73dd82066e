"""The protocol's methods, on standard input and output."""

import asyncio
import contextlib
import datetime
import itertools
import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.core import AgentSideConnection

from codeact_cli import __version__
from codeact_cli.acp import unused_threads
from codeact_cli.acp.editor_session import EditorSession
from codeact_cli.acp.prompt_blocks import Block
from codeact_cli.config.mcp import ServerConfig
from codeact_cli.config.sections import Config
from codeact_cli.config.sources import load_config
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import UsageError
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.session import held_session
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.store import store

_PAGE = 50  # sessions in one answer to session/list
_LONGEST_LINE = 64 * 1024**2  # A longer line is read in parts.
_LAST_ANSWERS = 0.1  # seconds to answer requests that came just before the end of input
_INVALID, _INTERNAL, _NOT_FOUND = -32602, -32603, -32002


async def serve_editor(flags: Mapping[str, Any]) -> int:
    config = load_config(flags)  # A wrong option is reported before any request.
    if config.store.resume or config.store.continue_:
        raise UsageError("The editor chooses which session to continue. Drop -c and -r.")
    reader, writer = await _take_stdio()
    agent = EditorAgent(flags)
    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.push_async_callback(agent.close)
        connection = AgentSideConnection(cast(acp.Agent, agent), writer, reader, listening=False)
        cleanup.push_async_callback(connection.close)
        # The SDK would swallow the cancellation that a signal brings, so it gets its own task.
        listening = asyncio.create_task(connection.listen())
        cleanup.callback(listening.cancel)
        await asyncio.shield(listening)
        await asyncio.sleep(_LAST_ANSWERS)
    return 0


async def _take_stdio() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """From now on, a tool that reads or prints cannot disturb the protocol."""
    for descriptor in (0, 1):
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise UsageError("`codeact acp` talks to an editor, through pipes. Start it from one.")
    sys.stdin, sys.stdout = os.fdopen(os.dup(0)), reserve_stdout()  # The SDK looks for them here.
    streams = await acp.stdio.stdio_streams(_LONGEST_LINE)
    sys.stdin, sys.stdout = open(os.devnull), sys.stderr  # noqa: SIM115
    os.dup2(sys.stdin.fileno(), 0)
    return streams


class EditorAgent:
    """The SDK calls each method by the name of a request, with its parameters as keywords."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._flags = flags
        self._runtime = Runtime()
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def close(self) -> None:
        await asyncio.gather(*map(self._drop, list(self._sessions.values())))

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(name="codeact", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None, **_: Any
    ) -> schema.NewSessionResponse:
        """It answers at once. The sandbox starts while the user types."""
        with _as_request_error():
            config = await in_thread(self._configure, cwd, mcp_servers)
            id = held_session.id_for(config)
            if not config.store.no_session:
                await in_thread(unused_threads.note, id)
            session = self._add(id, config)
            session.start_early()
        return schema.NewSessionResponse(session_id=session.id, **session.settings.offered())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._resume(session_id, cwd, mcp_servers, replays=True)
        return schema.LoadSessionResponse(**session.settings.offered())

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session = await self._resume(session_id, cwd, mcp_servers, replays=False)
        return schema.ResumeSessionResponse(**session.settings.offered())

    async def list_sessions(
        self, cwd: str | None, cursor: str | None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_request_error():
            if cursor and not cursor.isdecimal():
                raise UsageError("That cursor did not come from codeact. List from the start.")
            return await in_thread(_listing, Path(cwd).resolve() if cwd else None, int(cursor or 0))

    async def close_session(self, session_id: str, **_: Any) -> None:
        await self._drop(self._find(session_id))

    async def prompt(
        self, session_id: str, prompt: Sequence[Block], **_: Any
    ) -> schema.PromptResponse:
        with _as_request_error():
            try:
                return await self._find(session_id).prompt(prompt)
            finally:
                unused_threads.forget_if_stored(session_id)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _as_request_error():
            self._find(session_id).settings.set_mode(mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        with _as_request_error():
            session = self._find(session_id)
            await session.set_option(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=[*session.settings.options()])

    def _configure(self, cwd: str, servers: Sequence[Any] | None, resume: str = "") -> Config:
        if not os.path.isabs(cwd) or not os.path.isdir(cwd):
            raise UsageError(f"`cwd` must be the absolute path of a folder, not {cwd!r}.")
        # An editor with no project open gives the home folder, which nobody means to hand over.
        folder, named = Path(cwd).resolve(), self._flags.get("workspace")
        is_named = named and Path(named).expanduser().resolve() == folder
        if Path.home().resolve().is_relative_to(folder) and not is_named:
            raise UsageError(f"{cwd} is a home or root folder. Open a project, or pass -C {cwd}.")
        config = config_for({**self._flags, "workspace": cwd, "resume": resume or None})
        if (workspace := config.workspace.workspace) != folder:
            raise UsageError(f"Session {resume} belongs to {workspace}. Open that folder.")
        offered = [(server.name, _server(server)) for server in servers or ()]
        return config.with_values(mcp_servers=(*config.tools.mcp_servers, *offered))

    async def _resume(
        self, id: str, cwd: str, servers: Sequence[Any] | None, *, replays: bool
    ) -> EditorSession:
        with _as_request_error():
            stored = await in_thread(store.with_id, id)
            if not (stored or id in self._sessions or unused_threads.has(id)):
                raise _unknown(id)
            config = await in_thread(self._configure, cwd, servers, stored.id if stored else "")
            while earlier := self._sessions.get(id):
                await self._drop(earlier)
            session = self._add(id, config)
            try:
                await session.resume(replays)
            except BaseException:
                await self._drop(session)
                raise
            return session

    def _add(self, id: str, config: Config) -> EditorSession:
        session = self._sessions[id] = EditorSession(id, self._runtime, config, self._client)
        return session

    async def _drop(self, session: EditorSession) -> None:
        await session.close()
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]

    def _find(self, id: str) -> EditorSession:
        if id not in self._sessions:
            raise _unknown(id)
        return self._sessions[id]


def _server(offered: Any) -> ServerConfig:
    """The editor has filled in any references, so each value stands as it is."""
    if isinstance(offered, schema.McpServerStdio):
        variables = {variable.name: variable.value for variable in offered.env}
        return ServerConfig(offered.name, offered.command, offered.args, variables)
    if isinstance(offered, schema.HttpMcpServer | schema.SseMcpServer):
        headers, is_sse = {each.name: each.value for each in offered.headers}, offered.type == "sse"
        return ServerConfig(offered.name, url=offered.url, headers=headers, is_sse=is_sse)
    return ServerConfig(offered.name, lacks="it has neither a command nor a URL")


def _listing(workspace: Path | None, start: int) -> schema.ListSessionsResponse:
    found = list(itertools.islice(store.newest_first(workspace), start, start + _PAGE + 1))
    sessions = [
        schema.SessionInfo(
            session_id=stored.id,
            cwd=str(stored.workspace),
            title=one_line(stored.title(), 100),
            updated_at=datetime.datetime.fromtimestamp(
                stored.log.stat().st_mtime, datetime.UTC
            ).isoformat(),
        )
        for stored in found[:_PAGE]
    ]
    cursor = str(start + _PAGE) if found[_PAGE:] else None
    return schema.ListSessionsResponse(sessions=sessions, next_cursor=cursor)


def _unknown(id: str) -> acp.RequestError:
    return _error(_NOT_FOUND, f"There is no session {one_line(id, 60)}. Start a new one.")


def _error(code: int, cause: str) -> acp.RequestError:
    return acp.RequestError(code, cause, {"details": cause})  # Some clients show only the details.


@contextlib.contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except acp.RequestError:
        raise
    except Exception as error:
        code = _INVALID if isinstance(error, UsageError) else _INTERNAL
        raise _error(code, str(explained(error))) from None
