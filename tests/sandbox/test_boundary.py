import shutil
import zipfile

import pytest

from tests.harness import assert_clear_failure, of_type
from tests.sandbox.test_container import derived_image, small_image
from tests.scripted import bash, py

pytestmark = pytest.mark.whole


def test_the_host_reads_nothing_hidden_and_follows_no_link_out(codeact, tmp_path):
    for secret in (tmp_path / "outside", codeact.workspace / ".env"):
        secret.write_text("hunter2")
    (codeact.workspace / "AGENTS.md").symlink_to(".env")
    (codeact.workspace / "data.csv").symlink_to(tmp_path / "outside")
    for flags in (["--coaching", "on"], ["--copy"]):
        codeact.run(
            bash("cat .env data.csv"), "ok", "ok", task="see .env and data.csv", flags=flags
        )
        codeact.model.script.clear()
    assert "hunter2" not in str(codeact.model.requests)
    stored = [path for path in codeact.home.rglob("*") if path.is_file() and not path.is_symlink()]
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]
    codeact.run(bash("cat .env"), "ok", flags=["--unhide", ".env"])
    assert "hunter2" in codeact.model.last_told()


def test_read_only_mounts(codeact, tmp_path):
    for name in ("seen", "written"):
        (tmp_path / name).mkdir()
    mounts = ["--mount", tmp_path / "seen:/seen", "--mount", tmp_path / "written:/written:rw"]
    codeact.run(bash("touch a /seen/a /written/a"), "ok", flags=["--read-only", *mounts])
    assert {path.parent.name for path in tmp_path.rglob("a")} == {"written"}


def test_a_home_folder_is_the_workspace_only_if_it_is_named(codeact):
    codeact.environment.setdefault("XDG_CACHE_HOME", f"{codeact.environment['HOME']}/.cache")
    codeact.environment["HOME"] = str(codeact.workspace)
    (codeact.workspace / "diary").touch()
    assert "empty temporary folder" in codeact.run("ok").stderr
    assert "diary" not in codeact.model.everything_told()
    codeact.run("ok", flags=["-C", "."])
    assert "diary" in codeact.model.everything_told()


def test_a_copy_changes_nothing_until_it_is_applied(codeact):
    for name in ("a", "b", ".codeactignore"):
        (codeact.workspace / name).write_text("old\n")
    done = codeact.run(bash("echo new | tee a b c .codeactignore"), "ok", flags=["--copy"])
    assert "-old\n+new" in done.stderr
    assert not (codeact.workspace / "c").exists()
    codeact.run(bash("cat c; echo newer > c"), "ok", flags=["-c"])
    assert codeact.model.last_told().endswith("new")

    (codeact.workspace / "b").write_text("mine\n")
    assert "edited since: b" in codeact("apply").stderr
    (codeact.workspace / "b").write_text("old\n")
    assert codeact("apply").returncode == 0
    contents = {path.name: path.read_text().strip() for path in codeact.workspace.iterdir()}
    assert contents == {"a": "new", "b": "new", "c": "newer", ".codeactignore": "old"}
    codeact("apply", "--discard")
    assert codeact("diff").stdout == ""


@pytest.fixture(params=["docker", "bubblewrap"])
def building(request, codeact):
    request.getfixturevalue("engine" if request.param == "docker" else "bubblewrap")
    codeact.environment["CODEACT_SANDBOX"] = request.param
    yield codeact
    for made in filter(None, [getattr(codeact, "made", None)]):
        if request.param == "docker":
            request.getfixturevalue("engine").api.remove_image(made)
        else:
            shutil.rmtree(made)


@pytest.mark.timeout(600)  # it builds two layers on the whole image
def test_with_and_setup_are_built_once(building, tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "tiny_dist-1-py3-none-any.whl", "w") as archive:
        for name, text in {
            "tinymod.py": "VALUE = 7",
            "tiny_dist-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny-dist\nVersion: 1",
            "tiny_dist-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
            "tiny_dist-1.dist-info/RECORD": "",
        }.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    (building.workspace / "yarn.lock").write_text(str(tmp_path))
    flags = ["--with", wheel, "--setup", "mkdir node_modules; cp yarn.lock node_modules/made"]
    first = building("sandbox", "build", *flags)
    building.made = first.stdout.strip()
    code = "import tinymod; final_answer([tinymod.VALUE, open('node_modules/made').read()])"
    done = building.run(py(code), flags=[*flags, "--imports", "strict"])
    assert done.stdout == f'[7, "{tmp_path}"]\n'
    assert ("once" in first.stderr, "once" in done.stderr) == (True, False)
    assert [path.name for path in building.workspace.iterdir()] == ["yarn.lock"]


def test_a_failed_setup_says_why_before_any_call(codeact, engine):
    flags = ["--image", small_image(engine), "--setup", "echo no such tool; false"]
    assert_clear_failure(codeact.run(flags=flags), 4, "no such tool")
    assert not codeact.model.requests


def test_auto_falls_back_on_bubblewrap_and_never_on_the_host(cli, bubblewrap):
    cli.environment["DOCKER_HOST"] = f"unix://{cli.home}/no.sock"
    seen = cli.events("ok")
    assert seen[0]["sandbox"] == "bubblewrap"
    assert "bubblewrap" in of_type(seen, "notice")[0]["text"]
    cli.environment["PATH"] = str(cli.home)
    assert_clear_failure(cli.run(), 4, "start Docker", "install bubblewrap")


def test_the_host_back_end_warns(cli):
    assert "no sandbox" in cli.run("ok", flags=["--sandbox", "host"]).stderr


@pytest.mark.parametrize("flood", ["cat /dev/urandom", r"printf '\0\0\0\0\2\177\0\0\0'; sleep 99"])
def test_a_guest_that_sends_garbage_is_stopped(codeact, engine, flood):
    fake = f"cd /usr/local/bin; cat >python3 <<'END'\n#!/bin/bash\n{flood}\nEND\nchmod +x python3"
    image = derived_image(engine, small_image(engine), f"garbage-{len(flood)}", fake)
    assert_clear_failure(codeact.run(flags=["--image", image]), 4, "did not start")
    assert not codeact.containers()
