import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from codeact_cli.core import events
from codeact_cli.session.builtin_commands import builtin_commands
from codeact_cli.store.codec import encode
from codeact_cli.terminal.repl.commands import TerminalCommands
from scripts import options_page

ROOT = Path(__file__).parent.parent


def test_the_page_of_options_is_current():
    assert options_page.PAGE.read_text() == options_page.page()


def test_every_command_is_documented():
    shared = {command.name: command for command in builtin_commands(None)}
    own = TerminalCommands(SimpleNamespace(held=SimpleNamespace(commands=shared))).by_name()
    for page, names in [("usage.md", shared | own), ("editors.md", shared)]:
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in names if f"`/{name}" not in text] == []


def test_every_stored_event_is_documented():
    stored = set(events.Event.__subclasses__()) - {events.Transient}
    names = [encode(object.__new__(kind))["type"] for kind in stored]
    assert [
        name for name in names if f"`{name}`" not in (ROOT / "docs/sessions.md").read_text()
    ] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
