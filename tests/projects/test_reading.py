"""What is made of a project's files and the user's settings, before any sandbox starts."""

import json
import os

import pytest

from codeact_cli.core.records import Action
from codeact_cli.features.projects import needs
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS
from codeact_cli.features.projects.indexes.addresses import basic, is_package_file
from codeact_cli.features.projects.indexes.tool_settings import IndexSettings
from codeact_cli.features.projects.permission import named_in, words_in
from codeact_cli.features.projects.project_files import ProjectFiles, parts_of
from codeact_cli.features.projects.python_install import PythonInstall, python_wanted
from codeact_cli.features.projects.toolchains import wanted_version
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.requirements import read_requirements
from tests.projects.conftest import write_files

POETRY = """[tool.poetry.dependencies]
python = "^3.10"
a = "^1.2"
b = { version = "~0.3.1", extras = ["x"], python = "<3.12" }
c = { version = "*", optional = true }
[tool.poetry.group.test.dependencies]
d = "^0.0.4"
e = { git = "https://example.com/e", tag = "v1" }
[tool.poetry.group.docs.dependencies]
f = "1.0"
"""
PYTEST = """[tool.pytest]
ini_options.asyncio_mode = "auto"
ini_options.addopts = [
    "-n", "2",  # not --cov
]
"""
GROUPS = """[project]
dependencies = ["a"]
optional-dependencies = { dev = ["c"], tests = ["b"], docs = ["x"] }
[dependency-groups]
dev = ["d"]
docs = ["x"]
"""
EVERY_TOOL = """[project]
dependencies = ["a<2"]
optional-dependencies = { checks = ["b"], docs = ["x"] }
[dependency-groups]
dev = ["-e file:///${PROJECT_ROOT}/plugin#egg=plugin", "c"]
typing = ["d"]
[tool]
uv.default-groups = ["typing"]
poetry.group.test.dependencies.e = "^1.2"
pdm.dev-dependencies.dev = ["f"]
hatch.envs.test = { features = ["checks"], dependencies = ["g"] }
"""


def parts_in(folder, files, hidden=()):
    write_files(folder, files)
    return list(parts_of(ProjectFiles(Folder(folder, hidden)), ECOSYSTEMS))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("package.json", "npm ."),
        ("package.json pnpm-lock.yaml", "pnpm ."),
        ("package.json yarn.lock Cargo.toml go.mod", "cargo ., go ., yarn ."),
        ("pom.xml build.gradle", "mvn ."),
        ("build.gradle.kts Gemfile", "gradle ., bundle ."),
        ("CMakeLists.txt setup.py", "cmake ., uv ."),
        ("meson.build environment.yml", "meson ., conda ."),
        ("configure.ac Makefile", "autotools ."),
        ("pyproject.toml poetry.lock", "poetry ."),
        ("pyproject.toml pdm.lock", "pdm ."),
        (".git/HEAD api/go.mod web/package.json docs/requirements.txt", "go api, npm web"),
        ("one/go.mod two/go.mod", ""),
    ],
)
def test_each_ecosystem_is_known_by_its_files(tmp_path, files, expected):
    parts = parts_in(tmp_path, dict.fromkeys(files.split(), ""))
    assert ", ".join(f"{part.ecosystem.name} {part.root}" for part in parts) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"go.mod": "go 1.16"}, ""),
        ({"go.mod": "go 1.22.1"}, "1.22.1"),
        ({"go.mod": "go 1.22\ntoolchain go1.23.4"}, "1.23.4"),
        ({"go.mod": "go 1.22", ".tool-versions": "# go 1\ngolang 1.24 1.23"}, "1.24"),
        ({"go.mod": "go 1.22", "mise.toml": "tools.go = [{ version = 'prefix:1.25' }]"}, "1.25"),
        ({"package.json": "{}", ".nvmrc": "\ufeffv20.11.1\r\n"}, "20.11.1"),
        ({"package.json": "{}", ".nvmrc": "lts/iron"}, "20"),
        ({"package.json": "{}", ".nvmrc": "lts/*"}, ""),
        ({"package.json": '{"engines": {"node": "^18 || ^20.1"}}'}, "20"),
        ({"package.json": '{"engines": {"node": ">= 18.2"}}'}, "18.2+"),
        ({"package.json": '{"packageManager": "pnpm@9.15.0+sha1.0"}'}, " 9.15.0"),
        ({"package.json": "[1]", "yarn.lock": "# yarn lockfile v1"}, " 1"),
        ({"Cargo.toml": "", "rust-toolchain.toml": "toolchain.channel = '1.88'"}, "1.88"),
        ({"Cargo.toml": "", "rust-toolchain": "nightly-2026-01-01"}, ""),
        ({"pom.xml": "", ".tool-versions": "java temurin-21.0.2+13"}, "21.0.2 "),
        ({"pom.xml": "", ".java-version": "1.8"}, "8 "),
        ({"pom.xml": "<maven.compiler.release>21</maven.compiler.release>"}, "21+ "),
        ({"Gemfile": "ruby '3.3.6'"}, "3.3.6"),
        ({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.15...3.30)"}, "3.15+ "),
    ],
)
def test_versions_are_found_where_people_name_them(tmp_path, files, expected):
    (part,) = parts_in(tmp_path, files)
    wanted = [wanted_version(tool, part) for tool in part.ecosystem.tools]
    assert " ".join(each.version + "+" * each.is_minimum for each in wanted) == expected


@pytest.mark.parametrize(
    ("pinned", "range", "expected"),
    [
        ("", ">=3.9", None),
        ("", ">=3.8,<3.12", "3.11"),
        ("", ">=3.15", "3.15"),
        ("", "nonsense", None),
        ("3.13", ">=3.15", None),
        ("cpython-3.12.4", "", "3.12.4"),
        ("3.7", "", "3.9"),
    ],
)
def test_the_images_python_is_kept_if_it_will_do(tmp_path, pinned, range, expected):
    files = {"pyproject.toml": f"project.requires-python = '{range}'", ".python-version": pinned}
    (part,) = parts_in(tmp_path, files)
    wanted = python_wanted(part, wanted_version(part.ecosystem.tools[0], part), "3.13.5")
    assert (wanted and wanted.version) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": GROUPS}, "-r pyproject.toml --extra=tests --extra=dev --group=dev --"),
        ({"requirements/dev.txt": "", "requirements/docs.txt": ""}, "-r requirements/dev.txt --"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n a\n py39: b\n {[x]deps}"}, "-- a"),
        (
            {"setup.py": "setup(tests_require=['a>=1'])", "pytest.ini": "[pytest]\naddopts=--cov"},
            "-- a>=1 pytest-cov",
        ),
        ({"setup.py": "", "setup.cfg": "[options]\ntests_require =\n a\n b<2"}, "-- a b<2"),
        ({"pyproject.toml": PYTEST}, "-- pytest-asyncio pytest-xdist"),
        ({"pyproject.toml": "project.optional-dependencies.unit-tests = []"}, "=unit-tests --"),
        (
            {
                "pyproject.toml": "dependency-groups.x = []",
                "tox.ini": "[testenv]\ndependency_groups=x",
            },
            "--group=x --",
        ),
        ({"pyproject.toml": EVERY_TOOL}, "checks --group=dev --group=typing -- e>=1.2,<2 f g"),
        ({"pyproject.toml": f"{EVERY_TOOL}uv.sources.g.index = 'own'"}, "-- e>=1.2,<2 f"),
    ],
)  # fmt: skip
async def test_uv_is_given_what_the_tests_need(tmp_path, files, expected):
    class Recording(list):
        async def bash(self, _, *arguments):
            self.append(" ".join(arguments))

    await PythonInstall(parts_in(tmp_path, files)[0], commands := Recording(), []).run([])
    assert len(commands) == 1 and commands[0].endswith(expected)


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("pyproject.toml", {"pyproject.toml": EVERY_TOOL}, "a<2 b c d e>=1.2,<2 f g"),
        (
            "requirements.txt",
            {"requirements.txt": "-ra.txt\r\nb \\\r\n --hash=x".encode("utf-16"), "a.txt": "a"},
            "a b",
        ),
    ],
)
def test_with_reads_what_each_tool_declares(tmp_path, name, files, expected):
    write_files(tmp_path, files)
    assert read_requirements(tmp_path / name, tmp_path) == expected.split()


def test_a_hidden_file_or_one_outside_is_not_read(tmp_path):
    (tmp_path / "secret").write_text("outside")
    files = {"requirements.txt": "a", "requirements-dev.txt": "hidden"}
    (work := tmp_path / "work").mkdir()
    (work / "requirements-test.txt").symlink_to(tmp_path / "secret")
    (part,) = parts_in(work, files, hidden={"requirements-dev.txt"})
    assert part.text_of(part.declarations).split() == ["a"]


def test_the_users_logins_are_found_and_kept_from_the_sandbox(tmp_path, monkeypatch):
    write_files(tmp_path, {
        ".config/pip/pip.conf": "[global]\nindex-url = https://a.example/s\nextra_index_url = https://bo:SECRET@b.example",
        ".config/uv/uv.toml": '[[index]]\nname = "my-own"\nurl = "https://c.example/x/simple"',
        ".netrc": "machine a.example login ann password SECRET/1\ndefault login all password SECRET"
        "\nmachine g.example login go password SECRET",
        ".npmrc": "registry=https://n.example\n//n.example/:_authToken=${TOKEN}\ngit=SECRET",
        ".cargo/config.toml": 'registries.my-own.index = "sparse+https://r.example/index/"',
        ".cargo/credentials.toml": 'registries.my-own.token = "SECRET-of-cargo"',
        ".config/go/env": "GOPROXY=https://g.example,direct",
        ".m2/settings.xml": """<?xml version="1.0"?><settings xmlns="http://example/1.0.0">
            <servers><server><id>own</id><username>m</username><password>${env.TOKEN}</password>
            </server></servers><mirrors><mirror><id>own</id><url>https://m.example</url></mirror>
            </mirrors><profiles><profile><properties><key>SECRET</key></properties></profile>
            </profiles></settings>""",
        ".bundle/config": 'BUNDLE_MIRROR__ALL: "https://my-gems.example"\n'
        'BUNDLE_MY___GEMS__EXAMPLE: "r:SECRET"',
    })  # fmt: skip
    given = {"HOME": str(tmp_path), "TOKEN": "SECRET-2", "UV_INDEX_MY_OWN_PASSWORD": "SECRET-3"}
    monkeypatch.setattr(os, "environ", given)
    settings = IndexSettings(tmp_path / "work", [])
    assert {x.folder: x.authorization for x in settings.indexes if x.authorization} == {
        "https://a.example/s": basic("ann", "SECRET/1"),
        "https://b.example": basic("bo", "SECRET"),
        "https://c.example/x/": basic("", "SECRET-3"),
        "https://n.example": "Bearer SECRET-2",
        "https://r.example/": "SECRET-of-cargo",
        "https://g.example": basic("go", "SECRET"),
        "https://m.example": basic("m", "SECRET-2"),
        "https://my-gems.example": basic("r", "SECRET"),
    }
    for_sandbox = json.dumps([settings.spec.files, settings.spec.variables])
    assert "SECRET" not in for_sandbox
    assert all(str(index.host.pattern) in for_sandbox for index in settings.indexes)
    write_files(tmp_path, {".m2/settings.xml": "<settings>SECRET"})
    assert IndexSettings(tmp_path / "work", []).unreadable == {"Java": "ParseError"}
    assert IndexSettings(tmp_path, []).indexes == []  # A file in the workspace is not the user's.


def test_the_projects_registry_is_not_the_users_and_gets_only_npms_token(tmp_path, monkeypatch):
    lines = "registry=https://a.example\n//a.example/:_authToken=${NPM_TOKEN}\n"
    lines += "@b:registry=https://b.example\n//b.example/:_authToken=${AWS_KEY}"
    parts = parts_in(tmp_path / "work", {"package.json": "{}", ".npmrc": lines})
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "NPM_TOKEN": "1", "AWS_KEY": "2"})
    settings = IndexSettings(tmp_path / "work", parts)
    assert [index.authorization for index in settings.of_project] == ["Bearer 1"]
    assert ".example" not in str(settings.spec.files) and settings.indexes == []
    assert "@b:registry=https://b.example" in settings.projects_spec.files["~/.npmrc"]


@pytest.mark.parametrize(
    ("path", "name", "is_file"),
    [
        ("/simple/my-lib/", "My_Lib", False),
        ("/packages/ab/my_lib-1.0-py3-none-any.whl", "my.lib", True),
        ("/packages/ab/h2-4.1.tar.gz", "h2", True),
        ("/@acme/lib", "@acme/lib", False),
        ("/@acme/lib/-/lib-1.0.0.tgz", "@acme/lib", True),
        ("/crates/itoa/1.0.1/download", "itoa", True),
        ("/example.org/!big/lib/@v/v1.0.0.zip", "example.org/Big/lib", True),
        ("/org/acme/lib/1.0/lib-1.0.jar", "lib", True),
        ("/org/acme/lib/1.0-SNAPSHOT/lib-1.0-SNAPSHOT.jar", "lib", False),
        ("/api/projects/1/repository/archive.tar.gz", "", False),
    ],
)
def test_a_path_tells_its_package(path, name, is_file):
    words = words_in(f'packages = ["{name}>=1.0"] # simple crates org')
    assert named_in(path, words) == list(words_in(name))
    assert is_package_file(path) == is_file


@pytest.mark.parametrize(
    ("language", "code", "waits"),
    [
        ("bash", "# what's here\ncd src && rg -n 'a|b' 2>&1 | head\ngit log -3; ls", False),
        ("bash", "for f in *.py; do cat $f; done", False),
        ("bash", "cat x # then\npytest", True),
        ("bash", 'echo "$(pytest)"', True),
        ("bash", "ls | xargs python", True),
        ("bash", "git commit -m 'runs hooks'", True),
        ("python", "from pathlib import Path; print(Path('a').read_text())", False),
        ("python", "import flask", True),
        ("python", "subprocess.run(['pytest'])", True),
        ("python", "from os import system", True),
    ],
)
def test_an_action_that_only_reads_does_not_wait(language, code, waits):
    assert needs.may_need_packages(Action(language, code)) == waits
