"""Makes the sandbox's image from the project's dev container, once the user agrees.

A build has the network, and may run any file of the workspace. So a remembered yes lets an image
be used again, but never lets one be built.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from codeact_cli.core import home
from codeact_cli.core.errors import NoEngineError, SandboxError, UsageError
from codeact_cli.core.events import Equipped, Notice
from codeact_cli.core.questions import ALWAYS, NO, YES, Question
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.image_sources import REPOSITORY
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.feature import Feature

if TYPE_CHECKING:  # These are slow to import, and most workspaces have no dev container.
    from codeact_cli.features.dev_container.definition import Definition
    from codeact_cli.sandbox.backends.docker.image_cache import Images

_PLACES = (
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
    ".devcontainer/*/devcontainer.json",
)
_TAG_PREFIX = f"{REPOSITORY}:dev-"
_building = threading.Lock()  # The sessions of a batch would otherwise each build the same image.


class DevContainer(Feature):
    async def choose_image(self, spec: SandboxSpec) -> SandboxSpec:
        given = self.config.sandbox
        had_one = (spec.options.image or "").startswith(_TAG_PREFIX)
        goes_on_without = (self.context.is_resumed or spec.built) and not had_one
        if given.image or given.setup or goes_on_without:
            return spec
        without = _with_image(spec, None, None) if had_one else spec
        if self.config.environment.dev_container == "never":
            return without
        path = await in_thread(_find, spec.workspace.workspace)
        if not (path or had_one):
            return spec
        try:
            images = await in_thread(self._connect)
            if had_one and await in_thread(images.exists, spec.options.image or ""):
                return spec
            if had_one:
                self.emit(Notice("This session's dev container is no longer cached.", "warning"))
            return await self._use(path, images, without) if path else without
        except (UsageError, SandboxError, OSError) as error:
            name = f"The dev container of {path}" if path else "The dev container"
            self.emit(Notice(f"{name} is not used: {error}", "warning"))
            return without

    def _connect(self) -> Images:
        given = self.config.sandbox
        if given.sandbox not in ("auto", "docker"):
            raise UsageError(f"--sandbox {given.sandbox} cannot build one. Only Docker can.")
        if given.browser:
            raise UsageError("--browser needs the default image.")
        from codeact_cli.sandbox.backends.docker import engine, image_cache

        try:
            return image_cache.Images(engine.connect(), self.emit)
        except NoEngineError:
            raise UsageError("only Docker can build one, and no engine answers.") from None

    async def _use(self, path: str, images: Images, spec: SandboxSpec) -> SandboxSpec:
        from codeact_cli.features.dev_container.definition import read_definition

        definition = await in_thread(read_definition, spec.workspace, path)
        tag = _TAG_PREFIX + _digest(str(spec.workspace.project), definition.digests)
        is_built = await in_thread(images.exists, tag)
        if not await self._is_allowed(definition, is_built):
            remedy = "--dev-container allow uses it, and --dev-container never ignores it."
            self.emit(Notice(f"The dev container of {path} is not used without a yes. {remedy}"))
            return spec
        if definition.left_out:
            names = listed(definition.left_out, 30)
            why = "they reach this machine or are not supported"
            self.emit(Notice(f"These settings of {path} are left out, as {why}: {names}."))
        if not is_built:
            await in_thread(self._build, images, tag, path, definition)
        return _with_image(spec, tag, definition.setup or None)

    async def _is_allowed(self, definition: Definition, is_built: bool) -> bool:
        if self.config.environment.dev_container == "allow":
            return True
        workspace = self.config.workspace.project
        record = home.data_folder() / "dev-containers" / f"{_digest(str(workspace))}.json"
        agreed: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            agreed = json.loads(record.read_bytes())
        if is_built and agreed == definition.digests:
            return True
        decision = await self.user.ask(_question(definition, agreed))
        if decision.choice == ALWAYS.name:
            home.private_folder(record.parent)
            record.write_text(json.dumps(definition.digests))
        return decision.choice != NO.name

    def _build(self, images: Images, tag: str, path: str, definition: Definition) -> None:
        from codeact_cli.features.dev_container.building import build
        from codeact_cli.features.dev_container.definition import read_definition

        with _building:
            if read_definition(self.config.workspace, path) != definition:
                raise UsageError("its files changed before it was built. Start again.")
            if not images.exists(tag):
                self.emit(Notice(f"Building {tag} from {path}, once."))
                build(images, tag, definition, self.config.workspace)


def _find(root: Path) -> str | None:
    paths = (path for pattern in _PLACES for path in sorted(root.glob(pattern)))
    return next((str(path.relative_to(root)) for path in paths), None)


def _with_image(spec: SandboxSpec, image: str | None, setup: str | None) -> SandboxSpec:
    """The image already holds what `setup` installs, so that is marked as built."""
    built = replace(spec.built or Equipped(), image=image, setup=setup)
    return replace(spec, options=replace(spec.options, image=image, setup=setup), built=built)


def _question(definition: Definition, agreed: dict[str, str]) -> Question:
    parts = [f"{path}:\n{text.rstrip()}" for path, text in definition.shown.items()]
    if others := sorted(definition.digests.keys() - definition.shown.keys()):
        parts.append(f"A yes also covers these files as they are now: {listed(others, 30)}.")
    changed = sorted({path for path, _ in agreed.items() ^ definition.digests.items()})
    if agreed and changed:
        parts.append(f"Changed since you agreed: {listed(changed, len(changed))}.")
    parts.append(
        "Its build runs in a container, with this machine's network and a copy of the workspace "
        "that has no hidden files. Its mounts, privileges and commands for the host are left out."
    )
    text, details = "Use this dev container?", "\n\n".join(parts)
    return Question("dev_container", text, (YES, ALWAYS, NO), details=details, topic="fetch")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
