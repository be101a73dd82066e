"""Runs the suites on today's files, on the old ones, and on old code with today's tests."""

import asyncio
import contextlib
import re
from collections.abc import Sequence

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Working
from codeact_cli.core.evidence import Evidence
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread, side_by_side, uninterrupted
from codeact_cli.features.verify.bench import Bench, open_bench
from codeact_cli.features.verify.comparison import Runs, compare
from codeact_cli.features.verify.definitions import Definitions
from codeact_cli.features.verify.difference import Difference, Overlay
from codeact_cli.features.verify.suite_results import Results
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.feature import Suite
from codeact_cli.session.session import Session

_NO_SUITE = "no tests were found. --verify-with CMD names their command"


class Verifier:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[int, list[Results]] = {}  # for the last two trees

    def suites(self) -> list[Suite]:
        """This does blocking I/O."""
        session = self._session
        found = [suite for feature in session.features for suite in feature.suites()]
        if command := session.config.agent.verify_with:
            return [Suite(command, ".", [path for x in found for path in x.installed_from])]
        return found or self._undeclared_suites()

    async def verify(self, difference: Difference, suites: Sequence[Suite]) -> Evidence:
        session, limit = self._session, self._session.config.agent.verify_time
        if obstacle := self._obstacle(difference, suites):
            return Evidence(reasons=[obstacle])
        commands = [suite.command for suite in suites]
        try:
            spec = session.sandbox.spec.read_only()
            for feature in session.features:
                spec = await feature.equip_bench(spec)
            session.emit(Working(f"Verifying by {listed(commands)}"))
            evidence = await self._measure(spec, difference, suites)
        except TimeoutError:
            evidence = Evidence(reasons=[f"the tests took over {limit:g} s. Raise --verify-time"])
        except (CodeactError, OSError) as error:
            evidence = Evidence(reasons=[one_line(str(error), 300).rstrip(".")])
        evidence.changed_settings = await in_thread(difference.changed_settings, commands)
        return evidence

    def _obstacle(self, difference: Difference, suites: Sequence[Suite]) -> str:
        backend = self._session.sandbox.backend
        if not (backend.confines and backend.can_mount):
            return f"that takes Docker on this machine or bubblewrap, and this is {backend.name}"
        if lost := [x.path for x in difference.changes if x.old and not x.old.is_stored]:
            return f"the old version of {listed(lost)} was not kept"
        return "" if suites else _NO_SUITE

    def _undeclared_suites(self) -> list[Suite]:
        files = self._session.sandbox.exchange.copy.folders
        if any(re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", path) for path in list(files.agreed)):
            return [Suite("pytest")]
        with contextlib.suppress(OSError), files.own.open("Makefile") as file:
            if target := re.search(rb"(?m)^(test|check) *:", file.read(1024**2)):
                return [Suite(f"make {target[1].decode()}")]
        return []

    async def _measure(
        self, spec: SandboxSpec, difference: Difference, suites: Sequence[Suite]
    ) -> Evidence:
        old_key, new_key = self._key(difference.old_files(), suites), self._key({}, suites)
        every = await self._run(spec, difference, suites, self._known.get(old_key))
        # A failure may have come from the environment, which can change.
        seen = {old_key: [x.before for x in every], new_key: [x.now for x in every]}
        self._known = {key: runs for key, runs in seen.items() if not any(x.status for x in runs)}

        evidence = await in_thread(_judge, suites, every, difference)
        shared = [path for x in suites for path in x.installed_from if path in difference.edits]
        if shared and evidence.already_failing:
            evidence.reasons.append(
                f"the old files ran with what is installed from the new {listed(shared, 3)}, "
                "so what fails on both may be newly broken"
            )
        return evidence

    async def _run(
        self,
        spec: SandboxSpec,
        difference: Difference,
        suites: Sequence[Suite],
        known: list[Results] | None,
    ) -> list[Runs]:
        """Any test may have failed before, so the old files get them all, beside the new ones."""
        old, mixed = difference.old_files(), await in_thread(difference.old_code_with_new_tests)
        trees: dict[str, Overlay] = {"now": {}} if known else {"now": {}, "before": old}
        if mixed and mixed != old:
            trees["mixed"] = mixed
        results = {"before": known or []}
        benches: dict[str, Bench] = {}
        deadline = asyncio.get_running_loop().time() + self._session.config.agent.verify_time

        async def run(name: str, cleanup: contextlib.AsyncExitStack) -> None:
            only = difference.only_changed_tests() if name == "mixed" else ()
            opening = open_bench(self._session, spec, trees[name])
            benches[name] = await cleanup.enter_async_context(opening)
            results[name] = [await benches[name].run(suite, only) for suite in suites]

        cleanups = {name: contextlib.AsyncExitStack() for name in trees}
        try:
            async with asyncio.timeout_at(deadline):
                await side_by_side(*(run(name, cleanups[name]) for name in trees))
            on_old_code = results.get("mixed") or results["before" if mixed else "now"]
            every = list(map(Runs, results["now"], results["before"], on_old_code))
            # A whole suite runs again, as a test that another one upsets would pass alone.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    for suite, runs in zip(suites, every, strict=True):
                        runs.again = await benches["now"].run(suite) if runs.now.status else None
            return every
        finally:
            await uninterrupted(asyncio.gather(*(each.aclose() for each in cleanups.values())))

    def _key(self, overlay: Overlay, suites: Sequence[Suite]) -> int:
        files = {**self._session.sandbox.exchange.copy.folders.agreed, **overlay}
        there = frozenset((path, *version) for path, version in files.items() if version)
        return hash((there, *((suite.command, suite.folder) for suite in suites)))


def _judge(suites: Sequence[Suite], every: list[Runs], difference: Difference) -> Evidence:
    """A suite with no tests matters only if all are so."""
    definitions, pairs = Definitions(difference.texts()), list(zip(suites, every, strict=True))
    pairs = [(suite, runs) for suite, runs in pairs if not runs.has_no_tests] or pairs
    return sum((compare(suite, runs, definitions) for suite, runs in pairs), Evidence())
