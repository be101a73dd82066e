"""One session as an editor has it: each prompt is a task or a command, and ends with a reason."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

import acp
from acp import schema

from codeact_cli.acp import commands
from codeact_cli.acp.editor_settings import EditorSettings
from codeact_cli.acp.outbox import Outbox
from codeact_cli.acp.permissions import Permissions
from codeact_cli.acp.prompts import Block, read_prompt
from codeact_cli.acp.updates import UpdateWriter
from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import BlockedError, CodeactError, PartialError, UsageError
from codeact_cli.core.records import Result
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.session.held_session import HeldSession
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session
from codeact_cli.store.store import StoredSession


class EditorSession:
    def __init__(self, id: str, runtime: Runtime, config: Config, client: acp.Client) -> None:
        self.id = id
        self._workspace = config.workspace.workspace
        self._unattached = list(config.terminal.file)
        self._outbox = Outbox(id, client)
        self._narrator = UpdateWriter(id, config, self._outbox)
        self.settings = EditorSettings(config, self._outbox, lambda: self._held.session())
        user = Permissions(self._outbox, self._narrator, self.settings)
        # The mode decides, at each prompt and action, whether to plan and whether to ask.
        opened_with = config.with_values(plan=False, approve="never")
        self._held: HeldSession = HeldSession(
            id, runtime, lambda: opened_with, user, for_user(self._watch)
        )
        self._starting: asyncio.Task[None] | None = None
        self._offered: list[schema.AvailableCommand] = []
        self._result: Result | None = None  # of the prompt in hand, if that was a turn
        self._has_title = bool(config.store.resume)
        self._is_cancelled = False
        self._one_prompt_at_a_time = asyncio.Lock()

    def start_early(self) -> None:
        async def start() -> None:
            with contextlib.suppress(Exception):  # the first prompt tries again, and says why
                await self._held.session()
            self._report_state()

        self._starting = asyncio.create_task(start())

    async def take_up(self, to_replay: StoredSession | None) -> None:
        with self._narrator.speaking():
            if to_replay:
                for event in await in_thread(list, to_replay.standing_events()):
                    self._narrator.recall(event)
                    await self._outbox.flush()
        await self._held.session()
        self._report_state()
        await self._outbox.flush()

    async def prompt(self, blocks: Sequence[Block]) -> schema.PromptResponse:
        if self._one_prompt_at_a_time.locked() and not self._is_cancelled:
            raise UsageError("The session is busy. Wait for its turn to end, or cancel that.")
        async with self._one_prompt_at_a_time:
            self._result, self._is_cancelled = None, False
            job = self._held.start(functools.partial(self._act_on, blocks))
            try:
                with self._narrator.speaking():
                    await asyncio.wait([job])
            except asyncio.CancelledError:  # the client has withdrawn its request, or has left
                self.cancel()
                await asyncio.wait([job])
                raise
            self._report_state()
            await self._outbox.flush()
            return self._response(job)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._held.cancel()

    async def close(self) -> None:
        self._is_cancelled = True
        await self._held.close()
        async with self._one_prompt_at_a_time:
            self._outbox.close()

    async def _act_on(self, blocks: Sequence[Block], session: Session) -> None:
        task, files = read_prompt(blocks, self._workspace)

        async def ask(task: str) -> None:
            attached, self._unattached = [*self._unattached, *files], []
            await session.ask(task, attached, quote=True, plan=self.settings.plans)

        context = commands.Context(session, self.settings, self._narrator, ask)
        try:
            await commands.dispatch(context, task)
        except BlockedError as error:
            context.tell(str(error))
            raise

    def _response(self, job: asyncio.Task[None]) -> schema.PromptResponse:
        result = self._result
        if self._is_cancelled or job.cancelled():
            return schema.PromptResponse(stop_reason="cancelled")
        if isinstance(job.exception(), BlockedError):
            return schema.PromptResponse(stop_reason="refusal")
        job.result()
        if result and result.status == "failed":
            raise CodeactError(result.reason)
        if result and self._held.unsaved:
            raise PartialError(self._held.unsaved.text)
        if result and result.status == "limit":
            return schema.PromptResponse(stop_reason="max_turn_requests")
        return schema.PromptResponse(stop_reason="end_turn")

    def _watch(self, event: events.Event) -> None:
        self._narrator(event)
        if isinstance(event, events.Finished):
            self._result = event.result
        elif isinstance(event, events.Asked) and not self._has_title:
            self._has_title = True
            self._outbox.put(schema.SessionInfoUpdate(title=one_line(event.task, 100)))
        elif isinstance(event, events.Observed) and self._held.opened:
            self._report_usage(self._held.opened)

    def _report_state(self) -> None:
        session = self._held.opened
        if (offered := commands.offered(session)) != self._offered:
            self._offered = offered
            self._outbox.put(schema.AvailableCommandsUpdate(available_commands=offered))
        if session:
            self.settings.follow(session.status)
            self._report_usage(session)

    def _report_usage(self, session: Session) -> None:
        status = session.status
        used, cost = round(status.context_used * status.window), status.spent.cost
        spent = None if cost is None else schema.Cost(amount=cost, currency="USD")
        self._outbox.put(schema.UsageUpdate(used=used, size=status.window, cost=spent))
