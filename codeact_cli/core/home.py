"""Where codeact keeps its own files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.core.errors import SandboxError, UsageError

PACKAGE = Path(__file__).parents[1]


def config_file() -> Path:
    return _folder("user_config_path") / "config.toml"


def data_folder() -> Path:
    return _folder("user_data_path")


def cache_folder() -> Path:
    """For what can be made again. It is shared by every CODEACT_HOME."""
    return _platform_folder("user_cache_path")


@contextlib.contextmanager
def needing_cache() -> Iterator[None]:
    """For what no sandbox can do without."""
    try:
        yield
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {cache_folder()}: {error.strerror}. "
            "Mend that, or set XDG_CACHE_HOME to another folder."
        ) from None


def write_cached(name: str, text: str) -> None:
    """Other processes see the whole file, or none."""
    (path := cache_folder() / name).parent.mkdir(parents=True, exist_ok=True)
    (unfinished := path.with_name(f"unfinished-{os.urandom(6).hex()}")).write_text(text)
    unfinished.replace(path)


def _folder(platform_default: str) -> Path:
    if home := os.environ.get("CODEACT_HOME"):
        return Path(os.path.expanduser(home)).absolute()
    return _platform_folder(platform_default)


def _platform_folder(kind: str) -> Path:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # its older versions leave a ~ in the path instead
        if (folder := Path(getattr(platformdirs, kind)("codeact"))).parts[0] != "~":
            return folder
    raise UsageError("This user has no home folder. Set HOME to a folder that you can write to.")


def private_folder(folder: Path) -> Path:
    """Create a folder in the data folder, with each of its parents closed to other users."""
    if folder != data_folder():
        private_folder(folder.parent)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def private_file(name: str) -> Path:
    """A file in the data folder that only the user can read. It is created if need be."""
    if not (path := private_folder(data_folder()) / name).exists():
        path.touch(mode=0o600)
    return path
