"""No public package stands in for a private one. Here `elsewhere` is the private index."""

import json
import os
import subprocess

import pytest

from codeact_cli.features.projects.python.declarations import Declarations
from tests.projects.test_reading import files_of
from tests.scripted import py

OWN = "https://own.example/simple"
EXPLICIT = 'tool.uv.index = [{{ name = "own", url = "{}", explicit = true }}]\n'
TIED = 'tool.uv.sources.Acme_Lib = { index = "own" }\n'
POETRY = f"""[tool.poetry]
source = [{{ name = "own", url = "{OWN}", priority = "explicit" }}]
group.docs.dependencies.acme-lib = {{ source = "own" }}"""
PDM = f"""[[tool.pdm.source]]
name = "own"\nurl = "{OWN}"\ninclude_packages = ["acme_*"]\nexclude_packages = ["*"]"""
PIPFILE = f"""source = [{{ url = "https://pypi.org/simple" }}, {{ name = "own", url = "{OWN}" }}]
packages.acme-lib = {{ index = "own" }}"""
LOCKED = '[[package]]\nname = "{}"\nversion = "1.0"\n{}\n'.format
OF_POETRY = f'[package.source]\ntype = "legacy"\nurl = "{OWN}"'
PUBLIC = LOCKED("plum", 'source = { registry = "https://pypi.org/simple" }')


@pytest.mark.parametrize(
    ("files", "left_out"),
    [
        ({"pyproject.toml": EXPLICIT.format(OWN) + TIED}, "acme-lib"),
        ({"pyproject.toml": TIED}, "acme-lib"),
        ({"pyproject.toml": 'tool.uv.sources.acme-lib.path = "../lib"'}, "acme-lib"),
        ({"pyproject.toml": POETRY}, "acme-lib"),
        ({"pyproject.toml": POETRY.replace("explicit", "primary")}, "acme-lib plum"),
        ({"pyproject.toml": PDM}, "acme-lib"),
        ({"Pipfile": PIPFILE}, "acme-lib"),
        ({"uv.lock": LOCKED("acme-lib", f'source = {{ registry = "{OWN}" }}')}, "acme-lib"),
        ({"uv.lock": LOCKED("acme-lib", f'source = {{ git = "{OWN}" }}')}, "acme-lib"),
        ({"uv.lock": PUBLIC, "uv.toml": f'index = [{{ url = "{OWN}" }}]'}, "acme-lib"),
        ({"poetry.lock": LOCKED("acme-lib", OF_POETRY)}, "acme-lib"),
        ({"pylock.toml": f'[[packages]]\nname = "acme-lib"\nindex = "{OWN}"'}, "acme-lib"),
        ({"requirements.txt": f"-i {OWN}"}, "acme-lib plum"),
        ({"requirements.txt": f"--extra-index-url={OWN}"}, "acme-lib plum"),
        ({"requirements.txt": f"-f {OWN}"}, "acme-lib plum"),
        ({"requirements.txt": "-i https://pypi.org/simple"}, ""),
    ],
)  # fmt: skip
def test_what_may_be_private_is_known_by_name(tmp_path, files, left_out):
    declared = Declarations(files_of(tmp_path, files), ["."])
    list(declared.locked())
    found = declared.origins.out_of_reach(["acme-lib", "plum", "setuptools"], allowed=[])
    assert " ".join(sorted(found)) == left_out


def test_it_is_left_out_until_its_index_is_allowed_and_the_other_pins_hold(
    project, registry, elsewhere
):
    for name in ("acme", "core", "gone"):
        registry.add_wheel(name, code="ID = 'public'")
    registry.add_wheel("plum", needs=["core"])
    registry.add_wheel("plum", "2.0")
    elsewhere.add_wheel("acme")
    elsewhere.add_wheel("core")
    index = f"{elsewhere.url}/simple"
    private = f'source = {{ registry = "{index}" }}'
    project.write({
        "pyproject.toml": 'project.dependencies = ["acme", "plum", "gone"]\n'
        + EXPLICIT.format(index) + 'tool.uv.sources.acme = { index = "own" }',
        "uv.lock": PUBLIC + "".join(LOCKED(name, private) for name in ("acme", "core", "gone")),
    })  # fmt: skip
    show = 'for x in acme core gone plum; do python -c "import $x; print($x.ID)" 2>&-; done'
    seen = project.launch("pip install acme", show, flags=["--installs", "allow"])
    assert "left out acme" in seen[0] and seen[1] == "plum 1.0"
    assert elsewhere.seen == [] and "locked versions" not in project.notices

    seen = project.launch(show, flags=["--allow-host", elsewhere.address])
    assert seen == ["acme 1.0\ncore 1.0\nplum 1.0"] and "left out gone" in project.notices
    assert [path for path in registry.seen if "plum" not in path] == []


def test_the_index_of_a_requirements_file_replaces_the_public_one(project, registry, elsewhere):
    registry.add_wheel("acme", "9.0")
    registry.add_wheel("gone")
    elsewhere.add_wheel("acme")
    project.write({"requirements.txt": f"--index-url {elsewhere.url}/simple\nacme\ngone"})
    assert "not found" in project.launch("acme")[0]
    flags = ["--allow-host", elsewhere.address]
    assert project.launch(py("import acme; print(acme.ID)"), flags=flags) == ["acme 1.0"]
    assert registry.seen == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("key", "at_first"), [("@acme:registry", "plum 1.0.0"), ("registry", "")])
def test_npm_takes_a_package_only_from_the_registry_that_the_project_names(
    project, registry, elsewhere, key, at_first
):
    registry.add_module("@acme/lib", files={"index.js": "module.exports = 'public'"})
    for each in (registry, elsewhere):
        each.add_module("plum")
    registry.add_module("plum", "1.1.0")
    elsewhere.add_module("@acme/lib")
    wanted = {"dependencies": {"@acme/lib": "1", "plum": "1"}}
    locked = {f"node_modules/{name}": {"version": "1.0.0"} for name in wanted["dependencies"]}
    project.write({
        "package.json": json.dumps(wanted),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": wanted, **locked}}),
        ".npmrc": f"{key}={elsewhere.url}/npm/\n//other.example/:_authToken=made-up",  # so hidden
    })  # fmt: skip
    show = "for x in @acme/lib plum; do node -p \"require('$x')\" 2>/dev/null || true; done"
    assert (project.launch(show), elsewhere.seen) == ([at_first], [])
    assert "left out @acme/lib" in project.notices
    seen = project.launch(show, flags=["--allow-host", elsewhere.address])
    assert seen == ["@acme/lib 1.0.0\nplum 1.0.0"]
    assert [path for path in registry.seen if "acme" in path] == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize("setting", ["source.mine.registry", "registries.mine.index"])
def test_cargo_follows_the_projects_replacement_of_the_public_registry(
    project, registry, elsewhere, setting
):
    registry.add_crate("plum", "pub const N: u8 = 1;")
    elsewhere.add_crate("plum", "pub const N: u8 = 42;")
    project.write({
        "Cargo.toml": 'package = { name = "app", edition = "2021" }\ndependencies.plum = "1"',
        "src/main.rs": 'fn main() { println!("{}", plum::N); }',
        ".cargo/config.toml": 'source.crates-io.replace-with = "mine"\n'
        f'{setting} = "sparse+{elsewhere.url}/crates/"',
    })  # fmt: skip
    project.launch("cargo -V")
    assert elsewhere.seen == [] and f"--allow-host {elsewhere.address}" in project.notices
    flags = ["--allow-host", elsewhere.address]
    assert (project.launch("cargo run -q", flags=flags), registry.seen) == (["42"], [])

    script = ["```bash\ncargo run -q\n```", "1. Do it.", "Done."]
    project.codeact.run(*script, flags=["--plan", *flags])
    assert project.model.last_told(-2).endswith("42")


def test_no_command_line_holds_the_password_of_an_index(project, registry):
    registry.add_wheel("plum")
    registry.login = f"ann:{os.urandom(8).hex()}"
    project.codeact.environment["PIP_INDEX_URL"] = (
        f"http://{registry.login}@{registry.address}/simple"
    )
    project.write({"requirements.txt": "plum"})
    resolvers = []

    class Watching(list):
        def append(self, path):
            lines = subprocess.check_output(["ps", "-Awwo", "args"], text=True).splitlines()
            resolvers.extend(line for line in lines if "pip compile" in line)

    registry.seen = Watching()
    assert project.launch("plum") == ["plum 1.0"]
    assert resolvers and registry.login not in str(resolvers)
