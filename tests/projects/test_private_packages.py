"""No public package stands in for a private one. Here `elsewhere` is the private index."""

import json
import os
import subprocess

import pytest

from tests import prefetch
from tests.projects.test_languages import rust  # noqa: F401
from tests.scripted import py

SHOW = 'for x in acme core plum; do python -c "import $x; print($x.ID)" 2>&-; done'


@pytest.mark.parametrize("has_lock", [False, True])
def test_it_is_left_out_until_its_index_is_allowed_and_the_rest_holds(
    project, registry, private, has_lock
):
    for name in ("acme", "core"):
        registry.add_wheel(name, code="ID = 'public'")
        private.add_wheel(name)
    registry.add_wheel("plum")
    project.codeact.environment |= {
        "UV_INDEX_OWN_USERNAME": "ann",
        "UV_INDEX_OWN_PASSWORD": "made-up-secret",
    }
    project.write({"pyproject.toml": f"""
        project = {{ name = "app", version = "1", dependencies = ["acme", "core", "plum"] }}
        tool.uv.index = [{{ name = "own", url = "{private.url}/simple", explicit = true }}]
        tool.uv.sources = {{ acme.index = "own", core.index = "own" }}"""})  # fmt: skip
    allowed = ["--allow-host", private.address]
    if has_lock:
        project.launch("uv lock", flags=allowed)
        registry.add_wheel("plum", "2.0")
        project.codeact.workspace = project.root.rename(project.root.with_name("clone"))
        private.seen.clear()
    assert (project.launch(SHOW), private.seen) == (["plum 1.0"], [])
    assert "acme is missing" in project.notices and " ".join(allowed) in project.notices
    assert project.launch(SHOW, flags=allowed) == ["acme 1.0\ncore 1.0\nplum 1.0"]
    assert [path for path in registry.seen if "plum" not in path] == []


def test_pips_indexes_are_merged_but_none_is_used_without_the_other(project, registry, elsewhere):
    for version, index in {"1.0": elsewhere, "2.0": registry}.items():
        index.add_wheel("plum", version)
    project.write({"requirements.txt": f"--extra-index-url {elsewhere.url}/simple\nplum"})
    assert "not found" in project.launch("plum")[0]
    assert project.launch("plum", flags=["--allow-host", elsewhere.address]) == ["plum 2.0"]


def test_a_file_that_does_not_match_its_hash_is_not_installed(project, registry):
    registry.add_wheel("plum")
    project.write({"requirements.txt": f"plum==1.0 \\\n  --hash=sha256:{'0' * 64}"})
    assert "not found" in project.launch("plum")[0]
    assert "Hash mismatch" in project.notices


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
    prefetch.tools_of("npm")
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
    assert "@acme/lib is missing" in project.notices
    seen = project.launch(show, flags=["--allow-host", elsewhere.address])
    assert seen == ["@acme/lib 1.0.0\nplum 1.0.0"]
    assert [path for path in registry.seen if "acme" in path] == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize("setting", ["source.mine.registry", "registries.mine.index"])
def test_cargo_follows_the_projects_replacement_of_the_public_registry(
    project,
    registry,
    elsewhere,
    setting,
    rust,  # noqa: F811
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
            resolvers.extend(line for line in lines if "uv pip install" in line)

    registry.seen = Watching()
    assert project.launch("plum") == ["plum 1.0"]
    assert resolvers and registry.login not in str(resolvers)
