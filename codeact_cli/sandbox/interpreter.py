"""Runs actions in one of a sandbox's interpreters."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from codeact_cli.errors import SandboxError
from codeact_cli.guest.frames import ProtocolError
from codeact_cli.guest.link import ChannelClosedError
from codeact_cli.records import Action, Answer, Observation
from codeact_cli.sandbox.connection import Call
from codeact_cli.sandbox.execution import Execution
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings

_LOST = (
    "The sandbox was lost {when}, and a new one was started. Variables, the shell's state, "
    "background jobs and files outside the workspace are gone; the workspace is intact."
)


class Interpreter:
    def __init__(self, sandbox: Sandbox, settings: Settings, name: str = "main") -> None:
        self._sandbox = sandbox
        self._settings = settings
        self._name = name
        self._just_replaced = False
        self.answer: Answer | None = None  # what the last action gave to final_answer
        sandbox.functions[name] = {"final_answer": self._accept_answer}

    async def run(
        self,
        action: Action,
        imports: Mapping[str, Any] | None = None,
        on_output: Callable[[str], None] = lambda _: None,
        stop: asyncio.Event | None = None,
    ) -> Observation:
        """Setting `stop` interrupts the action, which then ends within a second."""
        self.answer = None
        request = {
            "op": "run",
            "interpreter": self._name,
            "language": action.language,
            "code": action.code,
            "imports": imports or {"names": ["*"]},
            "timeout": self._settings.timeout,
            "max_output": self._settings.max_output,
        }
        execution = Execution(self._settings.max_output, on_output)
        link = self._sandbox.link
        when = "before this action ran" if link.ended else "during this action"
        try:
            with await link.open(request) as channel:
                observation = await execution.follow(channel, stop or asyncio.Event())
        except ProtocolError as violation:
            link.abort(violation)
        except ChannelClosedError:
            pass
        else:
            self._just_replaced = False
            return observation

        if self._just_replaced:
            self._just_replaced = False
            raise SandboxError("The sandbox was lost twice in a row. Run `codeact doctor`.")
        self._just_replaced = True
        await self._sandbox.replace(link)
        return execution.observe("killed", _LOST.format(when=when))

    async def _accept_answer(self, call: Call) -> None:
        # The first call counts: a second comes from an `except` that caught the first.
        self.answer = self.answer or Answer(call.arguments.get("value"))
