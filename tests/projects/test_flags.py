"""--with and --setup beside the project's environment, and in a session that goes on."""

import shutil

import pytest

from codeact_cli.workspace.requirements import Requirements
from tests.projects.registry import wheel
from tests.projects.test_reading import POETRY
from tests.scripted import py

WHEEL = "plum-1.0-py3-none-any.whl"


@pytest.fixture
def building(on_each, request):
    """Removes what the test built."""
    on_each.made = None
    yield on_each
    if on_each.made and on_each.made.startswith("/"):
        shutil.rmtree(on_each.made)
    elif on_each.made:
        request.getfixturevalue("engine").api.remove_image(on_each.made)


def build(project, *flags):
    done = project.codeact("sandbox", "build", *flags)
    assert done.returncode == 0, done.stderr
    project.made = done.stdout.strip()


@pytest.mark.timeout(600)
def test_with_replaces_any_other_version_and_comes_back_with_continue(building, registry):
    registry.add_wheel("packaging", "99.0")  # the image has one from Debian
    registry.add_wheel("plum", needs=["packaging"])
    building.write({"requirements.txt": "plum"})
    build(building, "--with", "packaging==99.0")
    registry.add_wheel("packaging", "100.0")
    code = py("import packaging, plum; print(packaging.ID)")
    assert building.launch(code, flags=["--with", "packaging==99.0"]) == ["packaging 99.0"]
    assert building.launch("packaging", flags=["-c"]) == ["packaging 99.0"]


@pytest.mark.parametrize("on_each", ["bubblewrap"], indirect=True)  # whose builds are quick
def test_the_venv_of_setup_is_active_and_continue_never_runs_setup_again(building, tmp_path):
    building.write({WHEEL: wheel("plum"), "yarn.lock": str(tmp_path)})
    setup = ["--setup", f"python3 -m venv .venv && .venv/bin/pip install --no-index ./{WHEEL}"]
    build(building, *setup)
    seen = building.launch("plum; python -c 'import plum'", py("import plum"), flags=setup)
    assert seen == ["plum 1.0", ""]
    building.write({"yarn.lock": "edited by the model"})
    assert building.launch("plum", flags=["-c"]) == ["plum 1.0"]
    assert "once" not in building.notices


def test_with_keeps_the_constraints_of_a_file(building, registry):
    for version in ("1.0", "2.0"):
        registry.add_wheel("quince", version)
    registry.add_wheel("plum", needs=["quince"])
    building.write({"more.txt": "-c limits.txt\nplum", "limits.txt": "quince<2\nunused==1"})
    build(building, "--with", "more.txt")
    assert building.launch("quince", flags=["--with", "more.txt"]) == ["quince 1.0"]


def test_with_keeps_the_limits_of_a_project_and_leaves_out_what_is_private(tmp_path):
    (path := tmp_path / "pyproject.toml").write_text(f"""
        project = {{ name = "app", dependencies = ["own"], optional-dependencies.x = ["g<2"] }}
        dependency-groups = {{ dev = ["app[x]", {{ include-group = "lint" }}], lint = ["h==1"] }}
        tool.uv = {{ constraint-dependencies = ["i<3"], sources.own.index = "mine" }}
        {POETRY}""")
    (found := Requirements()).read(path, tmp_path)
    assert {"a>=1.2,<2", "d>=0.0.4,<0.0.5", "g<2", "h==1"} <= set(found.lines) - {"own"}
    assert (found.constraints, found.elsewhere) == (["i<3"], ["own"])
