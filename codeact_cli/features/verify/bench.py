"""A sandbox in which the tests run on one throwaway tree, with no network."""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from codeact_cli.core.text import printable
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.verify.difference import Overlay
from codeact_cli.features.verify.formats import read_records
from codeact_cli.features.verify.suite_results import Results
from codeact_cli.features.verify.trees import ORIGINAL, make_tree
from codeact_cli.sandbox.backends import FOLDERS
from codeact_cli.sandbox.base import base_beside
from codeact_cli.sandbox.process import ProcessOutput
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec, mount
from codeact_cli.session.feature import Suite
from codeact_cli.session.session import Session
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder

_RESULTS = "/opt/project-results"
_RECORDERS = f"{FOLDERS.scratch}/recorders"
_LARGEST_RECORD = 256 * 1024**2
_OUTPUT_KEPT = 3000
_RUN = f"""mkdir "$CODEACT_RESULTS"; touch "$CODEACT_RESULTS/start"
export PYTEST_PLUGINS=codeact_pytest${{PYTEST_PLUGINS:+,$PYTEST_PLUGINS}}
export PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{_RECORDERS}/python
export NODE_OPTIONS="--require {_RECORDERS}/preload.cjs $NODE_OPTIONS"
bash -c "$1"; status=$?
find "$(pwd -P)" /tmp -name '*.xml' -type f -newer "$CODEACT_RESULTS/start" -print0 2>&- |
  sort -zu | while IFS= read -rd '' file; do
    grep -q '<testsuite' "$file" && cp "$file" "$CODEACT_RESULTS/$((++count)).JUnit"
  done
exit $status
"""


class Bench:
    def __init__(self, sandbox: Sandbox, results: Path) -> None:
        self._sandbox, self._results = sandbox, results

    async def run(self, suite: Suite, only: Sequence[str] = ()) -> Results:
        """A runner that knows how may leave out the tests that are not in the files of `only`."""
        name, tail = os.urandom(4).hex(), bytearray()
        place = self._sandbox.backend.folders.workspace

        def follow(output: ProcessOutput) -> None:
            tail[:] = (tail + output.data)[-_OUTPUT_KEPT:]

        starting = self._sandbox.spawn(
            ["bash", "-c", _RUN, "bash", suite.command],
            env={
                "CI": "true",
                "CODEACT_RESULTS": f"{_RESULTS}/{name}",
                "CODEACT_ONLY": "\n".join(f"{place}/{path}" for path in only),
            },
            directory=f"{place}/{suite.folder}",
            merges_stderr=True,
        )
        with self._sandbox.explained("run the tests"), await starting as process:
            status, _, _ = await process.communicate(limit=0, on_output=follow)
        results = Results(status or 0, printable(tail.decode(errors="replace")))
        await in_thread(lambda: read_records(self._records(name), place, results))
        return results

    def _records(self, run: str) -> dict[str, bytes]:
        folder, records = Folder(self._results), {}
        with folder.directory(run) as descriptor:
            names = sorted(os.listdir(descriptor), key=lambda name: (len(name), name))
        for name in (name for name in names if "." in name):
            with folder.open_exactly(f"{run}/{name}") as file:
                records[name] = file.read(_LARGEST_RECORD)
        return records


@contextlib.asynccontextmanager
async def open_bench(session: Session, spec: SandboxSpec, overlay: Overlay) -> AsyncIterator[Bench]:
    copy = session.sandbox.exchange.copy
    folder = copy.tree.with_name(f"bench-{os.urandom(4).hex()}")
    async with contextlib.AsyncExitStack() as cleanup:
        (results := folder / "results").mkdir(parents=True)
        cleanup.push_async_callback(lambda: uninterrupted(in_thread(remove_tree, folder)))
        stop = threading.Event()
        making = asyncio.ensure_future(in_thread(make_tree, copy, overlay, folder / "tree", stop))
        cleanup.push_async_callback(asyncio.wait, [making])
        cleanup.callback(stop.set)
        await asyncio.shield(making)

        spec = replace(spec, tree=folder / "tree", path=(f"{_RECORDERS}/bin", *spec.path))
        spec |= mount(copy.tree, ORIGINAL) | mount(results, _RESULTS, writable=True)
        spec |= SandboxSpec(files=_recorders())
        base = base_beside(session.sandbox.base, lambda _: None)
        sandbox = await cleanup.enter_async_context(Sandbox(spec, base, lambda _: None))
        for feature in session.features:
            await feature.on_bench(sandbox, cleanup)
        yield Bench(sandbox, results)


@functools.cache
def _recorders() -> dict[str, str]:
    sources = {
        **{f"bin/{name}": "stand_in.sh" for name in ("go", "cargo", "ctest", "node")},
        "python/codeact_pytest.py": "codeact_pytest.py",
        "preload.cjs": "preload.cjs",
        "reporter.mjs": "reporter.mjs",
    }
    folder = Path(__file__).with_name("recorders")
    return {f"{_RECORDERS}/{to}": (folder / name).read_text() for to, name in sources.items()}
