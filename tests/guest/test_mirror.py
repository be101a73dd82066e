"""The guest's end of a mirror, by itself."""

import os

import pytest

from codeact_cli.guest.mirror import Mirror


@pytest.mark.parametrize("is_heard", [True, False])
def test_a_change_is_found_even_where_the_kernel_tells_of_none(tmp_path, monkeypatch, is_heard):
    with monkeypatch.context() as patch:
        if not is_heard:
            patch.setattr(os, "utime", lambda _: None)
        mirror = Mirror(str(tmp_path), (".venv",))
    assert mirror._scanner.watcher.is_on == is_heard
    (tmp_path / ".venv").mkdir()
    assert not mirror.has_changes()
    (tmp_path / "new").touch()
    assert mirror.has_changes()
