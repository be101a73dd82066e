"""Gives the model the general instructions at the start, and a subfolder's when it works there."""

import os
import re
from collections.abc import Iterator

from codeact_cli.agent.participant import Step, with_demand
from codeact_cli.core.events import Asked, Notice, Told
from codeact_cli.core.threads import in_thread
from codeact_cli.features.instructions import finding
from codeact_cli.features.instructions.finding import MAX_CHARACTERS, Instructions
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.session.feature import Feature

_MOST_AT_ONCE = 5
_WORD = re.compile(r"[\w@+./-]+")


class ProjectInstructions(Feature):
    """The model works in a folder once it goes there, or the task or its code names it."""

    def system_prompt(self) -> Iterator[str]:
        """The most general instructions come first."""
        workspace = self.config.workspace
        if own := finding.of_user():
            yield f"\nThe user's standing instructions:\n{self._text(own)}"
        above = [] if workspace.no_outer_git else finding.above(workspace.workspace)
        for each in filter(None, [*above, finding.within(self.session.sandbox.folder)]):
            yield f"\nThe project's {each.path} says:\n{self._text(each)}"

    async def before_turn(self, asked: Asked) -> Asked:
        return with_demand(asked, await self._new_for(asked.task))

    async def after_step(self, step: Step) -> None:
        if text := await self._new_for("\n".join(action.code for action in step.actions)):
            self.emit(Told(text))

    async def _new_for(self, words: str) -> str:
        if not self.session.sandbox.survey.instructed:
            return ""
        return "\n\n".join(await in_thread(list, self._untold(self._folders_in(words))))

    def _folders_in(self, words: str) -> list[str]:
        workspace = self.session.sandbox.backend.folders.workspace
        starts = {workspace, self.session.interpreter.directory or workspace}
        named = {".", *(word.removeprefix("@").rstrip(".") for word in _WORD.findall(words))}
        named = {word.removeprefix(f"{WORKSPACE}/") for word in named}
        paths = {os.path.normpath(os.path.join(start, word)) for start in starts for word in named}
        return [
            folder
            for folder in sorted(self.session.sandbox.survey.instructed)
            if any(f"{path}/".startswith(f"{workspace}/{folder}/") for path in paths)
        ]

    def _untold(self, folders: list[str]) -> Iterator[str]:
        """The conversation shows what was told, so an undo or a summary brings it again."""
        said = [entry.message.text for entry in self.session.conversation.entries]
        found = filter(None, (finding.within(self.session.sandbox.files, each) for each in folders))
        new = [each for each in found if not any(_heading(each) in text for text in said)]
        for each in new[:_MOST_AT_ONCE]:
            yield f"{_heading(each)}\n{self._text(each)}"

    def _text(self, found: Instructions) -> str:
        if found.is_cut:
            limit = f"{MAX_CHARACTERS:,} characters"
            self.emit(Notice(f"The model gets only the first {limit} of {found.path}.", "warning"))
        return found.text


def _heading(found: Instructions) -> str:
    return f"For work in its folder, the project's {found.path} says:"
