import re
import shutil

from codeact_cli.features.projects.extra_packages import DATA_PACKAGES
from tests import prefetch
from tests.projects.registry import pyproject, wheel
from tests.scripted import bash, py

GROUPS = 'dependency-groups.test = ["pear<2"]'
TESTS = "import app, pear\ndef test_it(): assert (app.N, pear.ID) == (2, 'pear 1.0')"


def test_a_project_is_prepared_once_and_its_edits_are_live(on_each, registry):
    registry.add_wheel("plum", needs=["quince"])
    registry.add_wheel("quince")
    registry.add_wheel("pear")
    registry.add_wheel("pear", "2.0")
    on_each.write({
        "pyproject.toml": pyproject("app", needs=["plum"], more=GROUPS),
        "build_hook.py": "open('lib/app/made.py', 'w').write('BY = \"the build\"')",
        "lib/app/__init__.py": "N = 1",
        "test_app.py": TESTS,
        ".venv/mine": "the user's",
    })  # fmt: skip
    before = on_each.files()
    seen = on_each.launch(
        "echo N = 2 > lib/app/__init__.py; pytest -q -p no:cacheprovider; plum",
        py("import app.made, quince, requests; print(app.made.BY, quince.ID)"),
    )
    assert "1 passed" in seen[0]
    assert seen[0].endswith("plum 1.0")
    assert seen[1] == "the build quince 1.0"
    assert on_each.files() == before
    assert list(
        on_each.cache.glob("projects/workspaces/*/lasting/python/venv/lib/*/*/*/pear.*.pyc")
    )
    assert "Prepared: Python, from pyproject.toml" in on_each.model.everything_told(0)

    registry.seen.clear()
    assert on_each.launch("pear") == ["pear 1.0"]
    assert "Preparing" not in on_each.notices
    on_each.codeact.workspace = shutil.copytree(on_each.root, on_each.root.with_name("second"))
    registry.stop()  # so that only the gateway's cache can serve
    assert on_each.launch("pear") == ["pear 1.0"]


def test_only_an_action_that_may_need_packages_waits(project, registry):
    registry.add_wheel("plum")
    registry.is_answering.clear()
    project.write({"requirements.txt": "plum"})

    def once_the_index_answers(_):
        registry.is_answering.set()
        return py("import plum; print(kept, plum.ID)")

    seen = project.launch("cat requirements.txt", py("kept = 7"), once_the_index_answers)
    assert seen == ["plum", "", "7 plum 1.0"]


def test_what_cannot_be_had_is_left_out_and_both_are_told(project, registry):
    registry.add_wheel("plum")
    registry.add_source("sloe", hook="raise SystemExit('error: no compiler for that')")
    project.write({
        "pyproject.toml": pyproject("app"),
        "build_hook.py": "raise SystemExit('error: broken on purpose')",
        "requirements.txt": "medlar\nplum\nsloe\n../outside",
        "src/app.py": "print('app')",
    })  # fmt: skip
    assert project.launch("plum; python -m app") == ["plum 1.0\napp"]
    for told in (project.notices, project.model.everything_told()):
        assert "medlar is missing" in told
        assert "no compiler for that" in told
        assert "broken on purpose" in told
        assert "../outside is missing" in told


def test_the_session_goes_on_without_an_index_or_with_a_broken_file(project, registry):
    prefetch.tools_of("npm")
    registry.login = "nobody:knows"
    project.write({"requirements.txt": "plum", "package.json": "{"})
    assert project.launch(py("import pandas; print(1)")) == ["1"]
    assert "plum" in project.notices
    assert "JSON" in project.notices
    registry.login = None
    registry.add_wheel("plum")
    project.codeact.environment["PIP_INDEX_URL"] += "/"
    assert project.launch("plum") == ["plum 1.0"]


def test_the_newest_version_is_built_though_only_an_old_one_has_a_wheel(project, registry):
    registry.add_wheel("sloe", "1.0")
    registry.add_source("sloe", "2.0", needs=["plum"])
    registry.add_wheel("plum")
    project.write({"requirements.txt": "sloe\n./kept/fig-1.0-py3-none-any.whl"})
    project.write({"kept/fig-1.0-py3-none-any.whl": wheel("fig")})
    seen = project.launch(py("import sloe, plum, fig; print(sloe.ID, plum.ID, fig.ID)"))
    assert seen == ["sloe 2.0 plum 1.0 fig 1.0"]


def test_an_extension_in_c_gets_its_version_from_git(project):
    hook = """import subprocess, sysconfig
tag = subprocess.check_output(["git", "describe", "--tags"], text=True).strip()
include = "-I" + sysconfig.get_path("include")
options = ["-shared", "-fPIC", include, f'-DTAG="{tag}"']
subprocess.check_call(["gcc", *options, "fast.c", "-olib/fast.so"])
"""
    source = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", TAG};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
    project.write({"pyproject.toml": pyproject("app"), "build_hook.py": hook, "fast.c": source})
    project.write({"lib/app.py": "", "lib/fast/__init__.pyi": ""})
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v4.2"]):
        project.git(*step)
    assert project.launch(py("import fast; print(fast.__doc__)")) == ["v4.2"]
    project.write({"fast.c": source.replace("TAG", '"edited"')})
    show = "python -c 'import fast; print(fast.__doc__)'"
    assert project.launch(show, "sed -i s/edited/again/ fast.c", show) == ["edited", "", "again"]


def test_installs_in_mid_session_keep_variables_and_last(on_each, registry):
    for name in ("plum", "pear", "fig", "sloe"):
        registry.add_wheel(name)
    seen = on_each.launch(
        py("kept = 7; install('plum'); import plum; print(plum.ID)"),
        "pip install -q --user pear requests && uv pip install -q fig"
        " && python -m pip install -q sloe",
        py("import pear, fig, sloe; print(kept, pear.ID, fig.ID, sloe.ID)"),
        flags=["--installs", "allow"],
    )
    assert seen == ["Installed plum.\nplum 1.0", "", "7 pear 1.0 fig 1.0 sloe 1.0"]
    assert on_each.launch("plum; fig") == ["plum 1.0\nfig 1.0"]
    on_each.codeact.workspace = on_each.user
    assert "not found" in on_each.launch("plum")[0]


def test_with_nobody_to_ask_nothing_is_installed_and_the_flag_is_named(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": ""})
    seen = project.launch("pip install plum", "echo plum > requirements.txt", "plum")
    assert "--installs allow" in seen[0]
    assert "not found" in seen[2]
    assert "Python: installing" in project.notices
    assert registry.seen == []


def test_what_was_not_allowed_is_not_fetched_by_a_later_launch(project, registry):
    for name in ("plum", "pear", "fig", "sloe"):
        registry.add_wheel(name)
    project.write({"requirements.txt": "plum\n"})
    project.launch("plum; echo pear >> requirements.txt", "pear", "echo fig >> requirements.txt")
    project.write({"requirements-dev.txt": "sloe"})  # the user's own
    for flags in (["-c"], ["--read-only"]):
        assert project.launch("plum; sloe", flags=flags) == ["plum 1.0\nsloe 1.0"]
        assert all(f"installing {x} was not allowed" in project.notices for x in ("fig", "pear"))
    assert [path for path in registry.seen if "pear" in path or "fig" in path] == []
    assert project.launch("pear; fig", flags=["--installs", "allow"]) == ["pear 1.0\nfig 1.0"]


def test_a_changed_declaration_is_fetched_before_the_next_step(project, registry):
    registry.add_wheel("plum")
    flags = ["--installs", "allow"]
    assert project.launch("echo plum > requirements.txt", "plum", flags=flags) == ["", "plum 1.0"]


def test_never_prepares_nothing_and_prune_clears_the_rest(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": "plum"})
    assert "not found" in project.launch("plum", flags=["--prepare", "never"])[0]
    assert registry.seen == []
    assert project.launch("plum") == ["plum 1.0"]

    environment = project.codeact.environment
    for name in ("environments", "toolchains"):  # These are the machine's own.
        (project.cache / name).unlink()
    project.codeact.environment = environment | {"DOCKER_HOST": f"unix://{project.user}/none"}
    assert "Removed the environment" in project.codeact("sandbox", "prune").stdout
    assert list(project.cache.glob("projects/*/*")) == []


def test_check_waits_for_the_environment(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": "plum"})
    assert project.codeact.run(bash("true"), "Done.", flags=["--check", "plum"]).returncode == 0


def test_the_users_own_folder_of_wheels_serves_as_an_index(project, registry):
    (folder := project.user / "my wheels").mkdir()
    (folder / "plum-1.0-py3-none-any.whl").write_bytes(wheel("plum"))
    project.codeact.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri()}
    project.write({"requirements.txt": "plum"})
    assert (project.launch("plum"), registry.seen) == (["plum 1.0"], [])


def test_a_held_back_session_shares_the_projects_environment(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": "plum"})
    use = "python -c 'import plum; print(6 * 7)'"
    assert project.launch(use) == project.launch(use, flags=["--copy"]) == ["42"]
    assert "Preparing" not in project.notices


def test_a_damaged_download_is_fetched_again(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": "plum"})
    assert project.launch("plum") == ["plum 1.0"]
    for path in project.cache.glob("projects/downloads/*"):
        if path.suffix != ".json":
            path.write_bytes(b"")
    project.codeact.workspace = shutil.copytree(project.root, project.root.with_name("second"))
    assert project.launch("plum") == ["plum 1.0"]


def test_the_home_folders_caches_last_for_the_workspace(project):
    project.launch("echo kept >~/.cache/mine")
    assert project.launch("cat ~/.cache/mine") == ["kept"]


def test_the_packages_for_data_come_at_their_first_import_with_no_question(project, registry):
    project.use_own_toolchains(registry)
    for requirement in DATA_PACKAGES:
        name, version = re.split("[>=]=", requirement)
        registry.add_wheel(name.replace("-", "_"), version)
        registry.pages[f"/simple/{name}/"] = registry.pages[f"/simple/{name.replace('-', '_')}/"]
    registry.add_wheel("plum", code="try: import pandas\nexcept ImportError: print('alone')")
    project.write({"requirements.txt": "plum"})
    assert project.launch("python -m plum") == ["alone"]
    assert not [path for path in registry.seen if "pandas" in path]
    assert project.launch(py("import pandas; pandas.ID"), flags=["--installs", "never"]) == [
        "'pandas 2.2'"
    ]
    registry.seen.clear()
    project.codeact.workspace = project.user
    assert (project.launch("python -c 'import scipy'"), registry.seen) == ([""], [])
