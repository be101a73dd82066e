"""Real servers, from images and from packages, beside real sessions."""

import contextlib
import json
import os
import random
import socket
import time

import pytest

from codeact_cli.features.projects.toolchains import WantedTool
from codeact_cli.sandbox.backends.docker.engine import OWNER
from codeact_cli.sandbox.image_sources import default_tag
from tests import prefetch
from tests.harness import eventually, of_type
from tests.scripted import bash, py
from tests.terminal.conftest import Terminal
from tests.web import free_port

pytestmark = pytest.mark.slow
ALLOW = ["--services", "allow"]


@pytest.fixture(scope="module")
def absent():
    """A registry at which nothing answers, so that no image can be had."""
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def web_image(engine):
    """It has a volume, and serves its /etc on port 8080."""
    made = engine.containers.create(default_tag(), "true")
    command = json.dumps(["python3", "-m", "http.server", "8080", "-d", "/etc"])
    changes = ["VOLUME /data", "EXPOSE 8080", f"CMD {command}"]
    made.commit("codeact-test-web", str(os.getpid()), changes=changes)
    made.remove()
    yield (tag := f"codeact-test-web:{os.getpid()}")
    engine.images.remove(tag, force=True)


def compose(codeact, **services):
    (codeact.workspace / "compose.yaml").write_text(json.dumps({"services": services}))


def outputs(codeact, *actions, flags=ALLOW):
    seen = of_type(codeact.events(*actions, "Done.", flags=flags), "observation")
    return [each["output"].strip() for each in seen]


def test_each_tree_is_verified_with_services_of_its_own(codeact, absent):
    prefetch.tools(WantedTool("redis-server", "7"))
    compose(codeact, cache={"image": f"{absent}/redis:7"})
    count = "redis-cli -h cache incr runs"
    flags = [*ALLOW, "--verify", "auto", "--verify-with", f"test $({count}) = 1"]
    events = codeact.events(bash(f"{count}; touch a.py"), "Done.", flags=flags)
    assert "passes now, and passed before" in of_type(events, "verified")[0]["summary"]


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap"])
def test_postgres_and_redis_come_from_packages(codeact, absent, sandbox, request):
    request.getfixturevalue("engine" if sandbox == "docker" else sandbox)
    prefetch.tools(WantedTool("postgresql", "16"))
    prefetch.tools(WantedTool("redis-server", "7"))
    (codeact.workspace / ".env").write_text("PASSWORD=made-up-secret\n")
    (codeact.workspace / ".env.example").write_text("PASSWORD=example\n")
    (codeact.workspace / "init.sql").write_text("create table t as select 42;")
    with socket.create_server(("127.0.0.1", 0)) as users_own:
        port = users_own.getsockname()[1]
        settings = {
            "POSTGRES_USER": "shop",
            "POSTGRES_PASSWORD": "$PASSWORD",
            "POSTGRES_DB": "rows",
        }
        db = {"image": f"{absent}/postgres:16-alpine", "environment": settings}
        db |= {
            "ports": [f"{port}:5432"],
            "volumes": ["./init.sql:/docker-entrypoint-initdb.d/1.sql"],
        }
        compose(codeact, db=db, cache={"image": f"{absent}/redis:7", "command": "--requirepass x"})
        code = f"""
psql postgres://shop:example@db/rows -Atc 'select * from t'
psql postgres://shop:example@localhost:{port}/rows -Atc 'show server_version_num' | cut -c1-2
psql postgres://shop:wrong@db/rows -c '' 2>&1 | grep -o 'authentication failed'
REDISCLI_AUTH=x redis-cli -h cache ping; redis-cli ping
"""
        (seen,) = outputs(codeact, bash(code), flags=[*ALLOW, "--sandbox", sandbox])
    assert seen.splitlines() == [
        "42",
        "16",
        "authentication failed",
        "PONG",
        "NOAUTH Authentication required.",
    ]
    told = codeact.model.everything_told()
    assert "settings from .env.example" in told and "made-up-secret" not in told


def test_mysql_comes_from_a_package_with_its_users(codeact, absent):
    prefetch.tools(WantedTool("mysql-server", "8"), WantedTool("mysql-client"))
    settings = ["MARIADB_DATABASE=rows", "MARIADB_USER=shop", "MARIADB_PASSWORD=it's"]
    compose(codeact, db={"image": f"{absent}/mariadb:11", "environment": settings})
    (seen,) = outputs(
        codeact, bash("""MYSQL_PWD="it's" mysql -h db -ushop rows -Nse 'select 42'""")
    )
    assert seen.startswith("42") and "MySQL 8 stands in" in seen


def test_images_answer_by_name_reach_each_other_and_nothing_else(engine, codeact, web_image):
    fetch = "curl -s web:8080/own.conf >/etc/got; ip -br link >/etc/links; ls /workspace >/etc/ls"
    other = {"image": default_tag(), "depends_on": ["web"], "expose": [9090]}
    other["command"] = ["sh", "-c", f"{fetch}; exec python3 -m http.server 9090 -d /etc"]
    web = {"image": web_image, "ports": ["81:8080"], "volumes": ["./own.conf:/etc/own.conf"]}
    web |= {"privileged": True, "healthcheck": {"test": "touch /etc/checked"}}
    (codeact.workspace / "own.conf").write_text("mine\n")
    compose(codeact, web=web, twin={"image": web_image}, other=other)
    code = """curl -s localhost:81/own.conf; curl -s --noproxy '*' other:9090/{got,ls}
curl -so /dev/null -w '%{http_code} ' web:8080/checked twin:8080/checked -o /dev/null
curl -s other:9090/links | grep -v DOWN | cut -d' ' -f1"""
    (seen,) = outputs(codeact, bash(code))
    assert seen.splitlines() == ["mine", "mine", "200 404 lo"]
    assert not engine.containers.list(all=True, filters={"ancestor": web_image})


def test_a_service_that_fails_is_reported_with_its_log(engine, codeact, web_image, absent):
    broken = {"image": web_image, "command": ["sh", "-c", "echo no room; exit 3"]}
    compose(codeact, broken=broken, mail={"image": f"{absent}/mail"})
    (seen,) = outputs(codeact, py("print('ran')"))
    assert seen.startswith("ran") and "broken failed: it ended with status 3. no room" in seen
    assert "mail failed: Docker could not pull" in seen


@pytest.mark.parametrize(
    ("flags", "words"),
    [([], "--services allow"), ([*ALLOW, "--network", "full"], "cannot run with --network full")],
)
def test_both_are_told_why_nothing_starts(codeact, absent, flags, words):
    compose(codeact, db={"image": f"{absent}/postgres"})
    assert words in codeact.run("Done.", flags=flags).stderr
    assert words in codeact.model.everything_told()


def test_always_covers_the_file_as_it_was_and_data_outlasts_a_reset(engine, codeact, web_image):
    compose(codeact, web={"image": web_image})
    terminal, look = Terminal(codeact, columns=200), "curl -sI web:8080 | head -1"
    with contextlib.closing(terminal.process):
        terminal.shows("Let the services of compose.yaml (web) start?")
        terminal.enter("a", then="context")
        terminal.enter(f"!{look}", then="200 OK")
        (first,) = engine.containers.list(filters={"ancestor": web_image})
        terminal.enter("/reset")
        terminal.enter(f"!{look}", then="200 OK")
        assert engine.containers.list(filters={"ancestor": web_image}) == [first]
        terminal.press("\x04")
        terminal.shows("These services end, with their data: web.")
        terminal.exit_status()
    assert "200 OK" in outputs(codeact, bash(look), flags=[])[0]
    compose(codeact, web={"image": web_image, "command": "edited"})
    assert "Without a yes" in codeact.run("Done.").stderr


def test_nothing_is_left_after_a_kill(engine, codeact, web_image):
    def left():
        everything = engine.api.containers(all=True, filters={"label": OWNER})
        volumes = {volume.name for volume in engine.volumes.list()} - earlier
        return [each["Id"] for each in everything if each["Labels"][OWNER]] or volumes

    earlier = {volume.name for volume in engine.volumes.list()}
    compose(codeact, web={"image": web_image})
    codeact.model.fallback = bash("curl -s web:8080; touch up; sleep 600")
    lasts, moments = 0, random.Random(7)
    for number in range(21):
        with codeact.start("run", "go", *ALLOW) as process:
            started = time.monotonic()
            if number:
                time.sleep(moments.uniform(0.3, 1) * lasts)
            else:
                eventually((codeact.workspace / "up").exists)
                assert left()
                lasts = time.monotonic() - started
            process.kill()
    eventually(lambda: not left())
