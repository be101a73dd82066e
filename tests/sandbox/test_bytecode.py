"""The guest's bytecode, which one container compiles for those that follow."""

import json

import pytest

from codeact_cli.sandbox.image_sources import default_tag
from tests.scripted import py


@pytest.fixture
def cache(cli, engine, tmp_path):
    cli.environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "CODEACT_SANDBOX": "docker"}
    return tmp_path / "cache" / "codeact" / "bytecode"


def assert_runs(cli, *flags):
    assert cli.run(py("final_answer(6 * 7)"), flags=flags).stdout == "42\n"


def test_it_is_compiled_once_and_again_if_it_is_stale_or_damaged(cli, cache):
    assert_runs(cli)
    (file,) = cache.iterdir()
    (version, compiled), written = json.loads(file.read_text()), file.stat().st_mtime_ns
    assert any("supervisor" in name for name in compiled)
    assert_runs(cli)
    assert file.stat().st_mtime_ns == written

    for content in [json.dumps(["older", dict.fromkeys(compiled, "")]), '["cut o']:
        file.write_text(content)
        assert_runs(cli)
        assert json.loads(file.read_text())[0] == version


def test_none_is_kept_from_an_image_or_a_mount_of_the_users(cli, cache, tmp_path):
    (tmp_path / "data").mkdir()
    assert_runs(cli, "--image", default_tag())
    assert_runs(cli, "--mount", f"{tmp_path / 'data'}:/data")
    assert not cache.exists()
