"""An interpreter: a Python, a bash, the place they share, and the clock on their actions."""

from __future__ import annotations

import asyncio
import os

from .bash import Bash
from .capture import Capture, Spills
from .clock import Clock
from .link import Channel, Message
from .place import Folders, Place
from .processes import Children
from .python import Python

_GRACE = 0.5  # between the interrupt and the kill; Ctrl-C must be over within a second


class Interpreter:
    def __init__(
        self, name: str, folders: Folders, memory_limit: int, children: Children, spills: Spills
    ) -> None:
        self.place = Place(folders)
        self.python = Python(name, folders, memory_limit, self.place, children)
        self.bash = Bash(os.path.join(folders.runtime, f"bash-{name}"), self.place, children)
        self.clock = Clock()
        self._spills = spills
        self._turn = asyncio.Lock()

    async def run(self, request: Message, channel: Channel) -> None:
        """Run one action. Anything that the host sends on the channel interrupts it."""
        async with self._turn:
            if request["op"] == "restore_variables":
                self._restore_shell(request["state"]["shell"])
            moved = self.place.recover()
            capture = Capture(channel, request["max_output"], self._spills)
            result = await self._run_on_the_clock(request, capture, channel)
            notes = [moved, result.pop("cause", ""), result.pop("note", "")]
            result.update(note="\n".join(filter(None, notes)), spill=await capture.finish())
            if request["op"] == "save_variables":
                result["shell"] = self._shell()
            await channel.send(result)

    def _shell(self) -> Message:
        """Only what actions changed: the rest of the environment may hold the user's secrets."""
        current = self.place.environment
        changed = {name for name, _ in set(current.items()) ^ set(os.environ.items())}
        environment = {name: current.get(name) for name in sorted(changed)}
        return {
            "directory": self.place.directory,
            "environment": environment,
            "bash": self.bash.state,
        }

    def _restore_shell(self, shell: Message) -> None:
        merged = {**os.environ, **shell["environment"]}
        self.place.environment = {name: text for name, text in merged.items() if text is not None}
        self.place.directory = shell["directory"] or self.place.workspace
        self.bash.state = shell["bash"]

    async def _run_on_the_clock(
        self, request: Message, capture: Capture, channel: Channel
    ) -> Message:
        runner = self.bash if request["language"] == "bash" else self.python
        await runner.prepare()
        action = asyncio.ensure_future(runner.run(request, capture))
        stop = asyncio.ensure_future(channel.receive())
        alarm = asyncio.ensure_future(self.clock.sleep(request["timeout"]))
        await asyncio.wait([action, stop, alarm], return_when=asyncio.FIRST_COMPLETED)
        alarm.cancel()
        timed_out = stop.cancel()
        if action.done():
            return action.result()

        runner.interrupt()
        await asyncio.wait([action], timeout=_GRACE)
        runner.kill()
        result = await action
        if not timed_out:
            return {**result, "status": "interrupted", "cause": "Interrupted."}
        cause = f"Timed out: stopped at the limit of {request['timeout']:g} s."
        return {**result, "status": "timeout", "cause": cause}
