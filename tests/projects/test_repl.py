import time

import pytest

from tests.scripted import bash, py
from tests.terminal.conftest import Terminal


@pytest.fixture
def screen(project, registry):
    for name in ("plum", "pear", "fig"):
        registry.add_wheel(name)
    opened = Terminal(project.codeact, "--timeout", "10", columns=120)
    yield opened
    opened.process.close(force=True)


def test_the_user_is_asked_about_an_install_with_the_clock_stopped(project, screen):
    project.model.script += [py("kept = 7"), bash("pip install -q plum && plum"), "First done."]
    screen.shows("context")
    screen.enter("go", then="Install plum?")
    time.sleep(10)
    screen.enter("y", then="First done.")
    assert project.model.last_told().endswith("plum 1.0")

    project.model.script += [py("install('pear')"), "Second done."]
    screen.enter("go", then="Install pear?")
    screen.enter("n", then="Second done.")
    assert "installing pear was not allowed" in project.model.last_told()

    screen.enter("/install fig")
    screen.enter("/install uv pip install -q pear")
    screen.enter("/py import fig, pear; print(kept, fig.ID)", then="7 fig 1.0")
