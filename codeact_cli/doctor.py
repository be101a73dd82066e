"""What `codeact doctor` looks at."""

import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from codeact_cli.agent.trial import Trial
from codeact_cli.config.models import overlaid
from codeact_cli.config.sections import Config, SandboxConfig
from codeact_cli.core import home
from codeact_cli.core.errors import CodeactError, NoEngineError
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Finding, Message
from codeact_cli.core.text import counted, one_line
from codeact_cli.model import choice
from codeact_cli.model.model import Model
from codeact_cli.portable.watcher import Watcher
from codeact_cli.sandbox import backends
from codeact_cli.sandbox.base import open_base
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.workspace.ignore import DEPENDENCIES

_UNWATCHED = (
    "Changes here cannot be watched, so each step looks at every file. Keep a large project on a "
    "local disk (in WSL, not under /mnt). If it is on one, raise fs.inotify.max_user_instances."
)


async def examine(config: Config, is_live: bool, emit: Sink) -> AsyncIterator[Finding]:
    for finding in _check_host(config.workspace.workspace):
        yield finding
    for check in (_check_sandbox(config, emit), _check_model(config, is_live, emit)):
        async for finding in check:
            yield finding


def _check_host(workspace: Path) -> Iterator[Finding]:
    """Only what is wrong."""
    for folder, variable, status in (
        (home.data_folder(), "CODEACT_HOME", 2),
        (home.cache_folder(), "XDG_CACHE_HOME", 4),
    ):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            remedy = f"Make it yours, or set {variable} to another folder."
            yield Finding("storage", "failed", f"{folder} cannot be written. {remedy}", status)
    if not shutil.which("git"):
        loss = "so the sandbox gets no repository"
        yield Finding("git", "warning", f"git is not installed, {loss}. Install it.")
    with contextlib.closing(Watcher(str(workspace))) as watcher:
        if sys.platform == "linux" and not watcher.is_on:
            yield Finding("changes", "warning", _UNWATCHED)


async def _check_sandbox(config: Config, emit: Sink) -> AsyncIterator[Finding]:
    findings = list(_check_isolation(config.sandbox))
    for finding in findings:
        yield finding
    if any(f.verdict == "failed" or f.subject == "image" for f in findings):
        return
    spec, subject = SandboxSpec(config.sandbox, config.workspace), "image"
    try:
        async with open_base(spec, emit) as base, Sandbox(spec, base, emit) as sandbox:
            await sandbox.ready()
            python = f"Python {sandbox.image_info.python}"
            yield Finding("image", "ok", f"{sandbox.backend.image or 'the host'}, with {python}")
            subject = "workspace"
            yield await _judge_mount(sandbox, config)
            subject = "network"
            async for finding in sandbox.backend.probe():
                yield finding
    except CodeactError as error:
        yield Finding(subject, "failed", str(error), error.exit_status)


def _check_isolation(config: SandboxConfig) -> Iterator[Finding]:
    try:
        *preferred, last = backends.candidates(config)
        for name in preferred:
            try:
                yield from backends.load(name).examine(config)
                return
            except NoEngineError as error:
                yield Finding("engine", "warning", str(error))
        yield from backends.load(last).examine(config)
    except CodeactError as error:
        yield Finding("engine", "failed", str(error), error.exit_status)


async def _judge_mount(sandbox: Sandbox, config: Config) -> Finding:
    """An engine in a virtual machine mounts an empty folder if it does not share the real one."""
    command = "ls -A" if config.sandbox.read_only else "test -w . && ls -A"
    status, names, _ = await sandbox.run(["bash", "-c", command], timeout=config.sandbox.timeout)
    expected = set(os.listdir(sandbox.folder.root)).difference(sandbox.hidden, DEPENDENCIES)
    if status == 0 and (names or not expected):
        how = "is there" if sandbox.backend.mounts_workspace else "is copied in"
        return Finding("workspace", "ok", f"{config.workspace.workspace} {how}")
    problem = "cannot see the files in" if status == 0 else "cannot write to"
    remedy = "Check that you own it, and that the engine's file sharing covers it."
    return Finding(
        "workspace", "failed", f"The sandbox {problem} {config.workspace.workspace}. {remedy}", 4
    )


async def _check_model(config: Config, is_live: bool, emit: Sink) -> AsyncIterator[Finding]:
    try:
        name = await choice.choose_name(config.model, lambda _: None)
        chosen = dataclasses.replace(config.model, model=name)
        brief = overlaid(chosen, {"max_tokens": 16})
        async with choice.open_model(chosen if is_live else brief, emit) as model:
            if is_live:
                async for finding in _try_model(model, config, emit):
                    yield finding
                return
            await model.complete([Message("user", "Say OK.")], emit)
    except CodeactError as error:
        yield Finding("model", "failed", str(error), error.exit_status)
    else:
        yield _describe(model)


async def _try_model(model: Model, config: Config, emit: Sink) -> AsyncIterator[Finding]:
    trial = Trial(model, config.agent, emit)
    async for subject, has_passed, detail in trial.outcomes():
        if has_passed or subject == "cache":  # a session works without one
            yield Finding(subject, "ok" if has_passed else "warning", detail)
        else:
            yield Finding(subject, "failed", detail, 1)
    tokens = counted(trial.spent.input_tokens + trial.spent.output_tokens, "token")
    cost = "" if trial.spent.cost is None else f", or ${trial.spent.cost:.4f}"
    yield _describe(model, f"; this took {tokens}{cost}")


def _describe(model: Model, more: str = "") -> Finding:
    window = f", with a window of {model.window:,} tokens" if model.window else ""
    return Finding("model", "ok", f"{one_line(model.name, 200)} answers{window}{more}")
