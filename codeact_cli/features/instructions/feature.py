"""Gives the model the general instructions at the start, and a subfolder's when it works there."""

import os
import re
from collections.abc import Iterator

from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.participant import Step, TurnParticipant, with_demand
from codeact_cli.agent.prompts import remark, system
from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.events import Asked, Notice, Sink, Told
from codeact_cli.core.threads import in_thread
from codeact_cli.features.instructions import finding
from codeact_cli.features.instructions.finding import MAX_CHARACTERS, Instructions
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.workspace.folder import Folder

_MOST_AT_ONCE = 5
_WORD = re.compile(r"[\w@+./-]+")


def for_system_prompt(config: WorkspaceConfig, folder: Folder, emit: Sink) -> Iterator[str]:
    """The most general come first. Blocks."""
    if own := finding.of_user():
        yield system("user_instructions", text=_text(own, emit))
    above = [] if config.no_outer_git else finding.above(config.workspace)
    for each in filter(None, [*above, finding.within(folder)]):
        yield system("instructions", path=each.path, text=_text(each, emit))


class SubfolderInstructions(TurnParticipant):
    """The model works in a folder once it goes there, or the task or its code names it."""

    def __init__(self, interpreter: Interpreter, conversation: Conversation, emit: Sink) -> None:
        self._interpreter = interpreter
        self._sandbox = interpreter.sandbox
        self._conversation = conversation
        self._emit = emit

    async def before_turn(self, asked: Asked) -> Asked:
        return with_demand(asked, await self._new_for(asked.task))

    async def after_step(self, step: Step) -> None:
        if text := await self._new_for("\n".join(action.code for action in step.actions)):
            self._emit(Told(text))

    async def _new_for(self, words: str) -> str:
        if not self._sandbox.survey.instructed:
            return ""
        return "\n\n".join(await in_thread(list, self._untold(self._folders_in(words))))

    def _folders_in(self, words: str) -> list[str]:
        workspace = self._sandbox.backend.folders.workspace
        starts = {workspace, self._interpreter.directory or workspace}
        named = {".", *(word.removeprefix("@").rstrip(".") for word in _WORD.findall(words))}
        named = {word.removeprefix(f"{WORKSPACE}/") for word in named}
        paths = {os.path.normpath(os.path.join(start, word)) for start in starts for word in named}
        return [
            folder
            for folder in sorted(self._sandbox.survey.instructed)
            if any(f"{path}/".startswith(f"{workspace}/{folder}/") for path in paths)
        ]

    def _untold(self, folders: list[str]) -> Iterator[str]:
        """Judged by the conversation itself, so that an undo or a summary brings them again."""
        said = [entry.message.text for entry in self._conversation.entries]
        found = filter(None, (finding.within(self._sandbox.files, each) for each in folders))
        new = [each for each in found if not any(_heading(each) in text for text in said)]
        for each in new[:_MOST_AT_ONCE]:
            yield f"{_heading(each)}\n{_text(each, self._emit)}"


def _heading(found: Instructions) -> str:
    return remark("folder_instructions", path=found.path)


def _text(found: Instructions, emit: Sink) -> str:
    if found.is_cut:
        limit = f"{MAX_CHARACTERS:,} characters"
        emit(Notice(f"The model gets only the first {limit} of {found.path}.", "warning"))
    return found.text
