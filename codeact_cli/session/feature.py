"""How a feature plugs into a session. docs/development.md has an example."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from codeact_cli.agent.participant import TurnParticipant

if TYPE_CHECKING:  # Features are imported before the container starts, and these only after.
    from codeact_cli.agent.loop import Turn
    from codeact_cli.agent.tool import Tool
    from codeact_cli.core.events import Event
    from codeact_cli.sandbox.base import SandboxBase
    from codeact_cli.sandbox.sandbox import Sandbox
    from codeact_cli.sandbox.spec import SandboxSpec
    from codeact_cli.session.command import Command
    from codeact_cli.session.context import SessionContext
    from codeact_cli.session.grants import Grantable
    from codeact_cli.session.session import Session

Beginning = Literal["startup", "resume", "clear"]


class Suite(NamedTuple):
    """A command that runs tests."""

    command: str  # for bash
    folder: str = "."
    installed_from: Sequence[str] = ()  # files that take effect only by way of an install
    script: str = ""  # what the command runs in its turn, if that is known


class Feature(TurnParticipant):
    """A feature overrides what it needs of these methods, and of those of `TurnParticipant`.

    The methods stand here in the order in which a session first calls them.
    """

    session: Session  # is there from `start` on

    def __init__(self, context: SessionContext) -> None:
        self.context = context
        self.config = context.config  # A turn's own options are only in `self.session.config`.
        self.user = context.user
        self.cleanup = contextlib.AsyncExitStack()  # is closed before the sandbox ends

    def emit(self, event: Event) -> None:
        """Tell the user with a `Notice`, or the model with a `Told`. Any thread may call this."""
        emit = self.session.emit if hasattr(self, "session") else self.context.emit
        emit(event)

    # Opening

    async def choose_image(self, spec: SandboxSpec) -> SandboxSpec:
        """Settle the image that `equip` builds on. The user can be asked, and the start waits."""
        return spec

    def grantables(self) -> Sequence[Grantable]:
        """Return the kinds of things that the user can allow in mid-session, and withdraw."""
        return ()

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        """Shape the sandbox before anything is built. This runs in a thread, and may block."""
        return spec

    def equip_for(self, base: SandboxBase, spec: SandboxSpec) -> SandboxSpec:
        """Like `equip`, once the back end is known. It is too late for layers or guarded files."""
        return spec

    async def open(self) -> None:
        """Get what needs no sandbox, while the sandbox boots. Slow imports belong here."""

    def tools(self) -> Iterable[Tool]:
        """Return functions of the host that the model's Python may call."""
        return ()

    async def start(self) -> None:
        """Begin work in `self.session`. An earlier conversation has yet to be put back."""

    async def on_sandbox(self, sandbox: Sandbox) -> None:
        """Set up a fresh sandbox, before any action runs in it.

        That is the first one, each after a loss or /reset, and the read-only one of a plan.
        """

    def system_prompt(self) -> Iterable[str]:
        """Return lines for the system prompt. This runs in a thread, and may block."""
        return ()

    def commands(self) -> Sequence[Command]:
        """Return slash commands, which the REPL, the editor and `serve` all offer."""
        return ()

    async def on_conversation(self, how: Beginning) -> None:
        """Hear that a conversation has begun or has been put back, and has its system prompt."""

    # During the session

    async def before_work(self, turn: Turn) -> None:
        """Take steps of the feature's own, after the task is given and before the work begins."""

    def suites(self) -> Iterable[Suite]:
        """Return the ways to run the project's tests. This runs in a thread, and may block."""
        return ()

    async def equip_bench(self, spec: SandboxSpec) -> SandboxSpec:
        """Shape the sandboxes in which a change is verified. They start out as a plan's does."""
        return spec

    async def on_bench(self, sandbox: Sandbox, cleanup: contextlib.AsyncExitStack) -> None:
        """Set up one of those. `cleanup` is closed before it ends."""

    async def after_work(self, turn: Turn) -> None:
        """Take last steps, however the work has ended. Nothing interrupts these."""

    async def after_turn(self) -> None:
        """Hear that a turn has ended, in whatever way, and has been saved."""

    async def after_undo(self) -> None:
        """Hear that an undo, a rewind or a redo has changed the files, if only in part."""

    async def on_clear(self) -> None:
        """Hear that the conversation is about to be forgotten, and the system prompt made anew."""

    def for_sub_agent(self) -> Feature | None:
        """Return what takes this feature's place for a sub-agent, or None to stay out of it.

        That gives the sub-agent tools and lines of prompt, and takes part in its turn. By default
        it is a shallow copy, which has its own `session` and shares all else.
        """
        return copy.copy(self)

    async def close(self) -> None:
        await self.cleanup.aclose()

    @classmethod
    def prune(cls) -> Iterable[str]:
        """For `codeact sandbox prune`, remove what the feature has cached, and name each part."""
        return ()
