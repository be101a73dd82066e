"""Remembers what a workspace was last prepared for, where no sandbox can change that."""

import datetime
from collections.abc import Iterable

from codeact_cli.features.projects.cache import digest
from codeact_cli.features.projects.language import Language
from codeact_cli.features.projects.steps import StepRunner, scripts
from codeact_cli.features.projects.withheld import Withheld


class Record:
    """Its methods block."""

    def __init__(self, language: Language, jobs: StepRunner) -> None:
        self._language = language
        self._jobs = jobs

    def problems_if_current(self, allowed: Iterable[str]) -> list[str] | None:
        """None, unless the language is prepared with just those addresses."""
        language, cache = self._language, self._jobs.cache
        record = cache.recall(language.name)
        language.compiled = record.get("compiled", [])
        if record.get("key") != self._key(allowed) or not cache.holds(language.proof):
            return None
        problems: list[str] = record["problems"]
        return None if problems and record["circumstances"] != self._circumstances() else problems

    def begin(self) -> list[str]:
        """Until it finishes, it counts as not prepared. Return the packages allowed so far."""
        self._jobs.settings.read()
        known = self._jobs.cache.recall(self._language.name).get("known", [])
        record = {"known": known, "compiled": self._language.compiled}
        self._jobs.cache.remember(self._language.name, record)
        return list(known)

    def finish(self, known: list[str]) -> None:
        record = {
            "key": self._key(self._jobs.allowed),
            "known": known,
            "compiled": self._language.compiled,
            "problems": self._language.problems,
            "circumstances": self._circumstances(),
        }
        self._jobs.cache.remember(self._language.name, record)

    def _key(self, allowed: Iterable[str]) -> str:
        language, jobs = self._language, self._jobs
        files = (language.files.state(), language.files.stamp(language.compiled))
        sandbox = (jobs.image, language.equipment(jobs.cache, jobs.session.base), scripts())
        return digest(files, sandbox, sorted(set(allowed)))

    def _circumstances(self) -> str:
        """What was left out is tried again on another day, or with other settings."""
        hosts = sorted(map(str, self._jobs.session.base.gateway.rules))
        withheld = Withheld(self._jobs.session.folder.root, self._language.name).names()
        return digest(datetime.date.today(), self._jobs.settings.read(), hosts, sorted(withheld))
