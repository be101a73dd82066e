"""What is built at the service."""

import pytest

from tests.cloud.conftest import only
from tests.harness import assert_clear_failure, of_type
from tests.projects.registry import wheel
from tests.scripted import bash, py

PROJECT = """
[project]
name = "own"
dependencies = ["alpha", "not-to-be-had", "far @ https://example.invalid/far.whl"]
[dependency-groups]
test = ["beta"]
"""


@pytest.fixture
def project(codeact, service):
    for name, version in [("alpha", "1.0"), ("alpha", "2.0"), ("beta", "1.0")]:
        (service.index / f"{name}-{version}-py3-none-any.whl").write_bytes(wheel(name, version))
    (codeact.workspace / "src").mkdir()
    (codeact.workspace / "src/own.py").write_text("ID = 'own'")
    codeact.environment["CODEACT_PREPARE"] = "auto"
    return codeact.workspace


@only("e2b")
def test_the_projects_packages_are_built_in_once_as_locked(codeact, service, project):
    (project / "pyproject.toml").write_text("[project]\nname = 'own'\ndependencies = ['alpha']")
    (project / "uv.lock").write_text("[[package]]\nname = 'alpha'\nversion = '1.0'")
    for _ in range(2):
        done = codeact.run(py("import alpha, own; final_answer(f'{alpha.ID}, {own.ID}')"))
        assert (done.stdout, len(service.builds)) == ("alpha 1.0, own\n", 1), done.stderr
    assert service.builds[0].startswith("FROM debian:")


@only("blaxel")
def test_what_cannot_be_had_is_left_out_and_named(codeact, project):
    (project / "pyproject.toml").write_text(PROJECT)
    done = codeact.run(py("import alpha, beta; final_answer(beta.ID)"))
    assert done.stdout == "beta 1.0\n"
    assert "far is not a package in an index" in done.stderr
    assert "lacks not-to-be-had" in done.stderr


@only("blaxel")
def test_names_from_a_private_index_are_not_asked_of_the_public_one(codeact, service, project):
    (project / "requirements.txt").write_text("beta")
    codeact.environment["PIP_INDEX_URL"] = f"{service.url}/private"
    seen = codeact.events(py("import beta"), "Done.")
    assert of_type(seen, "observation")[0]["status"] != "ok"
    assert any("public index" in notice["text"] for notice in of_type(seen, "notice"))


def test_setup_sees_no_secret_and_lasts_into_a_resumed_session(codeact, service):
    (codeact.workspace / ".env").write_text("hunter2")
    (codeact.workspace / "shown").write_text("shown")
    setup = "mkdir node_modules; cat .env shown > node_modules/seen; true"
    assert codeact.run(bash("true"), "Done.", flags=["--setup", setup]).returncode == 0
    seen = codeact.events(bash("cat node_modules/seen"), "Done.", flags=["-c"])
    assert (of_type(seen, "observation")[0]["output"], len(service.builds)) == ("shown", 1)


def test_a_build_that_fails_is_not_taken_for_an_image(codeact, service):
    flags = ["--setup", "test -e /index/mended"]
    assert_clear_failure(codeact("sandbox", "build", *flags), 4, "could not build", "--setup")
    (service.index / "mended").touch()
    assert (codeact("sandbox", "build", *flags).returncode, len(service.builds)) == (0, 2)
