"""What is made of a project's files and the user's settings, before any sandbox starts."""

import os

import pytest

from codeact_cli.core.records import Action
from codeact_cli.features.projects.indexes import IndexSettings
from codeact_cli.features.projects.language import ProjectFiles
from codeact_cli.features.projects.needs import may_need_packages
from codeact_cli.features.projects.node import Node
from codeact_cli.features.projects.python.declarations import MANIFESTS, Declarations
from codeact_cli.features.projects.python.project import Python
from codeact_cli.features.projects.python.wheels import plain
from codeact_cli.features.projects.rust import Rust
from codeact_cli.features.projects.steps import PreparationError
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.requirements import read_requirements


def files_of(folder, files, hidden=()):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return ProjectFiles(Folder(folder, hidden))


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
dev = [{ include-group = "lint" }, { include-group = "dev" }]
lint = ["d"]
docs = ["x"]
"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": GROUPS}, "a|b|c|d"),
        (
            {"pyproject.toml": POETRY},
            "a>=1.2,<2|b[x]>=0.3.1,<0.4 ; python_full_version < '3.12'|d>=0.0.4,<0.0.5"
            "|e @ git+https://example.com/e@v1",
        ),
        ({"requirements.txt": "a==1\r\nb\r\n".encode("utf-16")}, "a==1|b"),
        ({"requirements.txt": "\ufeffa==1 \\\n  --hash=sha256:0 # why\n--pre\n"}, "a==1"),
        ({"requirements/dev.txt": "-r x.txt\nb", "requirements/x.txt": "-r dev.txt\na"}, "a|b"),
        ({"Pipfile": '[packages]\na = "*"\n[dev-packages]\nb = "==2"'}, "a|b==2"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n a\n py39: b\n {[x]deps}"}, "a"),
        (
            {"setup.py": "setup(tests_require=['a>=1'])", "pytest.ini": "[pytest]\naddopts=--cov"},
            "a>=1|pytest-cov",
        ),
        ({"setup.py": "", "setup.cfg": "[options]\ntests_require =\n a\n b<2"}, "a|b<2"),
        ({"pyproject.toml": PYTEST}, "pytest-asyncio|pytest-xdist"),
        ({"pyproject.toml": "project.optional-dependencies.unit-tests = ['a']"}, "a"),
        (
            {
                "pyproject.toml": "dependency-groups.x = ['a']",
                "tox.ini": "[testenv]\ndependency_groups = x",
            },
            "a",
        ),
        ({".git/HEAD": "", "api/requirements.txt": "a", "docs/requirements.txt": "x"}, "a"),
    ],
)
def test_requirements_are_found_where_people_put_them(tmp_path, files, expected):
    files = files_of(tmp_path, files)
    assert "|".join(Declarations(files, files.roots(MANIFESTS)).requirements) == expected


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
def test_with_and_a_preparation_read_the_same_requirements(tmp_path, name, files, expected):
    assert Declarations(files_of(tmp_path, files), ["."]).requirements == expected.split()
    assert read_requirements(tmp_path / name, tmp_path) == expected.split()


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("uv.lock", "[[package]]\nsource.registry = 'https://own.example'"),
        ("poetry.lock", "[[package]]\nsource = { url = 'https://own.example', type = 'legacy' }"),
        ("pylock.toml", "[[packages]]\n  index  = 'https://own.example'"),
    ],
)
def test_the_indexes_of_a_lock_are_found_however_it_is_laid_out(tmp_path, name, entry):
    files = files_of(tmp_path, {name: f"# registry = 'https://old.example'\n{entry}\nname = 'a'"})
    assert Python(files, ["."]).addresses == ["https://own.example"]


def test_the_members_of_a_pnpm_workspace_are_read_as_yaml(tmp_path):
    files = files_of(tmp_path, {
        "package.json": "{}",
        "pnpm-workspace.yaml": "# packages:\n#  - old\npackages: [apps/*]",
        "apps/web/package.json": '{"dependencies": {"a": "1"}}',
    })  # fmt: skip
    assert Node(files, ["."]).declared() == ["a@1"]


def test_cargos_lock_is_read_as_toml(tmp_path):
    lock = "[[package]]\nname = 'a'\nsource='git+https://own.example/a?tag=1#abc'"
    files = files_of(tmp_path, {"Cargo.toml": "package.name = 'b'", "Cargo.lock": lock})
    assert Rust(files, ["."]).addresses == ["https://own.example/a"]


def test_a_hidden_file_or_one_outside_is_not_read(tmp_path):
    (tmp_path / "secret").write_text("outside")
    lines = "-r .env\n-r link\n-r ../secret\na"
    files = files_of(tmp_path / "work", {"requirements.txt": lines, ".env": "hidden"}, {".env"})
    (tmp_path / "work/link").symlink_to(tmp_path / "secret")
    assert Declarations(files, ["."]).requirements == ["a"]


@pytest.mark.parametrize(
    ("language", "name", "text"),
    [
        (Python, "pyproject.toml", "[project"),
        (Python, "pyproject.toml", "project = 3"),
        (Python, "pyproject.toml", "project.dependencies = [3]"),
        (Rust, "Cargo.toml", "dependencies = [1]"),
        (Rust, "Cargo.toml", 'dependencies.a.path = "/etc"'),
        (Node, "package.json", "[1]"),
        (Node, "package.json", '{"dependencies": {"a": 1}}'),
    ],
)
def test_a_file_of_the_wrong_shape_is_named(tmp_path, language, name, text):
    with pytest.raises(PreparationError, match=name):
        language(files_of(tmp_path, {name: text}), ["."])


@pytest.mark.parametrize(
    "line", ["-i x", "a @ https://example.com/a", "./a", "a.tar.gz", "a; os_name == '\n-i x\n'"]
)
def test_only_a_name_with_versions_reaches_a_resolver(line):
    assert plain(line) is None


def test_the_users_own_indexes_and_logins_are_found(tmp_path, monkeypatch):
    files_of(tmp_path, {
        ".config/pip/pip.conf": "[global]\nindex-url = https://a.example/s\nextra_index_url = https://b.example",
        ".config/uv/uv.toml": '[[index]]\nname = "my-own"\nurl = "https://c.example"',
        ".netrc": "machine a.example login ann password p/w\ndefault login all password all",
        ".npmrc": "registry=https://n.example\n//n.example/:_authToken=${TOKEN}\ngit=/bin/sh",
        ".cargo/config.toml": 'registries.my-own.index = "https://r.example"\nbuild.rustc = "x"',
        ".cargo/credentials.toml": 'registries.my-own.token = "cargo-token"',
    })  # fmt: skip
    given = {"HOME": str(tmp_path), "TOKEN": "npm-token", "UV_INDEX_MY_OWN_PASSWORD": "pw"}
    monkeypatch.setattr(os, "environ", given)
    settings = IndexSettings(tmp_path / "work")
    assert settings.python.default == "https://ann:p%2Fw@a.example/s"
    assert settings.python.extra[:2] == ["https://:pw@c.example", "https://b.example"]
    assert settings.npm == {"registry": "https://n.example", "//n.example/:_authToken": "npm-token"}
    assert settings.cargo["registries"]["my-own"]["token"] == "cargo-token"
    assert settings.redact("npm-token cargo-token https://a:b@c") == "*** *** https://c"
    assert IndexSettings(tmp_path).npm == {}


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
    assert may_need_packages(Action(language, code)) == waits
