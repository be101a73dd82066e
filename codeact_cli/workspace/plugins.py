"""The folders that a plugin's hooks and MCP servers know by a variable."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.errors import UsageError

ROOT, DATA = "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA"
_MANIFESTS = (".claude-plugin", ".codex-plugin")


@dataclass(frozen=True)
class Plugin:
    root: Path

    @property
    def variables(self) -> dict[str, str]:
        return {ROOT: str(self.root), DATA: str(self._data)}

    def make_data_folder(self) -> None:
        try:
            home.private_folder(self._data)
        except OSError as error:
            raise UsageError(f"Cannot make {self._data}: {error.strerror}. Mend that.") from None

    @property
    def _data(self) -> Path:
        digest = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:12]
        return home.data_folder() / "plugins" / f"{self.root.name}-{digest}"


def plugin_of(file: Path, text: str) -> Plugin | None:
    """Return the plugin that a file of hooks or of servers belongs to. It needs no manifest."""
    real = Path(os.path.realpath(file))
    if real.parent.name == "hooks" or real.parent.name in _MANIFESTS:
        root = real.parent.parent
    else:
        root = real.parent
    if any(os.path.exists(root / name / "plugin.json") for name in _MANIFESTS):
        return Plugin(root)
    if ROOT not in text and DATA not in text:
        return None
    above = (
        x for x in real.parents[:3] for name in _MANIFESTS if (x / name / "plugin.json").exists()
    )
    return Plugin(next(above, root))
