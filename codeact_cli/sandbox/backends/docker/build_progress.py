"""Works out from a build's output how far it is."""

import re
from collections import Counter

_STEP = re.compile(r"step (\d+)/(\d+) ?:", re.IGNORECASE)  # Podman writes it in capitals.
_TO_INSTALL = re.compile(r"(\d+) upgraded, (\d+) newly installed")
# apt prints one line of each of these kinds for each package.
_PASSES = {"Get:": "fetching", "Unpacking ": "unpacking", "Setting up ": "setting up"}


class BuildProgress:
    """Counts the steps of any build, and the packages of a step that runs apt."""

    def __init__(self) -> None:
        self._step = ""
        self._packages = 0
        self._done: Counter[str] = Counter()

    def after(self, line: str) -> str:
        """Return what to show now, or nothing if what was last shown still holds."""
        if step := _STEP.match(line):
            self._step, self._packages = f"Step {step[1]} of {step[2]}", 0
            return self._step
        if counts := _TO_INSTALL.match(line):
            self._packages, self._done = int(counts[1]) + int(counts[2]), Counter()
        doing = self._count(line) if self._is_installing() else line
        if not doing or line.startswith(("--->", "Removing intermediate")):
            return ""
        return f"{self._step}: {doing}" if self._step else doing

    def _is_installing(self) -> bool:
        return self._done["setting up"] < self._packages

    def _count(self, line: str) -> str:
        for start, doing in _PASSES.items():
            if line.startswith(start):
                self._done[doing] += 1
                percent = min(100 * self._done.total() // (len(_PASSES) * self._packages), 100)
                return f"{percent}% of {self._packages} system packages, {doing}"
        return ""
