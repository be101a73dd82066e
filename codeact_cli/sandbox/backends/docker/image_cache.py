"""Finds, pulls, builds and prunes the images that Docker's sandboxes start from."""

import contextlib
import os
import re
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
import docker.errors

from codeact_cli.core.errors import NoEngineError, SandboxError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.text import one_line
from codeact_cli.sandbox.backends.docker.build_progress import BuildProgress
from codeact_cli.sandbox.backends.docker.engine import LABEL, connect, explained
from codeact_cli.sandbox.backends.dockerfile import write_for_engine
from codeact_cli.sandbox.image_sources import REPOSITORY, SOURCES, default_tag
from codeact_cli.sandbox.recipe import BUILD_VARIABLES, LOST_LAYER, Layer
from codeact_cli.sandbox.stock_servers import USER_VARIABLE

_HOMEMADE_BASE = "codeact-base:trixie"  # what `make image` makes where no registry answers
_DEFAULT_IN_WORDS = (
    "It is Debian with Python, git and gcc, and takes a minute or two and about 600 MB."
)


class Images:
    def __init__(self, client: docker.DockerClient, emit: Sink, user: int = 0) -> None:
        """`user` is the uid of the sandboxes for which layers are built."""
        self._api = client.api
        self._user = str(user)
        self._emit = emit

    def exists(self, tag: str) -> bool:
        with explained(f"look up the image {tag}", "Check its name."):
            try:
                self._api.inspect_image(tag)
            except docker.errors.NotFound:
                return False
        return True

    def ensure(self, chosen: str | None, layers: Sequence[Layer] = ()) -> str:
        """Return the tag of the chosen image or the default one, with `layers`, once it is here."""
        tag = chosen or default_tag()
        if not self.exists(tag):
            if chosen:
                self._pull(tag)
            else:
                self._build_default(tag)
        for layer in layers:
            with explained(f"look up the image {tag}"):
                key = layer.key(self._api.inspect_image(tag)["Id"] + self._user)
            below, tag = tag, f"{REPOSITORY}:{key}"
            if not (self.exists(tag) or self._try_layer(tag, below, layer)):
                tag = below
        return tag

    def _try_layer(self, tag: str, below: str, layer: Layer) -> bool:
        if not layer.script:
            self._emit(Notice(LOST_LAYER, "warning"))
            return False
        try:
            self._build_layer(tag, below, layer)
        except SandboxError as failure:
            if not layer.is_optional:
                raise
            self._emit(Notice(str(failure), "warning"))
            return False
        return True

    def _pull(self, tag: str) -> None:
        self._emit(Notice(f"Pulling {tag}."))
        remedy = "Check the name given to --image, or build that image first."
        with explained(f"pull {tag}", remedy):
            self._follow(self._api.pull(tag, stream=True, decode=True), f"pull {tag}", remedy)

    def _build_default(self, tag: str) -> None:
        self._emit(Notice(f"Building the sandbox image {tag}, once. {_DEFAULT_IN_WORDS}"))
        remedy = "Check the network. Where no registry answers, run `make image` in a checkout."
        base = {"BASE": _HOMEMADE_BASE} if self.exists(_HOMEMADE_BASE) else {}
        self.build(tag, SOURCES, base, "build the image", remedy)

    def _build_layer(self, tag: str, below: str, layer: Layer) -> None:
        self._emit(Notice(f"Building {tag} to {layer.purpose}, once."))
        passed = {name: os.environ[name] for name in BUILD_VARIABLES if name in os.environ}
        preamble = [f"ARG {name}" for name in passed if name.startswith("PIP")]  # proxies need none
        if USER_VARIABLE in layer.script:
            passed[USER_VARIABLE] = self._user
            preamble.append(f"ARG {USER_VARIABLE}")
        if self._api.inspect_image(below)["Config"].get("User"):
            preamble.append("USER 0")
        with tempfile.TemporaryDirectory(prefix="codeact-build-") as folder:
            write_for_engine(Path(folder), below, preamble, layer)
            self.build(tag, Path(folder), passed, layer.purpose, "Check it, and the network.")

    def remove(self, tag: str) -> None:
        """If another image is built on it, only its name goes."""
        with contextlib.suppress(docker.errors.APIError):
            self._api.remove_image(tag)

    def build(
        self,
        tag: str,
        context: Path,
        arguments: dict[str, str],
        doing: str,
        remedy: str,
        dockerfile: Path | None = None,
        target: str = "",
    ) -> None:
        with explained(doing, remedy):
            progress = self._api.build(
                path=str(context),
                dockerfile=str(dockerfile) if dockerfile else None,
                target=target or None,
                tag=tag,
                buildargs=arguments,
                # A label from here is a last step, which takes seconds. The default has its own.
                labels=None if context == SOURCES else {LABEL: "image"},
                network_mode="host",  # so that mirrors and proxies work as they do on the host
                forcerm=True,
                decode=True,
            )
            self._follow(progress, doing, remedy)

    def _follow(self, progress: Iterable[dict[str, Any]], doing: str, remedy: str) -> None:
        recent: deque[str] = deque(maxlen=2)
        counter = BuildProgress()
        for report in progress:
            if "error" in report:
                failure = re.sub(r"The command '.*' returned", "It returned", report["error"])
                cause = " / ".join([*recent, one_line(failure, 200)])
                raise SandboxError(f"Docker could not {doing}: {cause}. {remedy}")
            printed = report.get("stream") or report.get("status") or ""
            for line in filter(None, (one_line(each, 200) for each in printed.splitlines())):
                if not line.startswith(("Removing inter", "Step ", "--->")):
                    recent.append(line)
                if shown := counter.after(line):
                    self._emit(Working(shown))


def prune_engine(everything: bool) -> Iterator[str]:
    """Remove codeact's stopped containers and its images, and yield the name of each."""
    with contextlib.suppress(NoEngineError), explained("list what it holds"):
        yield from _prune(connect().api, everything)


def _prune(api: docker.APIClient, everything: bool) -> Iterator[str]:
    for container in api.containers(all=True, filters={"label": f"{LABEL}=sandbox"}):
        if container["State"] != "running":
            with contextlib.suppress(docker.errors.APIError):
                api.remove_container(container["Id"], v=True)
                yield f"container {container['Id'][:12]}"
    # A user's image that is built on ours inherits the label, so the name must match too.
    images = api.images(filters={"label": f"{LABEL}=image"})
    for tag in (tag for image in images for tag in image["RepoTags"] or []):
        name = tag.removeprefix("docker.io/library/").removeprefix("localhost/")
        if name.startswith(f"{REPOSITORY}:") and (everything or name != default_tag()):
            with contextlib.suppress(docker.errors.APIError):  # a container uses it
                api.remove_image(tag)
                yield f"image {name}"
