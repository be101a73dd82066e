"""Gives the changes to an agent that has a fresh context, and cannot write."""

import re

from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice, Working
from codeact_cli.core.records import Answer, Result
from codeact_cli.core.text import one_line, printable, shorten
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.command import ArgumentError, Command
from codeact_cli.session.feature import Feature

# This prints nothing if there is nothing to review. Before the first commit, all is new.
# The names come first, so that they survive if the diff is cut.
_SHOW_CHANGES = """\
git rev-parse --git-dir >/dev/null || exit
if [[ $1 != HEAD ]] || git rev-parse -q --verify HEAD >/dev/null; then
  base=$(git merge-base --end-of-options "$1" HEAD) || exit
else
  base=$(git hash-object -t tree /dev/null)
fi
git --no-pager diff --stat=200 "$base" -- . &&
git ls-files --others --exclude-standard | sed 's/.*/ & (new)/' &&
git --no-pager diff "$base" -- . &&
git ls-files -z --others --exclude-standard |
  while IFS= read -rd '' new; do git --no-pager diff --no-index -- /dev/null "$new" || true; done"""
_TASK = """{diff}

Review the {changes} above, as a careful engineer who did not write them. \
Read the code around them, and run what helps; the workspace is read-only.
Look for what the author would want to fix: wrong behaviour, missed cases, lost data, security, \
broken callers, missing tests. Leave taste alone.
Answer with the findings, the gravest first. Start each on a new line with its place, as \
`path:line`, and then say what goes wrong and when. If there is none, answer only "No findings." \
{focus}"""
_LONGEST_DIFF = 200_000
_BASE = re.compile(r"""(?<!\S)--base(?:=|\s+|$)((?:"[^"]*"|'[^']*'|\S)*)""")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")


class Review(Feature):
    def commands(self) -> list[Command]:
        summary = "Have a fresh agent, which cannot write, review the uncommitted changes."
        return [Command("review", "[--base REF] [FOCUS]", summary, self._take_turn)]

    async def _take_turn(self, argument: str) -> None:
        base, focus = _base_and_focus(argument)
        task = f"Review the {_in_words(base)}. {focus}".strip()
        await self.session.take_turn(task, lambda: self._review(base, focus))

    async def _review(self, base: str, focus: str) -> Result:
        """The reviewer has no tools, which could write. Without a sandbox it runs no code."""
        self.emit(Working("Reviewing"))
        sandbox = self.session.sandbox
        if not sandbox.backend.confines:
            return await self._review_in(sandbox, base, focus, no_python=True, no_bash=True)
        async with sandbox.read_only_twin() as twin:
            return await self._review_in(twin, base, focus, read_only=True)

    async def _review_in(self, sandbox: Sandbox, base: str, focus: str, **options: bool) -> Result:
        diff = printable(await self._changes(sandbox, base))
        if not diff.strip():
            return Result("answered", Answer(f"There are no {_in_words(base)} to review."))
        # One character for each token of the window fills about a third of it.
        room = min(self.session.status.window, _LONGEST_DIFF)
        if len(diff) > room:
            cut = f"The diff has {len(diff):,} characters, and the reviewer is shown {room:,}."
            self.emit(Notice(f"{cut} It has to read the rest from the files.", "warning"))
        task = _TASK.format(diff=shorten(diff, room), changes=_in_words(base), focus=focus).strip()
        return await self.session.ask_sub_agent(task, sandbox, has_tools=False, options=options)

    async def _changes(self, sandbox: Sandbox, base: str) -> str:
        """Outside a repository, and with no base, these are the session's own changes."""
        argv = ["bash", "-c", _SHOW_CHANGES, "bash", base or "HEAD"]
        status, diff, complaint = await sandbox.run(argv, timeout=self.config.sandbox.timeout)
        if status == 0:
            return diff
        if base:
            cause = one_line(complaint, 200).rstrip(".") or "it shares no history with HEAD"
            remedy = "Name a commit of this repository; a shallow clone must have fetched it"
            raise UsageError(f"git cannot compare the files with {base}: {cause}. {remedy}.")
        self.emit(Notice("git cannot list the changes here, so this session's own are reviewed."))
        return "\n".join(await self.session.diff("session"))


def _base_and_focus(argument: str) -> tuple[str, str]:
    if not (flag := _BASE.search(argument)):
        return "", argument
    if not (base := _QUOTED.sub(r"\2", flag[1])):
        raise ArgumentError("--base needs a commit, as in --base main.")
    return base, _BASE.sub("", argument, count=1).strip()


def _in_words(base: str) -> str:
    return "uncommitted changes" if base in ("", "HEAD") else f"changes since {base}"
