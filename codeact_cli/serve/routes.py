"""The routes. Each one's docstring is its description in the OpenAPI document."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from codeact_cli import __version__
from codeact_cli.agent.attachments import SentFile
from codeact_cli.agent.json_schema import JsonSchema
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import (
    ClashError,
    CodeactError,
    ModelError,
    PartialError,
    SandboxError,
    UsageError,
)
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.serve import products, shapes
from codeact_cli.serve.gate import HEALTH, MAX_BODY, TOO_LARGE, ExactJson, refusal
from codeact_cli.serve.served import ServedSession, ServedTurn
from codeact_cli.serve.sessions import Sessions
from codeact_cli.session.command import ArgumentError, Diff, Fork, SideAnswer, Table, Task
from codeact_cli.session.held_session import BusyError
from codeact_cli.session.session import Session

_STREAM = "text/event-stream"
_STREAMED: dict[int | str, dict[str, Any]] = {200: {"content": {_STREAM: {}}}}
_BYTES = "application/octet-stream"
_DOWNLOADED: dict[int | str, dict[str, Any]] = {200: {"content": {_BYTES: {}}}}
_REFUSALS: dict[int | str, str] = {
    400: "The request is wrong.",
    401: "The token is missing or wrong.",
    403: "The Host, the Origin or a path is not the server's own.",
    404: "There is no such session, question, command or file.",
    409: "The session is busy or has nothing to do, or the work clashes or is only partly done.",
    413: TOO_LARGE,
    429: "The server has all the sessions that --max-sessions allows.",
    503: "No sandbox or no model could be had, or the server is stopping.",
    "default": "Any other failure.",
}
_STATUSES = {BusyError: 409, UsageError: 400, SandboxError: 503, ModelError: 503}
_LONGEST_NAME = 200  # bytes

router = APIRouter(
    dependencies=[Depends(HTTPBearer())],  # This is for the document. The gate checks tokens.
    responses={
        status: {"model": shapes.Error, "description": w} for status, w in _REFUSALS.items()
    },
    default_response_class=ExactJson,
    generate_unique_id_function=lambda route: route.name,
)
open_router = APIRouter(generate_unique_id_function=lambda route: route.name)


def application(sessions: Sessions) -> FastAPI:
    app = FastAPI(
        title="codeact",
        version=__version__,
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.sessions = sessions
    app.include_router(router)
    app.include_router(open_router)
    for kind in (HTTPException, RequestValidationError, CodeactError, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _sessions(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


AllSessions = Annotated[Sessions, Depends(_sessions)]


async def _session(id: Annotated[str, fastapi.Path()], sessions: AllSessions) -> ServedSession:
    return sessions.find(id)


NamedSession = Annotated[ServedSession, Depends(_session)]


@open_router.get(HEALTH)
@open_router.head(HEALTH, include_in_schema=False)
async def show_health() -> shapes.Health:
    """Say that the server is up. This needs no token."""
    return shapes.Health(status="ok")


@router.post("/sessions", response_model=shapes.SessionState)
async def open_session(sessions: AllSessions, body: shapes.NewSession | None = None) -> Any:
    """Open a session, with a sandbox of its own."""
    return (await sessions.open((body and body.workspace) or ".")).state


@router.get("/sessions", response_model=list[shapes.SessionState])
async def list_sessions(sessions: AllSessions) -> Any:
    """List the sessions that have not been closed, the oldest first."""
    return [session.state for session in sessions]


@router.get("/sessions/{id}", response_model=shapes.SessionState)
async def show_session(session: NamedSession) -> Any:
    """Show a session's state, and the questions that wait for an answer."""
    return session.state


@router.delete("/sessions/{id}", response_model=shapes.SessionState)
async def close_session(session: NamedSession, sessions: AllSessions) -> Any:
    """Stop any turn, and close the session. `codeact --resume ID` can go on with it."""
    await sessions.remove(session)
    return session.state


@router.post("/sessions/{id}/turns", response_model=shapes.TurnResult, responses=_STREAMED)
async def take_turn(
    session: NamedSession, sessions: AllSessions, body: shapes.NewTurn, request: Request
) -> Any:
    """Do a task. With `Accept: text/event-stream`, stream its events, of which `result` is last."""
    files = [*_attached(body, session.event_file.workspace), *_first_files(session, sessions)]
    options = {}
    if body.json_schema is not None:
        options["schema"] = json.dumps(body.json_schema)
        await in_thread(JsonSchema, options["schema"], "`schema`")  # A wrong one is refused now.
    turn = await session.ask(Task(body.task, options), files)
    if _STREAM in request.headers.get("accept", ""):
        return _streamed_turn(session, turn)
    await turn.is_over.wait()
    return ExactJson(turn.result_event)


@router.get("/sessions/{id}/events", response_class=Response, responses=_STREAMED)
async def read_events(
    session: NamedSession,
    last_event_id: Annotated[int, Header(ge=0)] = 0,
    follow: Annotated[bool, Query(description="Stay for the turns to come.")] = False,
) -> Response:
    """Stream the events after `Last-Event-ID`, up to the end of any turn that is under way."""
    if last_event_id > (last := session.event_file.last_id):
        raise UsageError(f"There is no event {last_event_id} yet. The last is {last}.")
    is_last = (lambda _: False) if follow else session.is_caught_up
    return _streamed(session.event_file.stream(last_event_id, is_last))


@router.get("/sessions/{id}/history", response_model=list[shapes.HistoryEntry])
async def show_history(session: NamedSession) -> Any:
    """Show the conversation as the model has it."""
    entries = await session.held.history()
    return [{"kind": e.kind, "role": e.message.role, "text": e.message.text} for e in entries]


@router.delete("/sessions/{id}/history", response_model=shapes.Notices)
async def clear_history(session: NamedSession) -> Any:
    """Forget the conversation, and keep the variables."""
    return await _change(session, Session.clear)


@router.post("/sessions/{id}/cancel", response_model=shapes.SessionState)
async def cancel_turn(session: NamedSession) -> Any:
    """Stop the turn, if there is one, and return once it has ended. Variables are kept."""
    await session.cancel()
    return session.state


@router.post("/sessions/{id}/answers", response_model=shapes.SessionState)
async def answer_question(session: NamedSession, body: shapes.NewAnswer) -> Any:
    """Reply to a `question` event."""
    try:
        session.questions.answer(body)
    except LookupError as error:
        raise HTTPException(404, str(error)) from None
    return session.state


@router.get("/sessions/{id}/diff", response_model=shapes.DiffText)
async def show_diff(session: NamedSession) -> Any:
    """Show what the last turn changed; under --copy, all that waits to be applied."""
    return {"diff": _joined(await session.held.diff())}


@router.get("/sessions/{id}/files/{path:path}", response_class=Response, responses=_DOWNLOADED)
async def read_file(session: NamedSession, path: str) -> Response:
    """Give a file that the session has written, as it last left it."""
    return await _download(lambda: products.written_file(session.held.stored(), path))


@router.get("/sessions/{id}/images/{name}", response_class=Response, responses=_DOWNLOADED)
async def read_image(session: NamedSession, name: str) -> Response:
    """Give an image that an action has shown, such as a plot."""
    return await _download(lambda: products.shown_image(session.held.stored(), name))


@router.post("/sessions/{id}/undo", response_model=shapes.Notices)
async def undo_turn(session: NamedSession) -> Any:
    """Take back the last turn: its files, variables and messages."""
    return await _change(session, Session.undo)


@router.post("/sessions/{id}/redo", response_model=shapes.Notices)
async def redo_turn(session: NamedSession) -> Any:
    """Reverse the last undo or rewind."""
    return await _change(session, Session.redo)


@router.post("/sessions/{id}/rewind", response_model=shapes.Notices)
async def rewind_session(session: NamedSession, body: shapes.NewRewind) -> Any:
    """Go back to before a turn: its files, its conversation and variables, or all."""
    return await _change(session, lambda opened: opened.rewind(body.turn, body.part))


@router.post("/sessions/{id}/fork", response_model=shapes.SessionState)
async def fork_session(
    session: NamedSession, sessions: AllSessions, body: shapes.NewFork | None = None
) -> Any:
    """Serve a new session, with this one's conversation and variables as they were after a turn."""
    sessions.check_room()
    try:
        id = await session.change(lambda opened: opened.fork(body.turn if body else None))
    except CodeactError as error:
        return _unfinished(session, error)
    return sessions.add(id, session.event_file.workspace).state


@router.post("/sessions/{id}/apply", response_model=shapes.Notices)
async def apply_copy(session: NamedSession) -> Any:
    """Under --copy, bring the changes into the workspace."""
    return await _change(session, Session.apply)


@router.post("/sessions/{id}/discard", response_model=shapes.Notices)
async def discard_copy(session: NamedSession) -> Any:
    """Under --copy, drop the changes."""
    return await _change(session, Session.discard)


@router.get("/sessions/{id}/commands", response_model=list[shapes.OfferedCommand])
async def list_commands(session: NamedSession) -> Any:
    """List the slash commands that a client may run, skills included."""
    return [vars(command) for command in (await session.commands()).values()]


@router.post(
    "/sessions/{id}/commands/{name}", response_model=shapes.CommandResponse, responses=_STREAMED
)
async def run_command(
    session: NamedSession,
    sessions: AllSessions,
    name: str,
    request: Request,
    body: shapes.CommandArgument | None = None,
) -> Any:
    """Run a slash command. One that takes a turn can be streamed, as a task can."""
    if not (command := (await session.commands()).get(name)):
        remedy = "GET /sessions/ID/commands lists those that are."
        raise HTTPException(404, f"No command {one_line(name, 60)} is offered. {remedy}")
    if name == "fork":  # Otherwise a refusal would leave a stored session behind.
        sessions.check_room()
    argument = body.argument.strip() if body else ""
    try:
        output = await session.run_command(command, argument, _first_files(session, sessions))
    except CodeactError as error:
        return _unfinished(session, error)
    fields: dict[str, Any] = {}
    match output:
        case ServedTurn() if _STREAM in request.headers.get("accept", ""):
            return _streamed_turn(session, output)
        case ServedTurn():
            await output.is_over.wait()
            fields["result"] = output.result_event
        case str(text) | SideAnswer(answer=text):
            fields["text"] = text
        case Table(rows):
            fields["table"] = [list(row) for row in rows]
        case Diff(lines):
            fields["diff"] = _joined(lines)
        case Fork(id):
            fields["session"] = sessions.add(id, session.event_file.workspace).state.model_dump()
    # If another job is under way, the notices are its own.
    notices = [] if session.held.job else session.take_notices()
    return ExactJson({"outcome": "whole", "notices": notices, **fields})


@router.get("/openapi.json")
async def show_document(request: Request) -> dict[str, Any]:
    """This document."""
    app: FastAPI = request.app
    return app.openapi()


async def _change(session: ServedSession, work: Callable[[Session], Awaitable[None]]) -> Any:
    try:
        await session.change(work)
    except CodeactError as error:
        return _unfinished(session, error)
    return {"outcome": "whole", "notices": session.take_notices()}


def _unfinished(session: ServedSession, error: CodeactError) -> Response:
    """Report work that failed or is only partly done, with what it said on the way."""
    if isinstance(error, ArgumentError):
        return refusal(400, str(error))
    outcome = "partial" if isinstance(error, PartialError) else "failed"
    is_conflict = isinstance(error, UsageError | ClashError | PartialError)
    body = {"error": str(error), "outcome": outcome, "notices": session.take_notices()}
    return ExactJson(body, 409 if is_conflict else _status_of(error))


async def _download(read: Callable[[], bytes]) -> Response:
    """The model wrote it, so no browser may take it for a page of this server."""
    try:
        data = await in_thread(read)
    except LookupError as error:
        raise HTTPException(404, str(error)) from None
    return Response(data, media_type=_BYTES, headers={"X-Content-Type-Options": "nosniff"})


def _joined(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _first_files(session: ServedSession, sessions: Sessions) -> Sequence[Path]:
    """The files of -f go with each session's first turn."""
    return () if session.event_file.has_turn else sessions.config.terminal.file


def _attached(body: shapes.NewTurn, workspace: Path) -> list[Path | SentFile]:
    if len(body.files) > shapes.MAX_FILES:
        raise UsageError(f"A turn may have {shapes.MAX_FILES} files at most. Send an archive.")
    if isinstance(body.files, dict):
        return [_sent(name, content) for name, content in body.files.items()]
    paths = [workspace / name for name in body.files]
    if any(".." in path.parts or not path.is_relative_to(workspace) for path in paths):
        remedy = 'Send any other as {"NAME": "CONTENT"}.'
        raise HTTPException(403, f"A path in `files` must lie in the workspace. {remedy}")
    return list(paths)


def _sent(name: str, content: str | shapes.Binary) -> SentFile:
    base = name.rpartition("/")[2]
    if base in ("", ".", "..") or not name.isprintable() or len(base.encode()) > _LONGEST_NAME:
        raise UsageError(f"{one_line(name, 60)!r} cannot name a file. Choose a plain, short name.")
    data = content.encode(errors="replace") if isinstance(content, str) else content.base64
    return SentFile(base, data, "" if base == name else one_line(name, 200))


def _streamed_turn(session: ServedSession, turn: ServedTurn) -> Response:
    return _streamed(session.event_file.stream(turn.after, lambda id: id == turn.last_id))


def _streamed(events: AsyncIterator[bytes]) -> Response:
    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type=_STREAM, headers=unbuffered)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(400, f"{_mistake(error.errors()[-1])}. See GET /openapi.json.")
    if isinstance(error, HTTPException):
        response = refusal(error.status_code, _in_words(error, request))
        if error.status_code == 405:  # The framework would name only the path's first route.
            response.headers["Allow"] = ", ".join(_methods_of(request.scope["path"]))
        return response
    return refusal(_status_of(error), str(explained(error)))


def _status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def _methods_of(path: str) -> list[str]:
    routes = (
        route for route in (*router.routes, *open_router.routes) if isinstance(route, APIRoute)
    )
    return [m for route in routes if route.path_regex.match(path) for m in route.methods or ()]


def _mistake(found: dict[str, Any]) -> str:
    if found["type"] == "json_invalid":
        return f"The body is not JSON: {found['ctx']['error']}, at character {found['loc'][1]}"
    where, *path = found["loc"]
    if not path:
        return "The body must be a JSON object"
    name = one_line(str(path[0]), 60)
    if found["type"] == "extra_forbidden" and len(path) == 1:
        return f"The body has an unknown field, `{name}`"
    if expected := shapes.EXPECTED.get(name):
        return f"`{name}` must be {expected[0].lower()}{expected[1:]}"
    return f"`{name}` in the {where} is wrong: {one_line(found['msg'], 200)}"


def _in_words(error: HTTPException, request: Request) -> str:
    """The framework's own refusals are only a title."""
    if error.detail.endswith("."):
        return error.detail
    if error.status_code in (404, 405):
        route = one_line(f"{request.method} {request.scope['path']}", 200)
        return f"There is no route {route}. See GET /openapi.json."
    return TOO_LARGE if error.status_code == 413 else "The body is not JSON in UTF-8. Correct it."
