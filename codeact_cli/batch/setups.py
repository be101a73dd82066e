"""The model and the options that a result came from. It is reused only for the same ones."""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from codeact_cli.batch.tasks import digest_of
from codeact_cli.config.sections import Config, options

# These cannot change an answer. Any other option counts, and so does each new one.
_INCIDENTAL = {
    *("api_key_file", "stream_timeout", "max_cost", "namespace", "publish", "accept_open_network"),
    *("copy", "no_session", "debug", "no_stdin", "json", "quiet", "no_notify"),
}
_RESOLVED = {"model", "api_base", "workspace"}  # which are recorded as they turn out, not as given
_TABLES = {"mcp_servers", "hook_tables"}  # of config.toml, which have no flags
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


@dataclass(frozen=True)
class RunSetup:
    """None stands for what is not known."""

    model: str | None
    options: dict[str, Any] | None  # those that differ from their defaults

    def continues(self, earlier: "RunSetup") -> bool:
        """Whether results of that one count for this. The oldest results record no options."""
        is_unknown = self.options is None or earlier.options is None
        return earlier.model == self.model and (is_unknown or earlier.options == self.options)


def setup_of(config: Config, shared: set[Path], own: Collection[Path]) -> RunSetup:
    """Its model must have been chosen. Blocks, since it reads the files that options name.

    The `shared` folders and that of -C count by their contents, but for the batch's `own` paths.
    """
    from codeact_cli.model.choice import locate  # which `codeact report` has no need to load

    endpoint, model_config = locate(config.model, lambda _: None)
    sections = {**vars(config), "model": model_config}
    defaults, declared = vars(Config()), options()
    counted = (declared.keys() | _TABLES) - _INCIDENTAL - _RESOLVED
    given = {
        name: value
        for section in sections
        for name, value in vars(sections[section]).items()
        if name in counted and value != getattr(defaults[section], name)
    }
    if "with_" in given:
        given["with_"] = [Path(each) if os.path.isfile(each) else each for each in given["with_"]]
    if config.workspace.workspace_is_named:
        shared = shared | {config.workspace.workspace}
    if shared:
        is_own = functools.partial(_is_of_a_batch, own)
        given["workspace"] = [digest_of(folder, is_own) for folder in sorted(shared)]
    recorded = {name.rstrip("_"): _recorded(name, value) for name, value in given.items()}
    if not endpoint.is_official:
        recorded["api_base"] = _digest(_server(endpoint.address))
    return RunSetup(
        endpoint.name, {name.replace("_", "-"): recorded[name] for name in sorted(recorded)}
    )


def _is_of_a_batch(own: Collection[Path], file: Path) -> bool:
    """The results of other batches often lie beside these, to be compared."""
    if any(map(file.is_relative_to, own)):
        return True
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return file.suffix == ".jsonl" and b'"run_options"' in opened.readline()
    return False


def _recorded(name: str, value: Any) -> Any:
    """Results are handed on, so free text, which may hold a secret, is recorded by its digest."""
    is_choice = isinstance(value, str) and value in options()[name].form.metavar.split("|")
    return value if is_choice or isinstance(value, int | float) else _digest(value)


def _server(address: str) -> str:
    """A server on this machine often gets a new port at each start, so that is left out."""
    parts = urlsplit(address.rstrip("/"))
    return parts.path if parts.hostname in _LOOPBACK else parts.geturl()


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=_described)
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:12]


def _described(value: Any) -> Any:
    """A file counts by its contents."""
    if isinstance(value, Path) and os.path.isfile(value) and os.access(value, os.R_OK):
        with value.open("rb") as file:
            return [value.name, hashlib.file_digest(file, "sha256").hexdigest()]
    return str(value)
