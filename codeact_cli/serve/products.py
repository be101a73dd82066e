"""The files and images that a session has made, for a client that cannot see the server's disk."""

from codeact_cli.core.text import one_line
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.working_copy import session_changes
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.patches import contents_of


def written_file(stored: StoredSession | None, path: str) -> bytes:
    """Return it as the session last left it. Raises LookupError, and does blocking I/O.

    The path is only looked up among the session's changes, so it can lead to no other file.
    """
    if stored:
        log = SessionLog.read_only(stored)
        changes = (change for change in session_changes(log, "session") if change.zone != "mount")
        version = {change.path: change.new for change in changes}.get(path)
        if version and version.is_file:
            try:
                return contents_of(path, version, Folder(stored.root), log.objects)
            except FileNotFoundError:
                raise LookupError(f"No copy of {one_line(path, 200)} is kept.") from None
    remedy = "Name one of the `files` of a turn's result."
    raise LookupError(f"The session has written no file {one_line(path, 200)}. {remedy}")


def shown_image(stored: StoredSession | None, name: str) -> bytes:
    """Raises LookupError, and does blocking I/O."""
    for image in stored.images.glob("*") if stored else ():
        if image.name == name:
            return image.read_bytes()
    remedy = "Name one of the `images` of a turn's result."
    raise LookupError(f"The session has no image {one_line(name, 200)}. {remedy}")
