"""Names in one notice all that was found and is not used, each with its remedy."""

import contextlib
import hashlib
import os

from codeact_cli.core import home
from codeact_cli.core.events import Notice
from codeact_cli.core.threads import in_thread
from codeact_cli.features.unused_files.finding import unused
from codeact_cli.session.feature import Beginning, Feature


class UnusedFiles(Feature):
    async def on_conversation(self, how: Beginning) -> None:
        if how == "startup":
            await in_thread(self._tell)

    def _tell(self) -> None:
        """A user who has seen it in the REPL or an editor is told again only of a change."""
        if not (found := list(unused(self.config))):
            return
        text = f"Found and not used: {'; '.join(found)}."
        about = os.fsencode(f"{self.config.workspace.workspace}\n{text}")
        marker = home.data_folder() / "notices-seen" / hashlib.sha256(about).hexdigest()[:24]
        if os.path.exists(marker):
            return
        self.emit(Notice(text))
        if self.user.types_commands:
            with contextlib.suppress(OSError):
                home.private_folder(marker.parent)
                marker.touch()
