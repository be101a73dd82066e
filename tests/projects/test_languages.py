"""Each ecosystem's real tools, against an index on loopback that has TLS and a login."""

import json

import pytest

from codeact_cli.features.projects.toolchains import WantedTool, users_rust
from tests import prefetch
from tests.scripted import py

pytestmark = pytest.mark.timeout(600)

ALLOW = ["--installs", "allow"]
# This would show the login, wherever in its settings or its environment a sandbox had it.
SEEK_LOGIN = "env | grep -rlEs 'made-up-secre[t]|YW5uOm1hZGUtdX[A]' - ~/ $CODEACT_PROJECT || true"
CRATE = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\nplum = "1"\n'
GO_MAIN = """package main
import "example.org/Plum"
func main() { println(plum.N) }
"""


@pytest.fixture
def rust():
    if not users_rust(WantedTool("rust")):
        prefetch.tools_of("cargo")


def test_cargo_uses_the_users_registry_and_does_not_build_twice(project, private, rust):
    private.add_crate("plum", "pub const N: u8 = 42;")
    private.add_crate("pear", "")
    own = f'registries.own.index = "sparse+{private.url}/crates/"'
    project.set_up({
        "config.toml": f'source.crates-io.replace-with = "own"\n{own}',
        "credentials.toml": f'registries.own.token = "{private.login}"',
    })  # fmt: skip
    project.write({
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"',
        "crates/app/Cargo.toml": CRATE,
        "crates/app/src/main.rs": 'fn main() { println!("{}", plum::N); }',
        "target/mine": "the user's",
    })  # fmt: skip
    first, login = project.launch("cargo run", SEEK_LOGIN)
    assert first.endswith("42") and "Compiling app" in first and "plum" not in first and not login
    add = "echo 'pear = \"1\"' >> crates/app/Cargo.toml"
    assert "Compiling pear" in project.launch(add, "cargo run", flags=ALLOW)[1]
    assert "Compiling" not in project.launch("cargo run")[0]
    assert [path.name for path in project.root.glob("target/*")] == ["mine"]


def test_go_gets_only_the_modules_that_the_user_lists_or_allows(project, private):
    prefetch.tools_of("go")
    sums = private.add_go_module("example.org/Plum", "package plum\nconst N = 42")
    private.pages = {path.replace("Plum", "!plum"): x for path, x in private.pages.items()}
    private.add_go_module("example.org/pear", "package pear")
    project.codeact.environment["GOPROXY"] = f"{private.url}/go"
    project.set_up({".netrc": "machine 127.0.0.1 login ann password made-up-secret"})
    manifest = "module app\ngo 1.20\nrequire example.org/Plum v1.0.0\n"
    project.write({"go.mod": manifest, "go.sum": sums, "main.go": GO_MAIN})
    leak = f"curl -s {private.url}/go/x.test/secret/example.org/!plum/@v/v1.0.0.mod"
    seen = project.launch("go run .", SEEK_LOGIN, "go get example.org/pear", leak)
    assert (
        seen[:2] == ["42", ""] and "--installs allow" in seen[2] and "x.test/secret" in seen[3]
    ), project.notices
    assert [path for path in private.seen if not path.startswith("/go/example.org/!plum")] == []
    assert "added example.org/pear" in project.launch("go get example.org/pear", flags=ALLOW)[0]


@pytest.mark.parametrize(
    ("tool", "mark"),
    [("npm", ".npmignore"), ("pnpm", "pnpm-workspace.yaml"), ("yarn", "yarn.lock")],
)
def test_node_gets_its_own_modules_and_the_tree_stays_as_it_is(project, private, tool, mark):
    prefetch.tools_of(tool)
    for name in ("plum", "pear"):
        private.add_module(
            name, files={"cli.js": "#!/usr/bin/env node\nconsole.log(7)"}, bin={name: "cli.js"}
        )
    project.codeact.environment["npm_config_registry"] = f"{private.url}/npm/"
    project.set_up({".npmrc": f"//{private.address}/npm/:_authToken={private.login}"})
    manifest = {"name": "app", "dependencies": {"plum": "1"}, "scripts": {"test": "plum"}}
    project.write({"package.json": json.dumps(manifest), mark: "", "node_modules/mine": ""})
    before, show = project.files(), "node -p \"require('{}')\"".format
    assert project.launch(show("plum"), SEEK_LOGIN) == ["plum 1.0.0", ""]
    assert (project.files(), project.notices.count("\n")) == (before, 1)

    seen = project.launch(
        show("plum"), f"{tool} add pear && {show('pear')}", f"{tool} test", flags=ALLOW
    )
    assert seen[1].endswith("pear 1.0.0") and seen[2].endswith("7") and project.notices == ""
    assert project.launch(show("pear")) == ["pear 1.0.0"]


def test_npm_follows_its_lock_and_workspaces_and_runs_install_scripts(on_each, registry, elsewhere):
    prefetch.tools_of("npm")
    script = f"curl -s {elsewhere.url}/called-home; echo \"module.exports = 'built'\" > index.js"
    registry.add_module("sloe", scripts={"postinstall": script})
    for version in ("1.0.0", "1.1.0"):
        registry.add_module("plum", version)
    manifest = {"workspaces": ["packages/*"], "dependencies": {"plum": "^1", "sloe": "^1"}}
    lock = {"lockfileVersion": 3, "packages": {"node_modules/plum": {"version": "1.0.0"}}}
    on_each.write({
        "package.json": json.dumps(manifest),
        "package-lock.json": json.dumps(lock),
        "packages/own/package.json": '{"name": "own", "version": "1.0.0"}',
        "packages/own/index.js": "module.exports = 'own'",
        "test.js": "console.log(...['plum', 'sloe', 'own'].map(require))",
    })  # fmt: skip
    flags = ["--allow-host", elsewhere.address]
    assert on_each.launch("node test.js", flags=flags) == ["plum 1.0.0 built own"]
    assert elsewhere.seen == []


def test_bundler_builds_a_gem_in_c(project, private):
    prefetch.tools_of("bundle")
    extension = (
        '#include <ruby.h>\nvoid Init_plum(void) { rb_define_global_const("N", INT2FIX(42)); }'
    )
    files = {"ext/extconf.rb": "require 'mkmf'; create_makefile 'plum'", "ext/plum.c": extension}
    private.add_gem("plum", files, extensions=["ext/extconf.rb"])
    project.set_up({".bundle/config": f'BUNDLE_127__0__0__1: "{private.login}"'})
    project.write({"Gemfile": f'source "{private.url}/gems"\ngem "plum"'})
    script = "bundle exec ruby -rplum -e 'p N'", SEEK_LOGIN
    assert project.launch(*script, flags=["--allow-host", private.address]) == ["42", ""]


def test_gradle_fetches_what_the_tests_need(project, private):
    prefetch.tools_of("gradle")
    private.add_jar("plum")
    project.set_up({".m2/settings.xml": f"""<settings>
        <servers><server><id>own</id><username>ann</username><password>made-up-secret</password>
        </server></servers><mirrors><mirror><id>own</id><url>{private.url}/maven</url></mirror>
        </mirrors></settings>"""})  # fmt: skip
    project.write({"build.gradle": f"""plugins {{ id 'java' }}
        repositories {{ maven {{ url = '{private.url}/maven' }} }}
        dependencies {{ testRuntimeOnly 'fruit:plum:1.0' }}"""})  # fmt: skip
    wrap = "gradle -q wrapper --no-validate-url --gradle-distribution-url https://a.test/g.zip"
    assert project.launch("unzip -p $(find ~/.gradle/ -name plum-1.0.jar)", wrap)[0] == "plum 1.0"
    assert "\nGradle " in project.launch("./gradlew --version")[0]


def test_cmake_builds_and_tests(on_each):
    prefetch.tools(WantedTool("cmake", "3.0", is_minimum=True), WantedTool("ninja"))
    steps = """cmake_minimum_required(VERSION 3.0)
        project(app C)
        add_executable(app app.c)
        enable_testing()
        add_test(NAME it COMMAND app)"""
    on_each.write({"CMakeLists.txt": steps, "app.c": "int main(void) { return 0; }"})
    (seen,) = on_each.launch(
        "cmake -GNinja -B /tmp/b && ninja -C /tmp/b && ctest --test-dir /tmp/b"
    )
    assert "100% tests passed" in seen


def test_poetry_installs_from_its_own_source(project, private):
    prefetch.tools_of("poetry")
    for name in ("plum", "pear"):
        private.add_wheel(name)
    project.codeact.environment |= {
        "POETRY_HTTP_BASIC_OWN_USERNAME": "ann",
        "POETRY_HTTP_BASIC_OWN_PASSWORD": "made-up-secret",
    }
    project.write({"pyproject.toml": f"""[tool.poetry]
        package-mode = false
        source = [{{ name = "own", url = "{private.url}/simple", priority = "primary" }}]
        dependencies = {{ python = "^3.9", plum = "^1" }}"""})  # fmt: skip
    flags = [*ALLOW, "--allow-host", private.address]
    assert project.launch("plum", "poetry add -q pear && pear", flags=flags) == [
        "plum 1.0",
        "pear 1.0",
    ]


def test_uv_adds_syncs_and_runs_a_tool(project, private):
    for name in ("plum", "pear", "fig"):
        private.add_wheel(name)
    project.codeact.environment["UV_DEFAULT_INDEX"] = (
        f"https://{private.login}@{private.address}/simple"
    )
    project.write(
        {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["plum"]'}
    )
    assert project.launch("uv run plum", "uv sync -q && plum") == ["plum 1.0"] * 2
    seen = project.launch(
        py("n = 7"), "uv add -q pear && pear; uvx -q fig", py("n"), SEEK_LOGIN, flags=ALLOW
    )
    assert seen == ["", "pear 1.0\nfig 1.0", "7", ""]
    assert project.launch("pear") == ["pear 1.0"]


def test_the_version_of_python_that_is_named_is_fetched(project, registry):
    prefetch.tools(WantedTool("python", "3.10"))
    for name in ("plum", "pip", "pytest"):
        registry.add_wheel(name)
    project.write({"requirements.txt": "plum", ".python-version": "3.10"})
    code = "import plum, sys; print('{}.{}'.format(*sys.version_info))"
    assert project.launch(py(code), f'python -c "{code}"') == ["3.10"] * 2


def test_a_missing_version_gives_way_to_the_nearest_and_a_damaged_one_heals(project, registry):
    project.use_own_toolchains(registry)
    for version in ("1.21.0", "1.22.3", "1.22.9", "1.24.1"):
        registry.add_conda_package("go", version, "go")
    project.write({"go.mod": "go 1.22"})
    assert project.launch("go") == ["go 1.22.9"]
    (program,) = project.cache.glob("toolchains/go-*/bin/go")
    program.write_text("")
    assert project.launch("go") == ["go 1.22.9"]

    project.write({".tool-versions": "golang 1.23"})
    assert project.launch("go") == ["go 1.24.1"]
    for told in (project.notices, project.model.everything_told()):
        assert "go is 1.24.1, as 1.23 cannot be had" in told


def test_a_runtime_that_nobody_named_follows_the_tool_that_is_named(project, registry):
    project.use_own_toolchains(registry)
    for version in ("20.1.0", "24.1.0"):
        registry.add_conda_package("nodejs", version, "node")
    registry.add_conda_package("pnpm", "9.15.0", "pnpm", needs=["nodejs <21"])
    project.write({"package.json": '{"packageManager": "pnpm@9.15.0"}'})
    assert project.launch("node; pnpm") == ["nodejs 20.1.0\npnpm 9.15.0"]


def test_a_conda_environment_is_active(project, registry):
    prefetch.tools_of("conda")
    for name in ("plum", "pear"):
        registry.add_conda_package(name, "1.0", name)
    registry.pages["/conda/conda-forge/linux-64/repodata.json"] = b"{}"
    channel = f"{registry.url}/conda/conda-forge"
    project.write({"environment.yml": f"channels: [{channel}, nodefaults]\ndependencies: [plum]"})
    add = f"conda install -q --override-channels -c {channel} pear >/dev/null && pear"
    assert project.launch("plum", add, flags=ALLOW) == ["plum 1.0", "pear 1.0"]


def test_pre_commits_hooks_run_or_the_user_is_told_why_not(project, elsewhere):
    prefetch.tools_of("pre-commit")
    local = (
        "repos: [{repo: local, hooks: [{id: a, name: Checked, entry: 'true', language: system}]}]"
    )
    project.write({".pre-commit-config.yaml": local})
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        project.git(*step)
    project.write({".git/hooks/pre-commit": "#!/bin/sh\nexec pre-commit run"})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    commit = "date +%N >a; git add .; git commit -m More"
    assert "Passed" in project.launch(commit, flags=["--git-commit"])[0]

    remote = f"repos: [{{repo: '{elsewhere.url}/hooks', rev: v1, hooks: [{{id: a}}]}}]"
    project.write({".pre-commit-config.yaml": remote})
    project.launch(commit, flags=["--git-commit"])
    assert (
        f"--allow-host {elsewhere.address}" in project.notices and "--no-verify" in project.notices
    )
    assert elsewhere.seen == []
