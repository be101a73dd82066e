import os
import re
import signal

import pytest

from codeact_cli.sandbox.image_sources import default_tag
from tests.harness import assert_clear_failure, eventually, of_type
from tests.sandbox.conftest import open_box
from tests.scripted import bash, py

pytestmark = pytest.mark.whole


def small_image(engine):
    """One with bash and no Python. Some engines read all of an image for each layer on it."""
    bases = ("codeact-base:trixie", "debian:trixie-slim")
    return next((tag for tag in bases if engine.images.list(tag)), default_tag())


def derived_image(engine, below, name, command, changes=()):
    repository, tag = "codeact-test", f"{default_tag().partition(':')[2]}-{name}"
    if not engine.images.list(f"{repository}:{tag}"):
        container = engine.containers.run(below, ["bash", "-c", command], detach=True)
        container.wait()
        container.commit(repository, tag, changes=list(changes))
        container.remove()
    return f"{repository}:{tag}"


def test_the_container_is_locked_down(codeact, engine):
    codeact.environment["SECRET"] = "hunter2"
    seen = {}

    def inspect(_):
        seen.update(engine.api.inspect_container(codeact.containers()[0]))
        return "done"

    probe = "env; ls /sys/class/net; grep -E 'CapEff|NoNewPrivs' /proc/self/status"
    codeact.run(bash(probe), inspect, flags=["--memory", "300m", "--cpus", "0.5"])
    told, limits = codeact.model.last_told(), seen["HostConfig"]
    assert "hunter2" not in told
    assert "eth0" not in told
    assert "CapEff:\t0000000000000000\nNoNewPrivs:\t1" in told
    assert limits["NetworkMode"] == "none"
    assert (limits["Memory"], limits["NanoCpus"], limits["PidsLimit"]) == (300 << 20, 5e8, 512)
    assert codeact.containers() == []


@pytest.mark.parametrize(
    ("number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_container_outlives_a_signal(codeact, engine, number, exit_status):
    codeact.model.script = [py("open('running', 'w'); sum(range(10**13))")]
    with codeact.start("run", "task", "--json") as process:
        eventually((codeact.workspace / "running").exists)
        process.send_signal(number)
        stdout, stderr = process.communicate()
    assert process.returncode == exit_status and re.fullmatch(r"Session \S+\n", stderr)
    assert number == signal.SIGKILL or '"result", "status": "interrupted"' in stdout
    eventually(lambda: not codeact.containers())


def test_two_runs_at_once_do_not_clash(codeact, engine):
    wait_for_both = "mktemp -p .; until [ $(ls | wc -l) = 2 ]; do sleep 0.05; done"
    codeact.model.fallback = lambda r: "met" if len(r["messages"]) > 2 else bash(wait_for_both)
    runs = [codeact.start("run", "task") for _ in range(2)]
    assert [run.communicate()[0] for run in runs] == ["met\n", "met\n"]


def test_a_removed_container_is_replaced_and_nothing_runs_silently(codeact, engine):
    def remove_it(_):
        engine.api.remove_container(codeact.containers()[0], force=True)
        return bash("touch ran")

    events = codeact.events(py("x = 1"), remove_it, py("print('x' in dir())"), "done")
    _, lost, after = of_type(events, "observation")
    assert lost["status"] == "killed"
    assert "Variables" in lost["output"]
    assert after["output"] == "False\n"
    assert "sandbox was lost" in of_type(events, "notice")[0]["text"]
    assert not (codeact.workspace / "ran").exists()


async def test_a_user_unknown_to_the_image_owns_new_files(engine, tmp_path, monkeypatch):
    uid = os.getuid() or 4321
    os.chown(tmp_path, uid, -1)
    monkeypatch.setattr(os, "getuid", lambda: uid)
    async with open_box(tmp_path) as box:
        os.chown(box.sandbox.exchange.copy.root, uid, -1)  # as if that user had made the copy
        tools = "git init -q; git add .; git commit -qm a; pip --version; touch ~/a"
        await box.prints(f"set -e; touch new; {tools}", "bash")
        assert await box.prints("import getpass; getpass.getuser()") == "'codeact'"
    assert (tmp_path / "new").stat().st_uid == uid


def test_an_image_may_have_its_own_entrypoint_user_and_variables(codeact, engine):
    changes = ['ENTRYPOINT ["false"]', "USER 9", "ENV OWN=yes"]
    image = derived_image(engine, default_tag(), "own", "true", changes)
    codeact.run(bash("echo $OWN"), "done", flags=["--image", image])
    assert codeact.model.last_told().endswith("yes")


@pytest.mark.parametrize("missing", ["python", "bash"])
def test_an_unfit_image_fails_before_any_call(codeact, engine, missing):
    image = derived_image(
        engine, small_image(engine), f"no-{missing}", f"rm -f /usr/bin/{missing}*"
    )
    assert_clear_failure(codeact.run(flags=["--image", image]), 4, "needs bash and Python")
    assert (codeact.model.requests, codeact.containers()) == ([], [])


def test_without_an_engine_nothing_runs(cli):
    cli.environment["DOCKER_HOST"] = f"unix://{cli.home}/no.sock"
    done = cli.run(bash("touch ran"), flags=["--sandbox", "docker"])
    assert_clear_failure(done, 4, "No Docker engine answers")
    assert len(done.stderr.splitlines()) == 1
    assert cli.model.requests == []
