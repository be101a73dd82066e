"""OAuth for an MCP server. The SDK does the protocol; this brings the user to the browser."""

import os
import webbrowser
from collections.abc import Callable

from mcp.client.oauth import BrowserAuth, FileOAuthStore, OAuthError

from codeact_cli.core import home
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.threads import in_thread


def browser_auth(server: str, emit: Sink, on_waiting: Callable[[], None]) -> BrowserAuth:
    """`on_waiting` is called when the time that passes becomes the user's."""

    async def open_url(url: str) -> None:
        on_waiting()
        emit(Notice(f"The MCP server {server} wants you to sign in, at {url}", "warning"))
        if not await in_thread(webbrowser.open, url) and not os.isatty(2):
            raise OAuthError("nobody can sign in here. Run `codeact tools` in a terminal once")

    # A key that lay beside the tokens would protect nothing. Only the user can read the folder.
    store = FileOAuthStore(home.private_folder(home.data_folder() / "oauth"), encryption_key=None)
    return BrowserAuth("codeact", store=store, open_url=open_url)
