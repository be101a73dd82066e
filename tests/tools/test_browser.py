from pathlib import Path

import pytest

from codeact_cli.config.hosts import HostRule
from codeact_cli.core.images import ImageStore
from codeact_cli.core.records import Action
from codeact_cli.sandbox.interpreter import Interpreter
from tests.sandbox.conftest import open_box


@pytest.fixture
async def box(engine, site, tmp_path):
    allowed = (HostRule("127.0.0.1", site.port),)
    async with open_box(tmp_path, browser=True, allow_host=allowed, timeout=600) as box:
        yield box


# Chromium can take minutes on a busy machine, so only the limit that is tested is short.
PATIENT = "page.set_default_timeout(0)"


@pytest.mark.timeout(600)
async def test_a_page_outlasts_steps_a_timeout_and_a_crash(box, site, tmp_path):
    site.pages["/form"] = (
        "text/html",
        b"<form action=/text><input name=q><button>Go</button></form>",
    )
    await box.prints(f"{PATIENT}; page.goto('{site.url}/form'); page.fill('input', 'kept')")
    assert (await box.py("page.wait_for_timeout(60_000)", timeout=1)).status == "timeout"
    assert await box.prints(f"{PATIENT}; page.input_value('input')") == "'kept'"
    assert (await box.py("import os; os._exit(1)")).status == "killed"

    interpreter = Interpreter(box.sandbox, box.config.sandbox, images=ImageStore(lambda: tmp_path))
    code = "page.click('button'); page.wait_for_url('**/text*'); show(page.screenshot())"
    seen = await interpreter.run(Action("python", f"{PATIENT}; {code}"))
    assert Path(seen.images[0]).read_bytes().startswith(b"\x89PNG"), seen.output
    assert "/text?q=kept" in [path for path, _ in site.seen]
