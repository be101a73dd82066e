import json

import pytest

from codeact_cli.features.projects.node import Node
from codeact_cli.features.projects.rust import Rust
from tests.conftest import skip_unless_in_ci

LOCK = """[[package]]
name = "app"
version = "0.1.0"
dependencies = ["plum"]
[[package]]
name = "plum"
version = "1.0.0"
source = "sparse+{}/crates/"
"""
CRATE = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\nplum = "1"\n'


@pytest.fixture
def can_run(request):
    """Without the user's own toolchain, only Docker can get one."""

    def check(project, language):
        if (
            language.debian_packages()
            and project.codeact.environment["CODEACT_SANDBOX"] != "docker"
        ):
            skip_unless_in_ci(f"this machine has no {language.name} for bubblewrap to borrow")

    return check


@pytest.mark.timeout(600)
def test_cargo_works_offline_and_does_not_build_twice(on_each, registry, elsewhere, can_run):
    can_run(on_each, Rust)
    registry.add_crate("plum", "pub const N: u8 = 42;")
    registry.add_crate("pear", "")
    on_each.write({
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"',
        "crates/app/Cargo.toml": CRATE,
        "crates/app/src/main.rs": 'fn main() { println!("{}", plum::N); }',
        ".cargo/config.toml": f'registries.other.index = "sparse+{elsewhere.url}/crates/"',
        "Cargo.lock": LOCK.format(elsewhere.url),
        "target/mine": "the user's",
    })  # fmt: skip
    add = "echo 'pear = \"1\"' >> crates/app/Cargo.toml"
    seen = on_each.launch("cargo run -q", add, "cargo run", flags=["--installs", "allow"])
    assert seen[0] == "42"
    assert "Compiling pear" in seen[2]
    assert "Compiling" not in on_each.launch("cargo run")[0]
    assert [path.name for path in on_each.root.glob("target/*")] == ["mine"]
    assert elsewhere.seen == []


@pytest.mark.timeout(600)
def test_a_crate_from_git_needs_the_users_yes(project, elsewhere):
    project.write({"Cargo.toml": f'{CRATE}sloe = {{ git = "{elsewhere.url}/sloe" }}'})
    project.launch("cargo -V")
    assert f"--allow-host {elsewhere.address}" in project.notices
    assert elsewhere.seen == []


@pytest.mark.timeout(600)
def test_npm_follows_the_lock_and_runs_install_scripts_offline(
    on_each, registry, elsewhere, can_run
):
    can_run(on_each, Node)
    script = f"curl -s {registry.url}/called-home; echo \"module.exports = 'built'\" > index.js"
    registry.add_module("sloe", scripts={"postinstall": script})
    command = {"cli.js": "#!/usr/bin/env node\nrequire('/workspace/test.js')"}
    for version in ("1.0.0", "1.1.0"):
        registry.add_module("plum", version, command, bin={"plum": "cli.js"})
    manifest = {"workspaces": ["packages/*"], "dependencies": {"plum": "^1", "sloe": "^1"}}
    locked = {
        "version": "1.0.0",
        "resolved": f"{elsewhere.url}/plum.tgz",
        "bin": {"plum": "cli.js"},
    }
    lock = {"lockfileVersion": 3, "packages": {"node_modules/plum": locked}}
    on_each.write({
        "package.json": json.dumps(manifest | {"scripts": {"test": "plum"}}),
        "package-lock.json": json.dumps(lock),
        "packages/own/package.json": '{"name": "own", "version": "1.0.0"}',
        "packages/own/index.js": "module.exports = 'own'",
        "test.js": "console.log(...['plum', 'sloe', 'own'].map(require))",
    })  # fmt: skip
    before = on_each.files()
    assert on_each.launch("npm test -s") == ["plum 1.0.0 built own"]
    assert on_each.files() == before
    assert (elsewhere.seen, "/called-home" in registry.seen) == ([], False)

    on_each.write({"node_modules/mine": "the user's"})
    assert on_each.launch("npm test -s") == ["plum 1.0.0 built own"]
    assert "Preparing" not in on_each.notices
    assert [path.name for path in on_each.root.glob("node_modules/*")] == ["mine"]


@pytest.mark.timeout(600)
def test_an_address_that_a_module_depends_on_is_not_reached(project, registry, elsewhere, can_run):
    can_run(project, Node)
    elsewhere.add_module("fig")
    registry.add_module("plum", dependencies={"fig": f"{elsewhere.url}/npm/fig/-/fig-1.0.0.tgz"})
    registry.add_module("pear")
    registry.add_module("pear", "1.1.0")
    project.write({
        "package.json": '{"dependencies": {"plum": "1", "pear": "^1.0.0"}}',
        "yarn.lock": f'pear@^1.0.0:\n  version "1.0.0"\n  resolved "{elsewhere.url}/pear.tgz"\n',
    })  # fmt: skip
    project.launch("node -v")
    assert elsewhere.seen == []
    assert f"--allow-host {elsewhere.address}" in project.notices
    seen = project.launch("node -p \"require('pear')\"", flags=["--allow-host", elsewhere.address])
    assert seen == ["pear 1.0.0"]
