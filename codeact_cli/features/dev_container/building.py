"""Builds a dev container into one image, which then serves as if --image had named it."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.features.dev_container.definition import Definition
from codeact_cli.sandbox.backends.docker.image_cache import Images
from codeact_cli.sandbox.backends.dockerfile import write_for_engine
from codeact_cli.sandbox.recipe import BUILD_VARIABLES, Layer, setup_layer
from codeact_cli.workspace.copying import copy_tree
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.survey import is_apart, survey

_REMEDY = "Check its files, and the network."
_GET_PYTHON_AND_BASH = """
is_fit() {
  python=$(command -v python3 || command -v python) && command -v bash >/dev/null &&
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))'
}
is_fit && exit
if command -v apt-get; then
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 python3-venv
elif command -v apk; then apk add --no-cache bash python3
elif dnf=$(command -v dnf || command -v microdnf); then "$dnf" install -y bash python3
fi
is_fit || { echo "The image lacks bash or Python 3.9, and they could not be installed"; exit 1; }
"""
# The build has no .git, but commands such as `pre-commit install` fail outside a repository.
_EMPTY_REPOSITORY = "git init -q 2>/dev/null; "


def build(images: Images, tag: str, definition: Definition, workspace: WorkspaceConfig) -> None:
    """This does blocking I/O."""
    found = survey(workspace)
    withheld = found.hidden | set(filter(is_apart, found.stats))  # .git may hold a remote's token.
    # The code is the workspace's, so it gets no address that has a login in it.
    passed = {name: os.environ[name] for name in BUILD_VARIABLES if name in os.environ}
    passed = {name: value for name, value in passed.items() if "@" not in value}
    layer = Layer("", "true")
    if definition.setup:
        layer = setup_layer(Folder(found.root, withheld), _EMPTY_REPOSITORY + definition.setup)
    preamble = [
        "USER 0",
        *(f"ARG {name}" for name in passed if name.startswith("PIP")),
        *(_env_instruction(table) for table in definition.variables if table),
        f"RUN {json.dumps(['sh', '-c', _GET_PYTHON_AND_BASH])}",
    ]
    with contextlib.ExitStack() as cleanup:
        if not (below := definition.image):
            below = f"{tag}-{os.urandom(4).hex()}"
            _build_dockerfile(images, below, definition, Folder(found.root, withheld), passed)
            cleanup.callback(images.remove, below)
        context = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="codeact-build-")))
        write_for_engine(context, below, preamble, layer)
        images.build(tag, context, passed, "set it up", _REMEDY)


def _build_dockerfile(
    images: Images, tag: str, definition: Definition, folder: Folder, passed: dict[str, str]
) -> None:
    with tempfile.TemporaryDirectory(prefix="codeact-build-") as temporary:
        context, dockerfile = Path(temporary, "context"), Path(temporary, "Dockerfile")
        context.mkdir()
        dockerfile.write_bytes(definition.shown[definition.dockerfile].encode())
        if not is_within(definition.context, folder.hidden):
            copy_tree(folder, context, definition.context)
        if (ignored := context / ".dockerignore").is_symlink():  # Docker's client would follow it.
            ignored.unlink()
        arguments, doing = passed | definition.arguments, f"build {definition.dockerfile}"
        images.build(tag, context, arguments, doing, _REMEDY, dockerfile, definition.target)


def _env_instruction(table: dict[str, str]) -> str:
    """The variables are part of the image, so that a resumed session has them as they were."""
    pairs = []
    for name, value in table.items():
        escaped = re.sub(r'["\\$]', r"\\\g<0>", value)
        filled = re.sub(r"\\\$\{containerEnv:(\w+):?([^}]*)\}", r"${\1:-\2}", escaped)
        pairs.append(f'{name}="{filled}"')
    return f"ENV {' '.join(pairs)}"
