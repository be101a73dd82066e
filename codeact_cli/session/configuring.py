"""Where a session begins: which one it continues, and in which workspace."""

import atexit
import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codeact_cli.config.sections import Config
from codeact_cli.config.sources import load_config
from codeact_cli.core.errors import UsageError
from codeact_cli.store import store


def config_for(flags: Mapping[str, Any]) -> Config:
    """A session that is resumed by id brings its workspace, and so that one's configuration."""
    config = load_config(flags)
    sessions, workspace = config.store, config.workspace
    if sessions.no_session and (sessions.resume or sessions.continue_):
        raise UsageError("--no-session cannot continue a session. Drop it, or drop -c and -r.")
    if stored := store.to_resume(sessions, workspace.workspace):
        stored.check_format()
        has_moved = workspace.workspace_is_named and stored.may_have_moved
        if sessions.resume and not has_moved:
            config = load_config({**flags, "workspace": stored.workspace})
        return config
    return config if workspace.workspace_is_named else _away_from_home(config)


def _away_from_home(config: Config) -> Config:
    """cron starts in the home folder, and nobody means to hand over all of that."""
    if not Path(os.path.expanduser("~")).resolve().is_relative_to(config.workspace.workspace):
        return config
    empty = Path(tempfile.mkdtemp(prefix="codeact-workspace-")).resolve()
    atexit.register(_remove_if_empty, empty)
    return config.with_values(workspace=empty, workspace_is_temporary=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
