"""An editor, made of the SDK's own client, that has started `codeact acp`."""

import asyncio
import contextlib
import json

import acp
from acp import schema


class Editor:
    def __init__(self, codeact):
        self.codeact = codeact
        self.received = []  # every message, as it came on the wire
        self.choices = []  # for the next requests for permission; None leaves one open
        self._news = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self, *flags):
        options = {"env": self.codeact.environment, "cwd": "/", "observers": [self._observe]}
        spawning = acp.spawn_agent_process(
            self,
            *(self.codeact.command, "acp", *map(str, flags)),
            transport_kwargs={"shutdown_timeout": 60, "stderr": asyncio.subprocess.PIPE},
            **options,
        )
        async with spawning as (self.agent, self.process):
            self.introduction = await self.agent.initialize(protocol_version=1)
            yield self
        self.complaints = (await self.process.stderr.read()).decode()
        assert "Traceback" not in self.complaints

    async def open(self, cwd=None, servers=()):
        cwd = str(cwd or self.codeact.workspace)
        self.opened = await self.agent.new_session(cwd=cwd, mcp_servers=[*servers])
        return self.opened.session_id

    async def load(self, session):
        self.received.clear()
        cwd = str(self.codeact.workspace)
        return await self.agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])

    async def prompt(self, session, *script, text="the task", blocks=()):
        """Return the reason for stopping. What was received before is forgotten."""
        self.codeact.model.script += script
        self.received.clear()
        prompt = [schema.TextContentBlock(text=text), *blocks]
        self.response = await self.agent.prompt(session_id=session, prompt=prompt)
        return self.response.stop_reason

    async def command(self, session, line):
        assert await self.prompt(session, text=line) == "end_turn"
        return self.text()

    def updates(self, *kinds, session=None):
        every = (m["params"] for m in self.received if m.get("method") == "session/update")
        own = (params["update"] for params in every if session in (None, params["sessionId"]))
        return [update for update in own if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(chunk["content"]["text"] for chunk in self.updates(kind, session=session))

    def calls(self, kind=None):
        """Each as its updates have left it."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["toolCallId"] in calls) == (update["sessionUpdate"] != "tool_call")
            calls.setdefault(update["toolCallId"], {}).update(update)
        return [call for call in calls.values() if kind in (None, call["kind"])]

    def questions(self):
        asked = (m for m in self.received if m.get("method") == "session/request_permission")
        return [message["params"] for message in asked]

    async def until(self, condition):
        while not (value := condition()):
            self._news.clear()
            await self._news.wait()
        return value

    async def until_printed(self, word):
        def outputs():
            return [call["content"][1:] for call in self.calls("execute")]

        await self.until(lambda: word in json.dumps(outputs()))

    def _observe(self, event):
        if event.direction == "incoming":
            self.received.append(event.message)
            self._news.set()

    # What the agent calls

    async def session_update(self, **_):
        """The SDK has checked it against the protocol's schema by now."""

    async def request_permission(self, **_):
        if (choice := self.choices.pop(0)) is None:
            await asyncio.Event().wait()
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=choice))
