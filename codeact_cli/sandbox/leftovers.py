"""Removes what codeact made and no longer needs, and nothing else."""

import contextlib
import shutil
from collections.abc import Iterator

import docker
import docker.errors

from codeact_cli.core import home
from codeact_cli.core.errors import NoEngineError
from codeact_cli.sandbox.backends.bubblewrap.cached_python import (
    default_environment,
    environments_folder,
)
from codeact_cli.sandbox.backends.docker import engine
from codeact_cli.sandbox.image_sources import REPOSITORY, default_tag


def prune(everything: bool) -> Iterator[str]:
    """Yield each thing as it goes. The default image and environment stay, unless `everything`."""
    with contextlib.suppress(NoEngineError), engine.explained("list what it holds"):
        yield from _prune_engine(engine.connect().api, everything)
    shutil.rmtree(home.cache_folder() / "bytecode", ignore_errors=True)
    for folder in environments_folder().glob("*"):
        if everything or folder != default_environment():
            shutil.rmtree(folder, ignore_errors=True)
            yield f"environment {folder}"


def _prune_engine(api: docker.APIClient, everything: bool) -> Iterator[str]:
    for container in api.containers(all=True, filters={"label": f"{engine.LABEL}=sandbox"}):
        if container["State"] != "running":
            with contextlib.suppress(docker.errors.APIError):
                api.remove_container(container["Id"], v=True)
                yield f"container {container['Id'][:12]}"
    # A user's image that is built on ours inherits the label, so the name must match too.
    images = api.images(filters={"label": f"{engine.LABEL}=image"})
    for tag in (tag for image in images for tag in image["RepoTags"] or []):
        name = tag.removeprefix("docker.io/library/").removeprefix("localhost/")
        if name.startswith(f"{REPOSITORY}:") and (everything or name != default_tag()):
            with contextlib.suppress(docker.errors.APIError):  # in use
                api.remove_image(tag)
                yield f"image {name}"
