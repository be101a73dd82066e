"""Gives the model the general instructions at the start, and the others when they come to apply."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codeact_cli.agent.participant import Step, with_demand
from codeact_cli.core.events import Asked, Notice, Told
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.instructions.finding import MAX_CHARACTERS, Finder, Instructions
from codeact_cli.features.instructions.rule_paths import holds_for
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.prompt_files import PromptFiles, Start, starts

_MOST_AT_ONCE = 5  # folders
_MOST_NAMED = 30
_WORD = re.compile(r"[\w@+./-]+")
_Headed = tuple[str, Instructions]


class ProjectInstructions(Feature):
    """The model works on a path once it goes there or changes it, or a task or code names it."""

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._for_some_paths: Sequence[Instructions] = ()  # the rules that have `paths:`
        self._general: set[str] = set()  # the texts that the system prompt has
        self._changes_heard = 0
        self._reported: set[str] = set()

    def system_prompt(self) -> Iterator[str]:
        """The most general instructions come first."""
        workspace, finder = self.config.workspace, self._finder(self.session.sandbox.folder)
        found = [("The user's standing instructions:", own)] if (own := finder.of_user()) else []
        rules: list[Instructions] = []
        for start in reversed(starts(workspace.workspace, not workspace.no_outer_git)):
            found += [(f"The project's {x.name} says:", x) for x in finder.in_folder(start)]
            rules += finder.rules(start)
        general = [(f"The project's {x.name} says:", x) for x in rules if not x.patterns]
        self._for_some_paths, self._general = [x for x in rules if x.patterns], set()
        yield from (f"\n{part}" for part in self._parts(finder, found, general, self._general))
        if self._for_some_paths:
            lines = [f"{x.name} ({listed(x.patterns, 4)})" for x in self._for_some_paths]
            yield f"\nBefore you change such files, read their rule: {listed(lines, _MOST_NAMED)}."

    async def before_turn(self, asked: Asked) -> Asked:
        self._changes_heard = len(self.session.sandbox.exchange.copy.journal.changes)
        return with_demand(asked, await self._new_for(asked.task))

    async def after_step(self, step: Step) -> None:
        if text := await self._new_for("\n".join(action.code for action in step.actions)):
            self.emit(Told(text))

    async def _new_for(self, words: str) -> str:
        if not (self.session.sandbox.survey.instructed or self._for_some_paths):
            return ""
        changes = self.session.sandbox.exchange.copy.journal.changes[self._changes_heard :]
        self._changes_heard += len(changes)
        changed = {change.path for change in changes if not change.zone}
        return "\n\n".join(await in_thread(list, self._untold(self._paths_in(words), changed)))

    def _paths_in(self, words: str) -> set[str]:
        """Return each word as a path within the workspace."""
        workspace = self.session.sandbox.backend.folders.workspace
        folders = {workspace, self.session.interpreter.directory or workspace}
        named = {".", *(word.removeprefix("@").rstrip(".") for word in _WORD.findall(words))}
        named = {word.removeprefix(f"{WORKSPACE}/") for word in named}
        paths = {os.path.normpath(os.path.join(each, word)) for each in folders for word in named}
        return {x.removeprefix(f"{workspace}/") for x in paths if x.startswith(f"{workspace}/")}

    def _untold(self, named: set[str], changed: set[str]) -> Iterator[str]:
        """The conversation shows what was told, so an undo or a summary brings it again."""
        said = [entry.message.text for entry in self.session.conversation.entries]

        def new(found: Iterable[Instructions], scope: str) -> list[_Headed]:
            headed = ((f"For work {scope}, the project's {x.name} says:", x) for x in found)
            return [(head, x) for head, x in headed if not any(head in text for text in said)]

        files = self.session.sandbox.files
        finder = self._finder(files)
        places = (Start(files.root / folder, files.root) for folder in self._folders_of(named))
        of_folders = (new(finder.in_folder(place), "in its folder") for place in places)
        for found in itertools.islice(filter(None, of_folders), _MOST_AT_ONCE):
            yield from self._parts(finder, found, [], self._general - {x.text for _, x in found})
        rules = [x for x in self._for_some_paths if self._applies(x, named | changed)]
        finder = self._finder(self.session.sandbox.folder)
        yield from self._parts(finder, [], new(rules, "on such files"), set(self._general))

    def _folders_of(self, paths: set[str]) -> list[str]:
        instructed = self.session.sandbox.survey.instructed
        folders = {re.sub(r"(^|/)\.claude$", "", folder) for folder in instructed} - {""}
        return [x for x in sorted(folders) if any(f"{path}/".startswith(f"{x}/") for path in paths)]

    def _applies(self, rule: Instructions, paths: set[str]) -> bool:
        below = Path(os.path.relpath(self.config.workspace.workspace, rule.start.folder))
        return holds_for(rule.patterns, (str(below / path) for path in paths))

    def _parts(
        self, finder: Finder, main: list[_Headed], rules: list[_Headed], known: set[str]
    ) -> Iterator[str]:
        """Rules and imports may fill about a third of the window. The rest of them are named.

        A text that is `known` is not given again, and each one that is given is added to those.
        """
        room, left_out = self.session.status.window, []  # A token has about three characters.
        own = {found.text for _, found in main}
        for heading, first in (*main, *rules):
            imports = ((f"It imports {x.name}, which says:", x) for x in finder.imported_by(first))
            for head, found in ((heading, first), *imports):
                if found.text in known or not found.text:
                    continue
                size = 0 if found.text in own else min(len(found.text), MAX_CHARACTERS)
                if size > room:
                    left_out.append(found.name)
                    continue
                room -= size
                known.add(found.text)
                yield f"{head}\n{self._text(found)}"
        if names := listed(list(dict.fromkeys(left_out)), _MOST_NAMED):
            self._warn(f"These do not fit the model's window, so it is told to read them: {names}.")
            yield f"These instructions hold too. Read those that bear on your task: {names}."

    def _text(self, found: Instructions) -> str:
        if len(found.text) > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS:,} characters"
            self._warn(f"The model gets only the first {limit} of {found.name}.")
        return found.text[:MAX_CHARACTERS]

    def _finder(self, folder: Folder) -> Finder:
        return Finder(PromptFiles(folder, self.session.sandbox.survey.is_shown), self._warn)

    def _warn(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            self.emit(Notice(one_line(text, 2000), "warning"))
