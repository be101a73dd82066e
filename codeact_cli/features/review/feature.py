"""`/review`: what an agent with a fresh context is given, so that it can read and not write."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable

from codeact_cli.agent.prompts import remark
from codeact_cli.core.events import Notice
from codeact_cli.core.records import Action, Answer, Result
from codeact_cli.core.text import printable, shorten
from codeact_cli.features.plan.feature import read_only_twin
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.session.context import SessionContext

# It prints nothing if there is nothing to review. Before the first commit, all is new.
# The names come first, so that they survive if the diff is cut.
_SHOW_CHANGES = """\
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git --no-pager diff --stat=200 "$base" -- . &&
git ls-files --others --exclude-standard | sed 's/.*/ & (new)/' &&
git --no-pager diff "$base" -- . &&
git ls-files -z --others --exclude-standard |
  while IFS= read -rd '' new; do git --no-pager diff --no-index -- /dev/null "$new" || true; done"""
NOTHING_TO_REVIEW = Result("answered", Answer("There are no uncommitted changes to review."))
_LONGEST_DIFF = 200_000


async def review_task(
    resources: SessionContext, window: int, own_diff: Callable[[], Awaitable[list[str]]], focus: str
) -> str | None:
    """Outside a repository, the uncommitted changes are the session's own."""
    size = min(window, _LONGEST_DIFF)  # a character for each token fills about a third of it
    config = dataclasses.replace(resources.config.sandbox, max_output=size)
    shell = Interpreter(resources.sandbox, config, "review")
    from_git = await shell.run(Action("bash", _SHOW_CHANGES))
    await shell.discard()
    diff = from_git.output
    if from_git.status != "ok":
        emit = resources.bus.emitter()
        emit(Notice("git cannot list the changes here, so this session's own are reviewed."))
        diff = shorten(printable("\n".join(await own_diff())), size)
    return remark("review", diff=diff, focus=focus).strip() if diff.strip() else None


@contextlib.asynccontextmanager
async def for_reviewer(resources: SessionContext) -> AsyncIterator[SessionContext]:
    """It has no tools, which could write. Where nothing confines code, it runs none either."""
    config, plain = resources.config, dataclasses.replace(resources, tools={})
    if not resources.sandbox.backend.confines:
        yield dataclasses.replace(plain, config=config.with_values(no_python=True, no_bash=True))
        return
    async with read_only_twin(resources, resources.bus.emitter()) as twin:
        yield dataclasses.replace(plain, config=config.with_values(read_only=True), sandbox=twin)
