"""The ids that an editor was given and has not used. The store has no session for those."""

import contextlib
import time

from codeact_cli.core import home
from codeact_cli.store import store

_FOLDER = "unused-threads"
_KEPT_SECONDS = 90 * 24 * 3600


def note(id: str) -> None:
    with contextlib.suppress(OSError):  # The thread is of use even so, until the editor closes.
        folder = home.private_folder(home.data_folder() / _FOLDER)
        (folder / id).touch()
        for marker in folder.iterdir():
            if marker.stat().st_mtime < time.time() - _KEPT_SECONDS:
                marker.unlink()


def has(id: str) -> bool:
    return any(marker.name == id for marker in (home.data_folder() / _FOLDER).glob("*"))


def forget_if_stored(id: str) -> None:
    """A session that is removed later must not come back as an empty thread."""
    if store.with_id(id):
        with contextlib.suppress(OSError):
            (home.data_folder() / _FOLDER / id).unlink()
