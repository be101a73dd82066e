"""`make demo`: a real model answers a question about a CSV file, in a copy of examples/data."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from codeact_cli.errors import CodeactError, UsageError
from codeact_cli.model.choice import choose_name
from codeact_cli.settings.sources import load_settings

DATA = Path(__file__).parent.parent / "examples" / "data"
TASK = "What is the total number of moons in planets.csv?"


def model_flags() -> list[str]:
    """None if the user has a model; otherwise those for a small one that runs here."""
    settings = load_settings({})
    try:
        asyncio.run(choose_name(settings, lambda _: None))
    except UsageError:
        import small_model

        return ["--model", f"local/{small_model.ensure()}", "--temperature", "0"]
    return []


def main() -> int:
    task = os.environ.get("DEMO_TASK") or TASK
    command = [sys.executable, "-m", "codeact_cli", "run", *model_flags()]
    # Under the home folder, which engines in a virtual machine share and /tmp they often do not.
    with tempfile.TemporaryDirectory(prefix=".codeact-demo-", dir=Path.home()) as workspace:
        shutil.copytree(DATA, workspace, dirs_exist_ok=True)
        print(f"Task: {task}", file=sys.stderr)
        return subprocess.call([*command, "-C", workspace, "--", task], stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CodeactError as error:
        sys.exit(str(error))
