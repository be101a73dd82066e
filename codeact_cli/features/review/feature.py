"""Gives the uncommitted changes to an agent that has a fresh context, and cannot write."""

from codeact_cli.core.events import Notice, Working
from codeact_cli.core.records import Answer, Result
from codeact_cli.core.text import printable, shorten
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.command import Command
from codeact_cli.session.feature import Feature

# This prints nothing if there is nothing to review. Before the first commit, all is new.
# The names come first, so that they survive if the diff is cut.
_SHOW_CHANGES = """\
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git --no-pager diff --stat=200 "$base" -- . &&
git ls-files --others --exclude-standard | sed 's/.*/ & (new)/' &&
git --no-pager diff "$base" -- . &&
git ls-files -z --others --exclude-standard |
  while IFS= read -rd '' new; do git --no-pager diff --no-index -- /dev/null "$new" || true; done"""
_TASK = """{diff}

Review the uncommitted changes above, as a careful engineer who did not write them. \
Read the code around them, and run what helps; the workspace is read-only.
Look for what the author would want to fix: wrong behaviour, missed cases, lost data, security, \
broken callers, missing tests. Leave taste alone.
Answer with the findings, the gravest first, each with its file and line, what goes wrong and \
when. If there is none, say so. {focus}"""
_LONGEST_DIFF = 200_000


class Review(Feature):
    def commands(self) -> list[Command]:
        summary = "Have a fresh agent, which cannot write, review the uncommitted changes."
        return [Command("review", "[FOCUS]", summary, self._take_turn)]

    async def _take_turn(self, focus: str) -> None:
        task = f"Review the uncommitted changes. {focus}".strip()
        await self.session.take_turn(task, lambda: self._review(focus))

    async def _review(self, focus: str) -> Result:
        """The reviewer has no tools, which could write. Without a sandbox it runs no code."""
        self.emit(Working("Reviewing"))
        if not self.session.sandbox.backend.confines:
            return await self._review_in(self.session.sandbox, focus, no_python=True, no_bash=True)
        async with self.session.sandbox.read_only_twin() as twin:
            return await self._review_in(twin, focus, read_only=True)

    async def _review_in(self, sandbox: Sandbox, focus: str, **options: bool) -> Result:
        diff = await self._uncommitted_changes(sandbox)
        if not diff.strip():
            return Result("answered", Answer("There are no uncommitted changes to review."))
        task = _TASK.format(diff=diff, focus=focus).strip()
        return await self.session.ask_sub_agent(task, sandbox, has_tools=False, options=options)

    async def _uncommitted_changes(self, sandbox: Sandbox) -> str:
        """Outside a repository, these are the session's own changes."""
        session, timeout = self.session, self.config.sandbox.timeout
        status, diff, _ = await sandbox.run(["bash", "-c", _SHOW_CHANGES], timeout=timeout)
        if status != 0:
            self.emit(
                Notice("git cannot list the changes here, so this session's own are reviewed.")
            )
            diff = "\n".join(await session.diff("session"))
        # One character for each token of the window fills about a third of it.
        return shorten(printable(diff), min(session.status.window, _LONGEST_DIFF))
