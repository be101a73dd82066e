"""Which session the settings ask to continue."""

from collections.abc import Mapping
from typing import Any

from codeact_cli.errors import UsageError
from codeact_cli.session import store
from codeact_cli.settings import Settings
from codeact_cli.settings.sources import load_settings


def to_resume(settings: Settings) -> store.Stored | None:
    if settings.resume:
        return store.find(settings.resume)
    return store.latest(settings.workspace) if settings.continue_ else None


def settings_for(flags: Mapping[str, Any]) -> Settings:
    """A session that is resumed by id brings its workspace, and so that one's configuration."""
    settings = load_settings(flags)
    if settings.no_session and (settings.resume or settings.continue_):
        raise UsageError("--no-session cannot continue a session. Drop it, or drop -c and -r.")
    if stored := to_resume(settings):
        stored.check_format()
        if settings.resume and not flags.get("workspace"):
            return load_settings({**flags, "workspace": stored.workspace})
    return settings
