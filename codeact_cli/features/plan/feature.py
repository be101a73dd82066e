"""Where the model's code runs until its plan is accepted: a second sandbox, which can only read.

The session's own sandbox cannot change its mounts, and restarting it would end the user's servers.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence

from codeact_cli.agent.participant import Rejection, TurnParticipant
from codeact_cli.agent.prompts import remark
from codeact_cli.agent.runner import ActionRunner
from codeact_cli.core.events import Sink, Told
from codeact_cli.core.records import Action
from codeact_cli.sandbox.connection import Call, CallError
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.context import SessionContext


class _NothingRuns(TurnParticipant):
    async def before_action(self, action: Action) -> Rejection:
        return Rejection(remark("plan_without_code"))


async def _refuse_install(_: Call) -> None:
    raise CallError("nothing can be installed during a plan or a review")


@contextlib.asynccontextmanager
async def read_only_twin(resources: SessionContext, emit: Sink) -> AsyncIterator[Sandbox]:
    async with resources.sandbox.read_only_twin(resources.environment.for_reader()) as twin:
        twin.functions[""]["fetch_packages"] = _refuse_install
        yield twin


@contextlib.asynccontextmanager
async def planning(
    resources: SessionContext, hooks: Sequence[TurnParticipant], emit: Sink
) -> AsyncIterator[ActionRunner]:
    """Tools are not offered there, since a tool or a sub-agent could change the workspace."""
    config, sandbox = resources.config, resources.sandbox
    async with contextlib.AsyncExitStack() as cleanup:
        if sandbox.backend.confines:
            emit(Told(remark("plan")))
            reader = await cleanup.enter_async_context(read_only_twin(resources, emit))
            interpreter = Interpreter(reader, config.sandbox, images=resources.images)
        else:
            emit(Told(remark("plan_without_code")))
            interpreter, hooks = Interpreter(sandbox, config.sandbox, "plan"), [_NothingRuns()]
        yield ActionRunner(
            interpreter,
            config.agent.languages,
            resources.allowlist,
            hooks,
            resources.user,
            contextlib.nullcontext,
            resources.environment.ready_for,
            emit,
        )
