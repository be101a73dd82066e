"""The files from which the default sandbox is built."""

import hashlib

from codeact_cli.core.home import PACKAGE

REPOSITORY = "codeact-sandbox"
# A wheel carries them inside the package; a checkout has them beside it.
SOURCES = (PACKAGE if (PACKAGE / "sandbox-image").is_dir() else PACKAGE.parent) / "sandbox-image"


def default_tag() -> str:
    digest = hashlib.sha256()
    for name in ("Dockerfile", "requirements.txt"):
        digest.update((SOURCES / name).read_bytes())
    return f"{REPOSITORY}:{digest.hexdigest()[:12]}"
