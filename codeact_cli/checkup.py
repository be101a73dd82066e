"""What `codeact doctor` looks at."""

import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from codeact_cli.errors import CodeactError
from codeact_cli.events import Sink
from codeact_cli.model import choice
from codeact_cli.model.model import Model
from codeact_cli.records import Action, Message
from codeact_cli.sandbox import engine, images
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.text import byte_size, one_line


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str
    exit_status: int = 0


async def examine(settings: Settings, emit: Sink) -> AsyncIterator[Finding]:
    for check in (_check_sandbox, _check_model):
        async for finding in check(settings, emit):
            yield finding


async def _check_sandbox(settings: Settings, emit: Sink) -> AsyncIterator[Finding]:
    subject = "engine"
    try:
        client = engine.connect()
        with engine.explained("describe itself", "Restart the engine."):
            info = client.info()
        yield Finding(subject, "ok", f"Docker {info['ServerVersion']} on {info['OperatingSystem']}")
        yield _judge_memory(info["MemTotal"], info["MemoryLimit"], settings)

        subject, tag = "image", settings.image or images.default_tag()
        if not images.Images(client, emit).exists(tag):
            remedy = f"`docker pull {tag}`" if settings.image else "`codeact sandbox build`"
            yield Finding(subject, "warning", f"{tag} is not here yet. Get it with {remedy}.")
            return
        sandbox = Sandbox(settings, emit)
        try:
            await sandbox.start()
            yield Finding(subject, "ok", f"{tag}, with Python {sandbox.facts.python}")
            yield await _judge_mount(sandbox, settings)
        finally:
            await sandbox.close()
    except CodeactError as error:
        yield Finding(subject, "failed", str(error), error.exit_status)


def _judge_memory(available: int, can_limit: bool, settings: Settings) -> Finding:
    have, want = byte_size(available), byte_size(settings.memory)
    if not can_limit:
        return Finding("memory", "warning", "The engine cannot limit memory. Enable its cgroup.")
    if available < settings.memory:
        remedy = "Give the engine more, or lower --memory."
        return Finding("memory", "warning", f"The engine has {have}, under {want}. {remedy}")
    return Finding("memory", "ok", f"the engine has {have}; a sandbox may use {want}")


async def _judge_mount(sandbox: Sandbox, settings: Settings) -> Finding:
    """An engine in a virtual machine mounts an empty folder if it does not share the real one."""
    probe = await Interpreter(sandbox, settings).run(Action("bash", "test -w . && ls -A"))
    if probe.status == "ok" and bool(probe.output) == bool(os.listdir(settings.workspace)):
        return Finding("workspace", "ok", f"{settings.workspace} is mounted and writable")
    problem = "cannot see the files in" if probe.status == "ok" else "cannot write to"
    remedy = "Check that you own it, and that the engine's file sharing covers it."
    return Finding(
        "workspace", "failed", f"The sandbox {problem} {settings.workspace}. {remedy}", 4
    )


async def _check_model(settings: Settings, emit: Sink) -> AsyncIterator[Finding]:
    try:
        async with contextlib.AsyncExitStack() as cleanup:
            name = await choice.choose_name(settings, lambda _: None)
            endpoint = await choice.locate(name, settings, emit, cleanup)
            model = Model(endpoint, dataclasses.replace(settings, max_tokens=16))
            cleanup.push_async_callback(model.close)
            await model.complete([Message("user", "Say OK.")], emit)
    except CodeactError as error:
        yield Finding("model", "failed", str(error), error.exit_status)
    else:
        window = f", with a window of {endpoint.window:,} tokens" if endpoint.window else ""
        yield Finding("model", "ok", f"{one_line(name, 200)} answers{window}")
