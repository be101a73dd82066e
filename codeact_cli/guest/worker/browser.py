"""`page`: a Playwright page whose Chromium runs outside the worker, and so outlives any action."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path
from typing import Any

_OPTIONS = """--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run
    --remote-debugging-port=0 --window-size=1280,800 --disable-background-networking
    --disable-component-update --disable-sync --disable-extensions --no-pings
    --disable-features=AutofillServerCommunication,NetworkTimeServiceQuerying,OptimizationHints"""


class Page:
    """Passes everything on to the real page, connecting to it whenever that is needed."""

    def __init__(self) -> None:
        self._page: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "_impl_obj":
            raise AttributeError(name)
        if not self._page or self._page.is_closed():
            self.disconnect()
            self._page = _connect()
        return getattr(self._page, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, ("__import__('builtins').page",)

    def disconnect(self) -> None:
        """Playwright cannot go on after an interrupt, nor in a revived spare."""
        if self._page:
            driver = self._page._impl_obj._connection._transport._proc
            subprocess.call(["kill", "-9", str(driver.pid)], stderr=subprocess.DEVNULL)
        self._page = None


def _connect() -> Any:
    import asyncio

    from playwright.sync_api import sync_playwright

    address = _chromium_address()
    asyncio._set_running_loop(None)  # an earlier connection leaves its loop marked as running
    environment = dict(os.environ)
    os.environ["no_proxy"] = "127.0.0.1"  # for Playwright's driver alone
    try:
        context = sync_playwright().start().chromium.connect_over_cdp(address).contexts[0]
    finally:
        os.environ.clear()
        os.environ.update(environment)
    context.set_default_timeout(15_000)
    return context.pages[0] if context.pages else context.new_page()


def _chromium_address() -> str:
    profile = Path.home() / ".chromium"
    port_file, log = profile / "DevToolsActivePort", profile.with_suffix(".log")
    mark = f"--user-data-dir={profile}"

    def is_running() -> bool:
        return subprocess.call(["pgrep", "-f", "--", mark], stdout=subprocess.DEVNULL) == 0

    if not is_running():
        port_file.unlink(missing_ok=True)
        proxy = os.environ.get("http_proxy")
        options = [f"--proxy-server={proxy}", "--proxy-bypass-list=<-loopback>"] if proxy else []
        command = ["setsid", "--fork", "chromium", *_OPTIONS.split(), *options, mark, "about:blank"]
        with log.open("w") as output:
            subprocess.call(command, stdout=output, stderr=output)
    while not (port_file.exists() and port_file.stat().st_size):
        time.sleep(0.1)
        if not is_running():
            raise RuntimeError(f"Chromium did not start: {log.read_text()[-300:]}")
    return f"http://127.0.0.1:{port_file.read_text().split()[0]}"
