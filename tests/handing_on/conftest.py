import contextlib

import pytest

from tests.handing_on.forge import TOKEN, Forge
from tests.sandbox.test_git import settings, sh  # noqa: F401
from tests.terminal.conftest import repl, terminal  # noqa: F401
from tests.verify.conftest import CODE, TESTS, write


@pytest.fixture
def shop(cli):
    write(cli.workspace, {"calc.py": CODE, "test_calc.py": TESTS, ".gitignore": ".env\nbuild/\n"})
    sh(cli.workspace, "git init -qb main; git add .; git commit -qm Start")
    return cli.workspace


@pytest.fixture
def forge(shop, settings, tmp_path, monkeypatch):  # noqa: F811
    """The shop's `origin`, whose token is in the user's credential store."""
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.closing(Forge(tmp_path / "forge")) as server:
        (store := tmp_path / "logins").write_text(f"https://ann:{TOKEN}@{server.host}\n")
        with settings.open("a") as file:
            file.write(f"[credential]\nhelper = store --file {store}\n")
            file.write(f"[http]\nsslCAInfo = {server.folder}/authority.pem\n")
        sh(shop, f"git remote add origin {server.url}; git push -qu origin main")
        server.requests.clear()
        yield server
