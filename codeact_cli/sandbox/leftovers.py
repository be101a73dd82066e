"""Removes what codeact made and no longer needs, and nothing else."""

import shutil
from collections.abc import Iterator

from codeact_cli.core import home
from codeact_cli.sandbox.backends.bubblewrap.cached_python import (
    default_environment,
    environments_folder,
)
from codeact_cli.sandbox.backends.docker.image_cache import prune_engine


def prune(everything: bool) -> Iterator[str]:
    """Yield each thing as it goes. The default image and environment stay, unless `everything`."""
    yield from prune_engine(everything)
    shutil.rmtree(home.cache_folder() / "bytecode", ignore_errors=True)
    for folder in environments_folder().glob("*"):
        if everything or folder != default_environment():
            shutil.rmtree(folder, ignore_errors=True)
            yield f"environment {folder}"
