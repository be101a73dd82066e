"""One session as an editor has it: each prompt is a task or a command, and ends with a reason."""

import asyncio
import functools
from collections.abc import Sequence

import acp
from acp import schema

from codeact_cli.acp.editor_settings import EditorSettings
from codeact_cli.acp.outbox import Outbox
from codeact_cli.acp.permissions import Permissions
from codeact_cli.acp.prompt_blocks import Block, read_prompt
from codeact_cli.acp.updates import UpdateWriter
from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import BlockedError, CodeactError, PartialError, UsageError
from codeact_cli.core.records import Result
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.session.command import Command, Task
from codeact_cli.session.held_session import HeldSession
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session


class EditorSession:
    def __init__(self, id: str, runtime: Runtime, config: Config, client: acp.Client) -> None:
        self.id = id
        self._workspace = config.workspace.workspace
        self._unattached = list(config.terminal.file)
        self._outbox = Outbox(id, client)
        self._writer = UpdateWriter(config, self._outbox, lambda: self._held.stored())
        self.settings = EditorSettings(config, self._outbox)
        user = Permissions(self._outbox, self._writer, self.settings)
        # The mode decides, at each prompt and action, whether to plan and whether to ask.
        opened_with = config.with_values(plan=False, approve="never")
        self._held: HeldSession = HeldSession(
            id, lambda: opened_with, user, for_user(self._watch), runtime
        )
        self._offered: list[schema.AvailableCommand] = []
        self._result: Result | None = None  # of the prompt in hand, if that was a turn
        self._has_title = bool(config.store.resume)
        self._is_cancelled = False
        self._one_prompt_at_a_time = asyncio.Lock()

    def start_early(self) -> None:
        """If the session fails to open, the first prompt tries again and says why."""
        self._held.begin_opening().add_done_callback(lambda _: self._report_state())

    async def resume(self, replays: bool) -> None:
        with self._writer.speaking():
            if replays and (stored := await in_thread(self._held.stored)):
                for event in await in_thread(list, stored.standing_events()):
                    self._writer.recall(event)
                    await self._outbox.flush()
        await self._held.session()
        self._report_state()
        await self._outbox.flush()

    async def set_option(self, name: str, value: str) -> None:
        if name == "mode":
            self.settings.set_mode(value)
        elif name in ("model", "effort"):
            await self._held.run_command(name, value)
            self._report_state()
        else:
            raise UsageError(f"There is no setting {name}. Choose mode, model or effort.")

    async def prompt(self, blocks: Sequence[Block]) -> schema.PromptResponse:
        if self._one_prompt_at_a_time.locked() and not self._is_cancelled:
            raise UsageError("The session is busy. Wait for its turn to end, or cancel that.")
        async with self._one_prompt_at_a_time:
            self._result, self._is_cancelled = None, False
            job = self._held.start(functools.partial(self._act_on, blocks))
            with self._writer.speaking():
                await self._held.wait_for(job)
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

    async def _act_on(self, blocks: Sequence[Block], _: Session) -> None:
        line, files = read_prompt(blocks, self._workspace)
        try:
            if task := await self._task_in(line):
                attached, self._unattached = [*self._unattached, *files], []
                options = {"plan": self.settings.plans, **task.options}
                await self._held.ask(Task(task.text, options), attached)
        except BlockedError as error:
            self._writer.notify(str(error))
            raise

    async def _task_in(self, line: str) -> Task | None:
        """Run the line if it is a command, and show its output. Return any task that is left."""
        try:
            output = await self._held.act_on(line)
        except UsageError as error:  # That is an answer, and not a failure of the agent.
            output = str(error)
        if isinstance(output, Task):
            return output
        self._writer.show_output(output)
        if self._held.next_options.pop("plan", False):  # The editor has a mode that shows this.
            self.settings.set_mode("plan")
        return None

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
        self._writer(event)
        if isinstance(event, events.Finished):
            self._result = event.result
        elif isinstance(event, events.Asked) and not self._has_title:
            self._has_title = True
            self._outbox.put(schema.SessionInfoUpdate(title=one_line(event.task, 100)))
        elif isinstance(event, events.Observed) and self._held.opened:
            self._report_usage(self._held.opened)

    def _report_state(self) -> None:
        session = self._held.opened
        offered = [_available(command) for command in self._held.commands.values()]
        if offered != self._offered:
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


def _available(command: Command) -> schema.AvailableCommand:
    hint = {"hint": command.argument} if command.argument else None
    return schema.AvailableCommand.model_validate(
        {"name": command.name, "description": command.summary, "input": hint}
    )
