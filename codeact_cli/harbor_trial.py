"""What `harbor.py` runs in a task's container: TASK_FILE LOG_FOLDER [VARIABLE_TO_KEEP_BACK...]

`codeact run` would end the servers that the model started, which the task's tests may need. So the
turn is taken in a child process, whose session stays open until the container goes.
"""

import asyncio
import contextlib
import os
import pwd
import signal
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from codeact_cli.core.bus import for_user
from codeact_cli.core.debug import explained
from codeact_cli.core.events import Event, Finished
from codeact_cli.core.questions import User
from codeact_cli.core.records import Result
from codeact_cli.model.providers import PROVIDERS
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.terminal.run_output import JsonLines

EVENTS = "codeact.jsonl"
RUNNING = "codeact.pid"  # there for as long as the turn lasts, which SIGUSR1 ends
_STDERR = "codeact.log"
_DEFAULTS = {
    "CODEACT_MAX_STEPS": "250",
    "CODEACT_TIMEOUT": "600",
    "CODEACT_ALLOW_IMPORT": "*",
    "CODEACT_NETWORK": "full",
    "CODEACT_PREPARE": "never",  # the image has what the task needs
    "CODEACT_NO_SESSION": "true",  # nobody will undo, so no snapshots are needed
}
_INSTRUCTIONS = """\
Python blocks run in a Python of your own, which lacks the packages of this machine. Use bash to \
run the task's programs and tests, and to install what they need.
"""


def main(task: str, logs: str, *kept_back: str) -> None:
    """Return once the turn is over. A limit is an ordinary ending, and a failure is not."""
    from_child, to_parent = os.pipe()
    if os.fork():
        os.close(to_parent)
        with open(from_child) as pipe:
            status, _, reason = pipe.read().partition(" ")
        sys.exit({"failed": reason, "": f"codeact was killed. See {_STDERR}."}.get(status))

    def report(result: Result) -> None:
        Path(logs, RUNNING).unlink(missing_ok=True)
        with contextlib.suppress(BrokenPipeError), open(to_parent, "w", errors="replace") as pipe:
            pipe.write(f"{result.status} {result.reason}")

    _detach(Path(logs, _STDERR))
    Path(logs, RUNNING).write_text(str(os.getpid()))
    asyncio.run(_hold_session(Path(task), Path(logs, EVENTS), kept_back, report))


def _detach(log: Path) -> None:
    """Harbor waits for as long as any process holds the command's streams."""
    os.setsid()
    with open(os.devnull) as nothing, log.open("w") as output:
        for number, file in enumerate([nothing, output, output]):
            os.dup2(file.fileno(), number)


async def _hold_session(
    task: Path, events: Path, kept_back: Collection[str], report: Callable[[Result], None]
) -> None:
    results: list[Result] = []
    file = events.open("w", buffering=1, encoding="utf-8", errors="replace")
    lines = JsonLines(lambda text: print(text, end="", file=file))

    def watch(event: Event) -> None:
        lines(event)
        if isinstance(event, Finished) and not results:
            results.append(event.result)
            report(event.result)

    try:
        config = config_for(_settle_options(kept_back)).with_values(is_one_shot=True)
        async with Runtime().open(config, User(), for_user(watch)) as session:
            turn = asyncio.create_task(session.ask(task.read_text("utf-8")))
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, turn.cancel)
            with contextlib.suppress(asyncio.CancelledError):
                await turn
            await asyncio.Event().wait()
    except Exception as error:
        watch(Finished(Result.of(explained(error))))


def _settle_options(kept_back: Collection[str]) -> dict[str, Any]:
    """The model's code gets the container's own home, user and variables, but no model's key."""
    with contextlib.suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
        os.environ.update({"USER": name, "LOGNAME": name, **os.environ})
    keys = {key for service in PROVIDERS.values() for key in service.key_variables}
    passed = sorted(filter(str.isidentifier, os.environ.keys() - keys - set(kept_back)))
    home = tempfile.mkdtemp(prefix="codeact-home-")
    Path(home, "AGENTS.md").write_text(_INSTRUCTIONS)
    os.environ.update({**_DEFAULTS, **os.environ, "CODEACT_HOME": home})
    return {"sandbox": "host", "workspace": os.getcwd(), "env": passed}


if __name__ == "__main__":
    main(*sys.argv[1:])
