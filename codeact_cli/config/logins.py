"""The keys that `codeact login` stores, in the data folder, which is hidden from sandboxes."""

import json
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from codeact_cli.config.forms import Shared
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError


@dataclass(frozen=True)
class Login:
    key: str = field(repr=False)
    address: str = ""  # if it is not for the provider's own; the key then goes to no other


def find(provider: str) -> Login | None:
    path = _file(provider)
    try:
        match json.loads(path.read_bytes()):
            case {"key": str(key), "address": str(address)}:
                return Login(key, address)
        cause = "it is damaged"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        cause = str(error.strerror)
    except ValueError:
        cause = "it is damaged"
    raise UsageError(f"Cannot read {path}: {cause}. Run `codeact logout {provider}`, and log in.")


def providers() -> list[str]:
    """List those that have a stored key."""
    return sorted(path.stem for path in _folder().glob("*.json"))


def store(provider: str, login: Login) -> Path:
    """The file is never readable by others, and never half written."""
    try:
        descriptor, unfinished = tempfile.mkstemp(dir=home.private_folder(_folder()))
        try:
            with open(descriptor, "w") as file:
                json.dump(vars(login), file)
            os.replace(unfinished, _file(provider))
        finally:
            Path(unfinished).unlink(missing_ok=True)
    except OSError as error:
        remedy = "Make it yours, or set CODEACT_HOME to another folder."
        raise UsageError(f"Cannot write to {_folder()}: {error.strerror}. {remedy}") from None
    return _file(provider)


def remove(provider: str) -> None:
    try:
        _file(provider).unlink()
    except OSError as error:
        raise UsageError(f"Cannot remove {error.filename}: {error.strerror}.") from None


def refuse_to_share(workspace: Path, mounts: Iterable[Shared]) -> None:
    """A workspace that holds the whole data folder hides it. A mount hides nothing."""
    if not providers():
        return
    folder, remedy = _folder().resolve(), "or remove them with `codeact logout`"
    if workspace in (folder, folder.parent):
        raise UsageError(f"The workspace holds your keys, in {folder}. Work elsewhere, {remedy}.")
    for shared in mounts:
        if folder.is_relative_to(shared.source) or shared.source.is_relative_to(folder):
            cause = f"--mount {shared.source} would show the sandbox your keys, in {folder}"
            raise UsageError(f"{cause}. Mount less, {remedy}.")


def _folder() -> Path:
    return home.data_folder() / "keys"


def _file(provider: str) -> Path:
    return _folder() / f"{provider}.json"
