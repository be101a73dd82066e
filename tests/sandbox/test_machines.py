"""Machines that differ from the usual one. Each of these leads to the real engine or bubblewrap."""

import hashlib
import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.errors import NoEngineError
from codeact_cli.sandbox import bundle
from codeact_cli.sandbox.backends.bubblewrap import jail
from codeact_cli.sandbox.backends.docker import DockerBackend
from codeact_cli.sandbox.backends.docker import engine as engines
from tests.harness import COMMAND, assert_clear_failure, eventually
from tests.sandbox.conftest import open_box
from tests.sandbox.test_container import small_image
from tests.scripted import bash

pytestmark = pytest.mark.whole


def put_on_path(cli, name, script):
    (program := cli.home / name).write_text(f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)
    cli.environment["PATH"] = f"{cli.home}:{cli.environment['PATH']}"


def write_context(folder, name, address):
    meta = folder / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
    meta.mkdir(parents=True)
    described = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": address}}}
    (meta / "meta.json").write_text(json.dumps(described))


@pytest.fixture
def own_docker_config(cli):
    cli.environment.pop("DOCKER_HOST", None)
    cli.environment.update(DOCKER_CONFIG=str(cli.home), CODEACT_SANDBOX="docker")
    return cli.home


@pytest.fixture
def claims(engine, monkeypatch):
    """What the engine is to say of itself."""
    info = engine.info()
    monkeypatch.setattr(engines.Client, "info", lambda _: info)
    return info


def test_a_context_is_followed_and_never_taken_from_the_workspace(cli, engine, own_docker_config):
    cli.environment["DOCKER_CONTEXT"] = "mine"
    write_context(cli.workspace, "mine", engine.address)
    assert_clear_failure(cli.run(), 4, "context mine is missing", "docker context ls")
    write_context(own_docker_config, "mine", engine.address)
    assert cli.run("ok").stdout == "ok\n"


def test_no_other_engine_takes_the_place_of_the_chosen_one(cli, engine, own_docker_config):
    write_context(own_docker_config, "stopped", f"unix://{cli.home}/no.sock")
    (own_docker_config / "config.json").write_text('{"currentContext": "stopped"}')
    assert_clear_failure(cli.run(), 4, "no.sock (from the context stopped)")


def test_podmans_socket_is_found_and_a_dead_one_passed_over(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "_DEFAULT", f"unix://{tmp_path}/no.sock")
    monkeypatch.setattr(os, "environ", {"XDG_RUNTIME_DIR": tmp_path, "DOCKER_CONFIG": tmp_path})
    (tmp_path / "docker.sock").touch()
    (tmp_path / "podman").mkdir()
    (tmp_path / "podman/podman.sock").symlink_to(engine.address.removeprefix("unix://"))
    assert engines.connect().address == f"unix://{tmp_path}/podman/podman.sock"


def test_an_ssh_engine_is_reached_through_the_users_ssh(cli, engine):
    login = "while [ $1 != -- ]; do shift; done; [ $2 = ssh://me@far:22 ] && shift 2"
    put_on_path(cli, "ssh", f'{login} && DOCKER_HOST={engine.address} exec "$@"; echo No key. >&2')
    cli.environment.update(DOCKER_HOST="ssh://me@far:22", CODEACT_SANDBOX="docker")
    done = cli.run(bash("echo made > f"), "ok", flags=["--quiet"])
    assert (done.stderr, (cli.workspace / "f").read_text()) == ("", "made\n")
    cli.environment["DOCKER_HOST"] = "ssh://stranger@far"
    assert_clear_failure(cli.run(), 4, "No key", "without a prompt")


def test_an_engine_that_sees_other_files_gets_a_copy(cli, engine, bubblewrap, tmp_path):
    """As from a container that has the engine's socket: the same paths are other folders."""
    (ours := tmp_path / "ours").mkdir()
    (cli.workspace / "theirs").touch()
    (cache := tmp_path / "cache").mkdir()
    cli.environment.update(XDG_CACHE_HOME=str(cache), CODEACT_SANDBOX="docker")
    inside = ["--dev-bind", "/", "/", "--unshare-uts", "--hostname", "inside", "--tmpfs", cache]
    cli.model.script = [bash("touch made; ls"), "ok"]
    done = cli(*inside, "--bind", ours, cli.workspace, COMMAND, "run", "task", command="bwrap")
    assert "copied in and back" in done.stderr
    assert "theirs" not in cli.model.last_told()
    assert (os.listdir(ours), os.listdir(cli.workspace)) == (["made"], ["theirs"])


async def test_an_engine_in_a_virtual_machine_mounts_what_it_shares(claims, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    claims["Name"] = f"not-{socket.gethostname()}"
    backend = DockerBackend(SandboxConfig(network="full"), [], lambda _: None)
    assert (backend.mounts_workspace, backend.shares_loopback) == (True, False)


async def test_an_engine_without_cgroups_still_limits_each_process(claims, tmp_path):
    claims.update(MemoryLimit=False, PidsLimit=False, CpuCfsQuota=False)
    async with open_box(tmp_path, memory=300 << 20) as box:
        assert "MemoryError" in (await box.py("bytearray(400 << 20)")).output
    findings = DockerBackend.examine(box.config.sandbox)
    assert [f.subject for f in findings if f.verdict == "warning"] == ["memory", "processes", "CPU"]


@pytest.mark.parametrize(
    ("option", "setting", "wanted"),
    [("selinux", "SecurityOpt", "label=disable"), ("rootless", "User", "0:0")],
)
async def test_an_engines_security_options(
    engine, claims, tmp_path, monkeypatch, option, setting, wanted
):
    claims["SecurityOptions"] = [f"name={option}"]
    monkeypatch.setattr(os, "getgid", lambda: 4321)
    async with open_box(tmp_path) as box:
        (found,) = engine.api.containers(filters={"volume": str(tmp_path)})
        seen = engine.api.inspect_container(found["Id"])
        assert wanted in {**seen["Config"], **seen["HostConfig"]}[setting]
        await box.prints("touch written", "bash")


def test_a_build_needs_no_credential_helper(cli, engine, own_docker_config):
    (own_docker_config / "config.json").write_text('{"credsStore": "absent"}')
    cli.environment["DOCKER_HOST"] = engine.address
    flags = ["--image", small_image(engine), "--setup", "echo it ran; false"]
    assert_clear_failure(cli("sandbox", "build", *flags), 4, "it ran")
    done = cli.run(flags=["--image", "registry.invalid/none"])
    assert_clear_failure(done, 4, "docker-credential-absent", "Install that helper")


def test_a_cache_that_cannot_be_written_stops_only_what_needs_it(cli, engine, bubblewrap):
    cli.environment["XDG_CACHE_HOME"] = "/dev/null/cache"
    assert_clear_failure(cli.run(flags=["--sandbox", "bubblewrap"]), 4, "set XDG_CACHE_HOME")
    assert cli.run("ok", flags=["--sandbox", "docker"]).stdout == "ok\n"


def test_a_bubblewrap_without_the_newer_options(cli, bubblewrap):
    real, newer = shutil.which("bwrap"), "--size|--disable-userns"
    usage = f"[ $1 = --help ] && {{ {real} --help | grep -vE -e '{newer}'; exit; }}"
    refusal = f'for word; do case $word in {newer}) exit 1;; esac; done; exec {real} "$@"'
    put_on_path(cli, "bwrap", f"{usage}\n{refusal}")
    assert cli.run(bash("touch /tmp/a made"), "ok", flags=["--sandbox", "bubblewrap"]).stdout
    assert (cli.workspace / "made").exists()


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "bwrap-userns-restrict"),
        ("user/max_user_namespaces", 0, "sysctl user.max_user_namespaces"),
    ],
)
def test_what_forbids_bubblewrap_is_named(cli, monkeypatch, setting, value, remedy):
    (path := Path(cli.home, setting)).parent.mkdir()
    path.write_text(f"{value}\n")
    put_on_path(cli, "bwrap", "echo 'bwrap: no permission' >&2; exit 1")
    monkeypatch.setenv("PATH", cli.environment["PATH"])
    monkeypatch.setattr(jail, "_SYSCTL", cli.home)
    monkeypatch.setattr(jail, "knows", lambda _: False)
    with pytest.raises(NoEngineError, match=f"no permission.*{remedy}"):
        jail.check_usable()


def test_the_host_back_end_keeps_secrets_back_unless_they_are_named(cli):
    secrets = ["ANTHROPIC_AUTH_TOKEN", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"]
    cli.environment.update(dict.fromkeys(secrets, "hunter2"), GH_TOKEN="given", TOKENS="plain")
    done = cli.run(bash("env"), "ok", flags=["--sandbox", "host", "--env", "GH_TOKEN"])
    told = cli.model.last_told()
    assert ("hunter2" in told, "=given" in told, "=plain" in told) == (False, True, True)
    assert f"Only --env would give it {', '.join(sorted(secrets))}." in done.stderr


async def test_the_host_back_end_without_what_only_linux_has(tmp_path, monkeypatch):
    files = bundle._guest_files()
    elsewhere = files["_codeact/processes.py"].replace('sys.platform == "linux"', "False")
    assert elsewhere not in files.values()
    files = {**files, "_codeact/processes.py": elsewhere}
    monkeypatch.setattr(bundle, "_guest_files", lambda: files)
    async with open_box(tmp_path, sandbox="host") as box:
        await box.prints("import os; kept = 1")
        job = "os.system('trap \"touch interrupted; exit\" INT; sleep 60')"
        assert (await box.py(job, timeout=1)).status != "ok"
        eventually((tmp_path / "interrupted").exists)
        for _ in range(2):  # the second is no child of the supervisor
            assert (await box.py("os._exit(1)")).status == "killed"
        assert await box.prints("kept") == "1"


def test_a_batch_is_not_held_to_the_few_open_files_that_macos_allows(cli):
    tasks = (json.dumps({"id": number, "task": "Wait."}) for number in range(6))
    (cli.home / "tasks").write_text("\n".join(tasks))
    cli.model.fallback = "ok"
    batch = ["batch", cli.home / "tasks", "-o", cli.home / "out", "--jobs", 6, "--sandbox", "host"]
    done = cli("-c", 'ulimit -Sn 20; exec "$@"', "bash", COMMAND, *batch, command="bash")
    assert (done.returncode, len(cli.model.requests)) == (0, 6), done.stderr
