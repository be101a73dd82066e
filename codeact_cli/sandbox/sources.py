"""The files from which the default sandbox is built."""

import hashlib
from pathlib import Path

import codeact_cli

REPOSITORY = "codeact-sandbox"
_PACKAGE = Path(codeact_cli.__file__).parent
# A wheel carries them inside the package; a checkout has them beside it.
SOURCES = next(filter(Path.is_dir, [_PACKAGE / "sandbox-image", _PACKAGE.parent / "sandbox-image"]))


def default_tag() -> str:
    digest = hashlib.sha256()
    for name in ("Dockerfile", "requirements.txt"):
        digest.update((SOURCES / name).read_bytes())
    return f"{REPOSITORY}:{digest.hexdigest()[:12]}"
