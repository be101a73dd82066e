import os
from pathlib import Path
from unittest import mock

import pytest

from codeact_cli.core.home import cache_folder
from codeact_cli.session import runtime


@pytest.fixture
def home(codeact, tmp_path):
    """The user's home folder. The engine and the cache stay where they are."""
    (folder := tmp_path / "user").mkdir()
    codeact.environment.setdefault("DOCKER_CONFIG", str(Path.home() / ".docker"))
    codeact.environment.update(HOME=str(folder), XDG_CACHE_HOME=str(cache_folder().parent))
    del codeact.environment["CODEACT_NO_SKILLS"]
    return folder


@pytest.fixture
def options(codeact):
    with mock.patch.dict(os.environ, codeact.environment):
        yield {"workspace": codeact.workspace}


@pytest.fixture
def add_feature(monkeypatch):
    """Adds a class to the features of the sessions that open in this process."""
    classes = runtime.feature_classes()
    monkeypatch.setattr(runtime, "feature_classes", lambda: classes)
    return classes.append
