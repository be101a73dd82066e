import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.main

from codeact_cli.cli.app import app
from codeact_cli.core import events
from codeact_cli.session.builtin_commands import builtin_commands
from codeact_cli.store.codec import encode
from codeact_cli.terminal.repl.commands import TerminalCommands
from scripts import options_page

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def test_the_page_of_options_is_current():
    assert options_page.PAGE.read_text() == options_page.page()


def test_every_command_is_documented():
    shared = {command.name: command for command in builtin_commands(None)}
    own = TerminalCommands(SimpleNamespace(held=SimpleNamespace(commands=shared))).by_name()
    assert [name for name in shared | own if f"`/{name}" not in REFERENCE] == []

    group = typer.main.get_command(app)
    inner = [name for each in group.commands.values() for name in getattr(each, "commands", ())]
    table = REFERENCE.partition("## Exit statuses")[0]
    assert [x for x in (*group.commands, *inner) if not re.search(rf"[` ]{x}[` ]", table)] == []


def test_every_stored_event_is_documented():
    stored = set(events.Event.__subclasses__()) - {events.Transient}
    names = [encode(object.__new__(kind))["type"] for kind in stored]
    assert [name for name in names if f"`{name}`" not in REFERENCE] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 18_000
