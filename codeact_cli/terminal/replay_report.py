"""`codeact sessions replay`: says where a session's output differs on today's files."""

import difflib
import sys
from pathlib import Path

from rich.text import Text

from codeact_cli.config.sections import Config
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import counted, listed, one_line, printable
from codeact_cli.core.threads import from_any_thread
from codeact_cli.export.replay import Choices, Comparison, replay
from codeact_cli.sandbox.transfer import chunks_of
from codeact_cli.store.store import StoredSession
from codeact_cli.terminal.diff_view import coloured
from codeact_cli.terminal.screen import PlainConsole, StreamScreen
from codeact_cli.terminal.transcript import Transcript


async def report_replay(
    stored: StoredSession, config: Config, keep: Path | None, calls_tools: bool, files: list[Path]
) -> int:
    """As with diff, the exit status is 1 if anything differs."""
    console, progress = PlainConsole(reserve_stdout(), soft_wrap=True), StreamScreen()
    actions: list[bool] = []
    answers: list[bool] = []

    def report(found: Comparison) -> None:
        (actions if found.action else answers).append(found.differs)
        if not found.differs:
            return
        progress.show(None)
        title = "The answer differs:"
        if found.action:
            title = f"Action {len(actions)} differs: {one_line(found.action.code, 70)}"
        console.print(Text(title, "bold"))
        before, now = printable(found.before).splitlines(), printable(found.now).splitlines()
        if lines := list(difflib.unified_diff(before, now, n=2, lineterm="")):
            console.print(coloured(lines[3:]))  # The first three lines are headings.
        for path in found.new_figures:
            console.print(Text(f"The figure is now {printable(path)}"))
        console.print()

    piped = chunks_of(sys.stdin.buffer) if sys.stdin and not sys.stdin.isatty() else None
    emit = from_any_thread(Transcript(progress))
    try:
        choices = Choices(piped, keep, calls_tools, files)
        old_inputs = await replay(stored, config, choices, emit, report)
    finally:
        progress.show(None)
    verdict = (
        f"{sum(actions)} of them gave other output" if any(actions) else "the output is the same"
    )
    answer = f" The answer {'differs' if any(answers) else 'is the same'}." if answers else ""
    old = f" on the session's own copy of {listed(old_inputs)}" if old_inputs else ""
    console.print(Text(f"Replayed {counted(len(actions), 'action')}{old}: {verdict}.{answer}"))
    return int(any(actions + answers))
