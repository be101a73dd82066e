"""A project is prepared in the session's own sandbox, through the gateway."""

from tests.cloud.conftest import only
from tests.projects.conftest import Project, registry  # noqa: F401
from tests.projects.registry import pyproject
from tests.scripted import py


@only("e2b")
def test_a_project_is_prepared_and_told_what_it_lacks(codeact, service, registry):  # noqa: F811
    project = Project(codeact, registry, "e2b")
    registry.login = "ann:made-up-secret"
    codeact.environment["PIP_INDEX_URL"] = f"http://{registry.login}@{registry.address}/simple"
    for name in ("plum", "pear"):
        registry.add_wheel(name)
    project.write({"pyproject.toml": pyproject("app", needs=["plum"]), "lib/app.py": "ID = 'own'"})
    project.write({"go.mod": ""})
    before = project.files()
    seen = project.launch(
        py("import app, plum; print(app.ID, plum.ID)"),
        "pip install -q pear && pear",
        "sudo apt-get install fig",
        flags=["--installs", "allow"],
    )
    assert seen[:2] == ["own plum 1.0", "pear 1.0"] and "--setup" in seen[2]
    assert "the image lacks go" in project.notices and project.files() == before
