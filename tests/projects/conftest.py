import os
import subprocess
from pathlib import Path

import pytest
import trustme

from codeact_cli.core import home
from codeact_cli.features.projects.cache import toolchains_folder
from tests.harness import of_type
from tests.projects.registry import Registry
from tests.scripted import bash


@pytest.fixture
def registry():
    server = Registry()
    yield server
    server.stop()


@pytest.fixture
def private(project):
    """An index behind TLS and a login. The test names it in the user's settings."""
    (authority := trustme.CA()).cert_pem.write_to_path(project.user / "authority.pem")
    project.codeact.environment["SSL_CERT_FILE"] = str(project.user / "authority.pem")
    server = Registry(authority)
    server.login = "ann:made-up-secret"
    yield server
    server.stop()


@pytest.fixture
def elsewhere():
    """An index that the user has not chosen."""
    server = Registry()
    yield server
    server.stop()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


class Project:
    """A workspace whose user has a cache of their own, and every index on loopback."""

    def __init__(self, codeact, registry, backend):
        self.codeact, self.model = codeact, codeact.model
        self.user = codeact.home.with_name("user")
        self.cache = self.user / "cache/codeact"
        self.cache.mkdir(parents=True)
        (self.cache / "environments").symlink_to(home.cache_folder() / "environments")
        (self.cache / "toolchains").symlink_to(toolchains_folder())
        (self.cache / "projects").mkdir()
        (self.cache / "projects/swept").touch()  # The machine's own toolchains are not to be swept.
        own = f'own.registry = "sparse+{registry.url}/crates/"'
        (self.user / "config.toml").write_text(f'[source]\ncrates-io.replace-with = "own"\n{own}')
        codeact.environment |= {
            "CODEACT_SANDBOX": backend,
            "CODEACT_PREPARE": "auto",
            "HOME": str(self.user),
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker")),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            "XDG_CACHE_HOME": str(self.cache.parent),
            "XDG_CONFIG_HOME": str(self.user),
            "CARGO_HOME": str(self.user),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{registry.url}/simple",
            "GOPROXY": f"{registry.url}/go",
            "GOSUMDB": "off",
            "npm_config_registry": f"{registry.url}/npm/",
        }

    @property
    def root(self):
        return self.codeact.workspace

    def write(self, files):
        write_files(self.root, files)

    def set_up(self, files):
        """Write the user's own settings."""
        write_files(self.user, files)

    def use_own_toolchains(self, registry):
        """They come from the registry, and stay out of the machine's cache."""
        (self.cache / "toolchains").unlink()
        self.codeact.environment["CONDA_CHANNEL_ALIAS"] = f"{registry.url}/conda"

    def git(self, *arguments, cwd=None):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(
            ["git", *author, *arguments], cwd=cwd or self.root, check=True, capture_output=True
        )

    def files(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))

    def launch(self, *script, flags=()):
        """A line without a fence is bash. Return what each action printed."""
        replies = [bash(x) if isinstance(x, str) and x[0] != "`" else x for x in script]
        events = self.codeact.events(*replies, "Done.", flags=flags)
        assert events[-1]["status"] == "answered", events
        self.notices = "\n".join(event["text"] for event in of_type(events, "notice"))
        return [event["output"].strip() for event in of_type(events, "observation")]


@pytest.fixture
def project(cli, registry, any_sandbox):
    return Project(cli, registry, any_sandbox)


@pytest.fixture(params=["docker", "bubblewrap"])
def on_each(request, cli, registry):
    request.getfixturevalue("engine" if request.param == "docker" else "bubblewrap")
    return Project(cli, registry, request.param)
