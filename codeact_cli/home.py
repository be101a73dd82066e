"""Where codeact keeps its own files."""

import os
from pathlib import Path


def config_file() -> Path:
    return _folder("user_config_path") / "config.toml"


def data_folder() -> Path:
    return _folder("user_data_path")


def _folder(platform_default: str) -> Path:
    if home := os.environ.get("CODEACT_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return Path(getattr(platformdirs, platform_default)("codeact"))
