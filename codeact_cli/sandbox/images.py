"""Finds, pulls and builds the images that sandboxes start from."""

import hashlib
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import docker
import docker.errors

import codeact_cli
from codeact_cli.errors import SandboxError
from codeact_cli.events import Notice, Sink, Working
from codeact_cli.sandbox.engine import LABEL, explained
from codeact_cli.text import one_line

_HOMEMADE_BASE = "codeact-base:trixie"  # what `make image` makes where no registry answers
_PACKAGE = Path(codeact_cli.__file__).parent
# A wheel carries the sources inside the package; a checkout has them beside it.
_SOURCES = next(
    filter(Path.is_dir, [_PACKAGE / "sandbox-image", _PACKAGE.parent / "sandbox-image"])
)


def default_tag() -> str:
    digest = hashlib.sha256()
    for name in ("Dockerfile", "requirements.txt"):
        digest.update((_SOURCES / name).read_bytes())
    return f"codeact-sandbox:{digest.hexdigest()[:12]}"


class Images:
    def __init__(self, client: docker.DockerClient, emit: Sink) -> None:
        self._api = client.api
        self._emit = emit

    def exists(self, tag: str) -> bool:
        with explained(f"look up the image {tag}", "Check its name."):
            try:
                self._api.inspect_image(tag)
            except docker.errors.NotFound:
                return False
        return True

    def ensure(self, chosen: str | None) -> str:
        """Return the tag of the chosen image, or of the default one, once it is here."""
        tag = chosen or default_tag()
        if self.exists(tag):
            return tag
        if chosen:
            self._pull(tag)
        else:
            self._build_default(tag)
        return tag

    def _pull(self, tag: str) -> None:
        self._emit(Notice(f"Pulling {tag}."))
        remedy = "Check the name given to --image, or build that image first."
        with explained(f"pull {tag}", remedy):
            self._follow(self._api.pull(tag, stream=True, decode=True), f"pull {tag}", remedy)

    def _build_default(self, tag: str) -> None:
        self._emit(Notice(f"Building the sandbox image {tag}. It takes a few minutes, once."))
        remedy = "Check the network. Where no registry answers, run `make image` in a checkout."
        with explained("build the image", remedy):
            progress = self._api.build(
                path=str(_SOURCES),
                tag=tag,
                buildargs={"BASE": _HOMEMADE_BASE} if self.exists(_HOMEMADE_BASE) else {},
                labels={LABEL: "image"},
                network_mode="host",  # so that mirrors and proxies work as they do on the host
                forcerm=True,
                decode=True,
            )
            self._follow(progress, "build the image", remedy)

    def _follow(self, progress: Iterable[dict[str, Any]], doing: str, remedy: str) -> None:
        recent: deque[str] = deque(maxlen=2)
        for report in progress:
            if "error" in report:
                cause = " / ".join([*recent, one_line(report["error"], 200)])
                raise SandboxError(f"Docker could not {doing}: {cause}. {remedy}")
            if line := one_line(report.get("stream") or report.get("status") or "", 200):
                recent.append(line)
                self._emit(Working(line))
