"""Turns an image that is dropped on the terminal, or is on the clipboard, into an @mention."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from codeact_cli.core.errors import UsageError
from codeact_cli.core.images import image_format
from codeact_cli.core.spelling import real_path
from codeact_cli.terminal.repl.completer import mention_of

_LONGEST_DROP = 20_000  # characters
_LOCAL_URLS = ("file:///", "file://localhost/")
_SIGNATURE_BYTES = 12
_INSTEAD = "Or drop the image's file on the terminal."


class PastedImages:
    def __init__(self, workspace: Callable[[], Path]) -> None:
        self._workspace = workspace
        self._folder: Path | None = None  # for those from the clipboard

    def dropped(self, pasted: str) -> str | None:
        """Return what to type in its place, if the paste is only paths and some are of images.

        A path amid other words, as in a log, is not one that the user chose to show.
        """
        paths = _paths_in(pasted) if len(pasted) <= _LONGEST_DROP else []
        paths = [_through_workspace(path, self._workspace()) for path in paths]
        if not (images := set(filter(is_image, paths))):
            return None
        words = (mention_of(path) if path in images else shlex.quote(str(path)) for path in paths)
        return " ".join(words)

    def from_clipboard(self) -> str:
        """Save the clipboard's image, and return a mention of it. This blocks."""
        from PIL import Image, ImageGrab, UnidentifiedImageError

        try:
            image = ImageGrab.grabclipboard()
        except NotImplementedError:
            remedy = "Install wl-clipboard for Wayland, or xclip for X11."
            raise UsageError(f"Nothing here can read the clipboard. {remedy} {_INSTEAD}") from None
        except UnidentifiedImageError:  # xclip gives text even when it is asked for a PNG.
            image = None
        except (OSError, Image.DecompressionBombError) as error:
            raise UsageError(
                f"Cannot read the clipboard ({error}). Try again. {_INSTEAD}"
            ) from None
        if not isinstance(image, Image.Image):
            raise UsageError(
                "The clipboard holds no image. Paste text with the terminal's own key."
            )
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="codeact-"))
        path = self._folder / f"clipboard-{len(os.listdir(self._folder)) + 1}.png"
        image.convert("RGBA" if image.has_transparency_data else "RGB").save(path)
        return mention_of(path)

    def close(self) -> None:
        """The session has its own copy of each image that was sent."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def is_image(path: Path) -> bool:
    try:
        # Without O_NONBLOCK, a FIFO that had taken the file's place would hang the REPL.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return bool(image_format(file.read(_SIGNATURE_BYTES) or b""))
    except OSError:
        return False


def _paths_in(pasted: str) -> list[Path]:
    """Terminals give one path to a line as it is, or else quote the paths as a shell would."""
    readings = [[line.strip() for line in pasted.strip().splitlines()]]
    with contextlib.suppress(ValueError):  # A quote is not closed.
        readings.append(shlex.split(pasted))
    for words in readings:
        paths = [_path_of(word) for word in words]
        if all(os.path.isabs(path) and os.path.isfile(path) for path in paths):
            return [Path(os.path.normpath(path)) for path in paths]
    return []


def _path_of(word: str) -> str:
    for start in _LOCAL_URLS:
        if word.startswith(start):
            return "/" + unquote(word.removeprefix(start), errors="surrogateescape")
    return os.path.expanduser(word) if word.startswith("~/") else word


def _through_workspace(path: Path, workspace: Path) -> Path:
    """Respell a path that a symlink leads into the workspace, so that what is hidden stays so."""
    for start in [*reversed(path.parents), path]:
        if (real := real_path(start)).is_relative_to(workspace):
            return real / path.relative_to(start)
    return path
