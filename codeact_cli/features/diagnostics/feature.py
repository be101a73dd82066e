"""Adds to an action's output the errors that the files have only since that action."""

import contextlib
from collections.abc import Iterator, Sequence

from codeact_cli.core.records import Action, Outcome
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.diagnostics.checkers import checker_for, new_errors
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.feature import Feature
from codeact_cli.workspace.changes import Change, Version, net

_MOST_FILES = 20  # More at once are a checkout or a build, and no edit.
_LARGEST = 512 * 1024
_ERRORS_NAMED = 8


class Diagnostics(Feature):
    _earlier = 0  # how many changes the journal had before the action

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        self._earlier = len(sandbox.exchange.copy.journal.changes)

    async def remarks_on(self, outcome: Outcome) -> str:
        changes = net(self.session.sandbox.exchange.copy.journal.changes[self._earlier :])
        edits = [x for x in changes if x.new and not x.zone and checker_for(x.path)]
        if not 0 < len(edits) <= _MOST_FILES:
            return ""
        errors = await in_thread(list, self._errors_in(edits))
        more = [f"and {len(errors) - _ERRORS_NAMED} more"] if errors[_ERRORS_NAMED:] else []
        lines = ["These errors are new in the files that this changed:", *errors[:_ERRORS_NAMED]]
        return "\n".join([*lines, *more]) if errors else ""

    def _errors_in(self, edits: Sequence[Change]) -> Iterator[str]:
        folder = self.session.sandbox.exchange.copy.folders.own
        for change in edits:
            with contextlib.suppress(OSError):
                with folder.open_exactly(change.path) as file:
                    new = file.read(_LARGEST + 1)
                if len(new) <= _LARGEST:
                    for error in new_errors(change.path, self._read(change.old), new):
                        yield one_line(f"{change.path}:{error.line}: {error.words}", 300)

    def _read(self, version: Version | None) -> bytes | None:
        if not (version and version.is_file and version.is_stored):
            return None
        with self.session.sandbox.exchange.copy.objects.open(version.content) as file:
            return file.read(2 * _LARGEST)
