"""Runs actions in one of a sandbox's interpreters."""

import asyncio
import base64
import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.images import ImageStore
from codeact_cli.core.records import Action, Answer, Observation
from codeact_cli.core.text import one_line, printable, shorten
from codeact_cli.portable import exact_json
from codeact_cli.sandbox.connection import Call, CallError, field
from codeact_cli.sandbox.output import Output, usual_size
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.screens import screen
from codeact_cli.sandbox.spec import HostFunction
from codeact_cli.wire import messages
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import (
    Channel,
    ChannelClosedError,
    Expected,
    RequestFailedError,
    expected,
)
from codeact_cli.wire.messages import RunResult

_ANSWER_PREVIEW = 500
_IMAGES_PER_ACTION = 20
_LOST = (
    "The sandbox was lost {when}, and a new one was started. Background jobs and files outside "
    "the workspace are gone; the workspace is intact."
)
_AS_A_JOB = (
    "To run it as a job, which has no limit, end its line with `&`. "
    "In a later block, `wait %N` waits for that job."
)
_MORE_TIME = "For more time, start the block with the line `# timeout: SECONDS`, up to {:g}."
# A block asks for more time among the comments with which it starts.
_ASKS_FOR_TIME = re.compile(
    r"(?:[ \t]*(?:#.*)?\n){0,5}?[ \t]*# ?timeout ?[:=] ?([1-9]\d*(?:\.\d+)?) ?s?\b"
)
_SET_BY_BASH = ("_", "OLDPWD", "PWD", "SHLVL")
_NOTHING_SAVED = "Variables and the shell's state are gone."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    size: int


class Interpreter:
    def __init__(
        self,
        sandbox: Sandbox,
        config: SandboxConfig,
        name: str = "main",
        images: ImageStore | None = None,
        window: Callable[[], int | None] = lambda: None,
    ) -> None:
        """`window` gives the context size of the model that reads the output."""
        self.sandbox = sandbox
        self.name = name
        self.answer: Answer | None = None  # what the last action gave to final_answer
        self.directory = ""  # where the last action ended
        self.exported: list[str] = []  # the environment variables that actions have changed
        # This puts back what was last saved, with or without the shell's state, and tells of it.
        self.recover: Callable[[bool], Awaitable[str]] | None = None
        self.has_unsaved_work = False  # The next action may count on such work.
        self.has_running_jobs = False  # as the last action ended
        self._window = window
        self._config = config
        self._images = images
        self._shown: list[str] = []
        self._tools: tuple[str, ...] = ()
        self._stop = asyncio.Event()
        self._leave: asyncio.Event | None = None  # while a bash action runs
        self._just_replaced = False
        self._losses_seen = self._losses_told = sandbox.losses
        self._python_restarted = False
        self._news: list[str] = []  # for the model, with the next observation
        self.offer((), {})

    @property
    def max_output(self) -> int:
        return self._config.max_output or usual_size(self._window())

    def offer(self, tools: Iterable[str], functions: Mapping[str, HostFunction]) -> None:
        """Give the code stand-ins with the names of `tools`, which call on `functions`."""
        self._tools = tuple(sorted(tools))
        stoppable = {name: functools.partial(self._call, each) for name, each in functions.items()}
        own = {"final_answer": self._accept_answer, "show": self._accept_image, "screen": screen}
        self.sandbox.route_calls(self.name, {**stoppable, **own})

    def show(self, image: bytes) -> None:
        if not self._images or len(self._shown) == _IMAGES_PER_ACTION:
            raise ValueError(f"an action may show {len(self._shown)} images at most")
        if (path := self._images.add(image)) not in self._shown:
            self._shown.append(path)

    def send_to_background(self) -> bool:
        """Let the bash action that is running go on as a job. Return whether there is one."""
        if self._leave:
            self._leave.set()
        return bool(self._leave)

    async def run(
        self,
        action: Action,
        imports: Mapping[str, Any] | None = None,
        on_output: Callable[[str], None] = lambda _: None,
        stop: asyncio.Event | None = None,
    ) -> Observation:
        """Setting `stop` interrupts the action, which then ends within a second."""
        self.answer, self._shown, self._stop = None, [], stop or asyncio.Event()
        asked, longest = _ASKS_FOR_TIME.match(action.code), self._config.longest_timeout
        request = messages.Run(
            self.name,
            min(float(asked[1]), longest) if asked else self._config.timeout,
            language="bash" if action.language == "bash" else "python",
            code=action.code,
            max_output=self.max_output,
            imports=dict(imports or {"names": ["*"]}),
            tools=self._tools,
            browser=self._config.browser,
            time_to_wait=0 if asked else longest - self._config.timeout,
        )
        await self.revive()
        output = Output(request.max_output, on_output)
        if self.has_unsaved_work and self._losses_told != self._losses_seen:
            self.has_unsaved_work = False  # Somebody else has replaced the sandbox.
            outcome = RunResult("killed", _LOST.format(when="before this action ran"))
        else:
            self.has_unsaved_work = True
            outcome = await self._run_or_replace(request, output)
        await self.ready()
        await self.sandbox.exchange.hand_over_git()
        self._news += self.sandbox.exchange.take_news()
        self._losses_told = self._losses_seen
        if outcome.status == "timeout" and request.language == "bash":
            self._news.append(_AS_A_JOB)
        if outcome.status == "timeout" and request.timeout < longest:
            self._news.append(_MORE_TIME.format(longest))
        note, self._news = "\n".join([outcome.note, *self._news]).strip("\n"), []
        observation = output.observe(dataclasses.replace(outcome, note=note))
        _log.debug("%s action: %s in %.3f s", action.language, outcome.status, observation.seconds)
        return self._with_what_it_gave(observation)

    async def revive(self) -> None:
        """Like `ready`, but a sandbox that was lost between turns is replaced on the way."""
        if not self.has_unsaved_work:
            await self.sandbox.revive()
        await self.ready()

    async def ready(self) -> None:
        """Wait for the sandbox, and put back the saved variables if it has lost them."""
        await self.sandbox.ready()
        was_replaced = self._losses_seen != self.sandbox.losses
        if was_replaced or self._python_restarted:
            self._losses_seen, self._python_restarted = self.sandbox.losses, False
            recovered = await self.recover(was_replaced) if self.recover else ""
            if recovered or was_replaced:
                self._news.append(recovered or _NOTHING_SAVED)

    async def variables(self) -> list[Variable]:
        await self.revive()
        with self.sandbox.explained("list its variables"):
            listed = await self.ask(messages.ListVariables(self.name, 10), messages.Variables)
        return [
            Variable(one_line(n, 60), one_line(kind, 60), size) for n, kind, size in listed.rows
        ]

    async def close_archives(self) -> None:
        """If this fails, the sandbox tries again as it ends."""
        with contextlib.suppress(SandboxError), self.sandbox.explained("close its archives"):
            async with self.sandbox.acting():
                await self.ask(messages.CloseArchives(self.name, 10), messages.Done)
            await self.sandbox.pull()

    async def ask(self, request: messages.InterpreterRequest, reply: type[Expected]) -> Expected:
        """Have the worker do a chore of codeact's own, with the same protection as an action."""
        with await self.sandbox.link.open(request) as channel:
            return expected(await self._receive(channel), reply)

    async def discard(self) -> None:
        """End the interpreter in the sandbox. Its next action starts a fresh one."""
        await self.sandbox.discard(self.name)

    async def close(self) -> None:
        """End the interpreter for good, while the sandbox lives on."""
        self.sandbox.route_calls(self.name, {})
        await self.discard()

    async def restart(self) -> str:
        """Start afresh from what was last saved, with no module loaded. Return how it went."""
        await self.discard()
        return (await self.recover(True) if self.recover else "") or _NOTHING_SAVED

    async def _run_or_replace(self, request: messages.Run, output: Output) -> RunResult:
        link = self.sandbox.link
        when = "before this action ran" if link.ended else "during this action"
        try:
            await self.sandbox.push()
            async with self.sandbox.acting():
                with await link.open(request) as channel:
                    outcome = await self._follow(channel, output, request.language == "bash")
            await self.sandbox.pull(has_changes=outcome.has_changes)
        except RequestFailedError as failure:
            return RunResult("error", f"The sandbox could not run this: {failure}.")
        except ProtocolError as violation:
            link.abort(violation)
        except ChannelClosedError:
            if not link.ended:
                return RunResult("error", "The sandbox gave no result for this action.")
        else:
            self._just_replaced = False
            return outcome

        self.has_unsaved_work = False
        if self._just_replaced:
            self._just_replaced = False
            raise SandboxError("The sandbox was lost twice in a row. Run `codeact doctor`.")
        self._just_replaced = True
        await self.sandbox.replace(link)
        return RunResult("killed", _LOST.format(when=when))

    async def _follow(self, channel: Channel, output: Output, is_bash: bool) -> RunResult:
        relays = [asyncio.create_task(_relay(self._stop, messages.Interrupt(), channel))]
        if is_bash:
            self._leave = asyncio.Event()
            relays.append(asyncio.create_task(_relay(self._leave, messages.Background(), channel)))
        try:
            while not isinstance(item := await self._receive(channel), RunResult):
                output.add(item if isinstance(item, bytes) else expected(item, messages.Skipped))
        finally:
            self._leave = None
            for relay in relays:
                relay.cancel()
        if item.status in ("timeout", "killed"):
            self._stop.set()
        self.directory, self.has_running_jobs = item.directory, item.has_running_jobs
        self.exported = [name for name in item.exported if name not in _SET_BY_BASH]
        if item.has_open_files:
            self.sandbox.note_open_files()
        return item

    async def _receive(self, channel: Channel) -> messages.WireMessage | bytes:
        if isinstance(item := await channel.receive(), messages.Restarted):
            self._python_restarted = True
            return await channel.receive()
        return item

    def _with_what_it_gave(self, observation: Observation) -> Observation:
        given = [f"[image {number} shown]" for number in range(1, len(self._shown) + 1)]
        if self.answer:
            given.append(f"Final answer: {printable(shorten(self.answer.text, _ANSWER_PREVIEW))}")
        if not given:
            return observation
        output = "\n".join(filter(None, [observation.output.rstrip(), *given]))
        return dataclasses.replace(observation, output=output, images=tuple(self._shown))

    async def _accept_answer(self, call: Call) -> None:
        try:
            value = exact_json.loads_strictly(field(call.arguments, "json", str))
        except (ValueError, RecursionError) as error:
            raise CallError(str(error), "ValueError") from None
        # The first call counts: a second comes from an `except` that caught the first.
        self.answer = self.answer or Answer(value)

    async def _accept_image(self, call: Call) -> None:
        try:
            self.show(base64.b64decode(field(call.arguments, "image", str)))
        except (ValueError, OSError) as error:
            raise CallError(str(error)) from None

    async def _call(self, function: HostFunction, call: Call) -> Any:
        """Once an action is stopped, so are its calls, and those that its threads still make."""
        if self._stop.is_set():
            raise CallError("the action was stopped")
        work, stopped = (
            asyncio.ensure_future(self._with_the_same_files(function, call)),
            asyncio.create_task(self._stop.wait()),
        )
        try:
            await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            was_running = work.cancel()
        if was_running:
            raise CallError("the action was stopped")
        return work.result()

    async def _with_the_same_files(self, function: HostFunction, call: Call) -> Any:
        """A tool may read what the code has just written, and write what it reads next."""
        await self.sandbox.pull(has_changes=call.has_changes)
        value = await function(call)
        await self.sandbox.push()
        return value


async def _relay(event: asyncio.Event, message: messages.WireMessage, channel: Channel) -> None:
    await event.wait()
    with contextlib.suppress(ChannelClosedError):
        await channel.send(message)
