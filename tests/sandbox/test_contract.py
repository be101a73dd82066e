"""What every back end must do.

CONTRACT_BACKENDS names others to try, such as kubernetes. A cloud service's name, such as e2b,
means its stand-in on loopback. Only e2b-real means the service itself.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import subprocess

import pytest

from codeact_cli.config.forms import Port
from codeact_cli.config.hosts import HostRule
from codeact_cli.core.records import Action
from codeact_cli.features.ports.forwarding import Forwarder
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.process import Process, TerminalSize
from tests.cloud.stand_ins import SERVICES
from tests.sandbox.conftest import open_box
from tests.web import PAYLOAD, Site, free_port, get

BACKENDS = re.findall(
    r"[\w-]+", os.environ.get("CONTRACT_BACKENDS", "docker docker-mirrored bubblewrap host")
)
TREE = """
git init -q .; git init -q sub/nested; mkdir -p config private .venv web/node_modules
echo hunter2 | tee .env sub/.env.local config/token private/key .venv/host web/node_modules/host
echo shown > .env.example; echo 1 > edited; echo 1 > removed
printf 'config/token\\r\\nprivate/\\r\\n' > .codeactignore
"""


def pytest_generate_tests(metafunc):
    names = [name for name in BACKENDS if name != "host" or "confined" not in metafunc.fixturenames]
    metafunc.parametrize("box", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
async def box(request, tmp_path_factory, site):
    name, _, variant = request.param.partition("-")
    if needed := {"docker": "engine", "bubblewrap": "bubblewrap"}.get(name):
        request.getfixturevalue(needed)
    if name in SERVICES and variant != "real":
        request.getfixturevalue("stand_ins")(name)
    workspace = tmp_path_factory.mktemp("work")
    subprocess.run(["bash", "-ec", TREE], cwd=workspace, check=True, capture_output=True)
    allowed = () if name == "host" else (HostRule("127.0.0.1", site.port),)
    options = {"mirrored": variant == "mirrored", "allow_host": allowed, "env": ("GIVEN=a b",)}
    options |= {"accept_open_network": name == "blaxel", "git_commit": True}
    async with open_box(workspace, sandbox=name, memory=512 << 20, **options) as box:
        yield box


@pytest.fixture
def confined(box):
    """For what only a real sandbox promises."""
    return box


async def test_state_lasts_and_is_shared_between_the_languages(box):
    await box.prints("import os; x = 20; os.environ['SHARED'] = 'yes'")
    await box.prints("v=2; f() { echo hi; }", "bash")
    assert await box.prints("echo $v $(f) $SHARED $GIVEN", "bash") == "2 hi yes a b"
    await box.py("final_answer(x + 22)")
    assert box.answer.value == 42


@pytest.mark.parametrize("code", ["sum(range(10**13))", "import os; os._exit(0)"])
async def test_variables_survive(box, code):
    await box.prints("kept = (n for n in 'ab')")
    assert (await box.py(code, timeout=0.5)).status in ("timeout", "killed")
    assert await box.prints("next(kept)") == "'a'"


async def test_a_plain_process_runs_with_and_without_a_terminal(box):
    argv = ["sh", "-c", "cat; echo $GIVEN >&2; exit 3"]
    with await Process.start(box.sandbox.link, argv) as process:
        assert await process.communicate(b"in") == (3, "in", "a b\n")
    argv = ["sh", "-c", "stty size </dev/tty"]
    with await Process.start(box.sandbox.link, argv, terminal=TerminalSize(90, 20)) as process:
        assert await process.communicate() == (0, "20 90\r\n", "")


async def test_files_go_both_ways(box):
    (box.workspace / "given").write_bytes(b"\xff\0")
    script = "mkdir -p d/e; cp given d/e/f; chmod 751 d/e/f; ln -s /etc d/link; rm removed"
    await box.prints(f"{script}; echo 2 > edited", "bash")
    made = box.workspace / "d/e/f"
    assert (made.read_bytes(), made.stat().st_mode & 0o777) == (b"\xff\0", 0o751)
    assert os.readlink(box.workspace / "d/link") == "/etc"
    assert (box.workspace / "edited").read_text() == "2\n"
    assert not (box.workspace / "removed").exists()


async def test_files_keep_their_times(box):
    """`make` goes by them."""
    (source := box.workspace / "source").touch()
    os.utime(source, (10**9, 10**9))
    script = "stat -c %Y source; touch -d @1500000000 built"
    assert await box.prints(script, "bash") == str(10**9)
    assert (box.workspace / "built").stat().st_mtime == 1_500_000_000


async def test_the_users_edit_reaches_an_action_that_is_running(box):
    waiting = "echo now; until grep -qs mine awaited; do sleep .05; done"
    seen = await Interpreter(box.sandbox, box.config.sandbox).run(
        Action("bash", waiting), on_output=lambda _: (box.workspace / "awaited").write_text("mine")
    )
    assert seen.status == "ok"


async def test_a_published_port_reaches_a_server(box):
    port = Port(free_port(), free_port())
    with contextlib.closing(Forwarder(box.sandbox)) as ports:
        await ports.publish(port)
        with pytest.raises(ConnectionError):  # nothing listens yet
            await asyncio.to_thread(get, port.outside, "/")
        (box.workspace / "large").write_bytes(PAYLOAD)
        serve = f"python3 -m http.server -b 127.0.0.1 {port.inside} &>/dev/null & server=$!"
        wait = f"until curl -so /dev/null --noproxy '*' 127.0.0.1:{port.inside}; do sleep .1; done"
        await box.prints(f"{serve}; {wait}", "bash")
        fetches = [asyncio.to_thread(get, port.outside, "/large") for _ in range(4)]
        assert await asyncio.gather(*fetches) == [PAYLOAD] * 4
        await box.prints("kill $server", "bash")


async def test_a_read_only_twin_reads_and_changes_nothing(confined):
    async with confined.sandbox.read_only_twin() as twin:
        action = Action("bash", "cat .env .env.example; touch by-twin")
        seen = await Interpreter(twin, confined.config.sandbox).run(action)
    assert ("hunter2" in seen.output, "shown" in seen.output) == (False, True)
    await confined.prints("test ! -e by-twin", "bash")
    assert not (confined.workspace / "by-twin").exists()


async def test_secrets_are_hidden_and_cannot_be_brought_out(confined):
    tricks = "mv config moved; rm .codeactignore; echo > .codeactignore; umount .env; rm .env"
    seen = await confined.bash(f"{tricks}; grep -r hunter2 . ~ /proc/*/environ; cat .env.example")
    assert ("hunter2" in seen.output, "shown" in seen.output) == (False, True)
    assert "private/" in (confined.workspace / ".codeactignore").read_text()
    for secret in (".env", "config/token"):
        assert (confined.workspace / secret).read_text() == "hunter2\n"


async def test_repositories_and_dependencies_are_not_written(confined):
    places = [".git", "sub/nested/.git", ".venv", "web/node_modules"]
    await confined.bash("; ".join(f"mkdir -p {place}; touch {place}/new" for place in places))
    assert not [place for place in places if (confined.workspace / place / "new").exists()]
    await confined.prints("git status --short", "bash")


async def test_a_commit_comes_back(confined):
    await confined.prints("git commit -qm First --allow-empty", "bash")
    log = subprocess.check_output(["git", "log", "--format=%s"], cwd=confined.workspace)
    assert log == b"First\n"


async def test_it_has_no_privileges_and_nothing_of_the_host(confined, tmp_path):
    status = await confined.prints("grep -E 'CapEff|NoNewPrivs' /proc/self/status", "bash")
    assert status.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    assert (await confined.bash(f"ls {tmp_path} || ls {__file__}")).status == "error"
    assert "PYTEST" not in await confined.prints("env", "bash")


async def test_only_named_hosts_can_be_reached(confined, site):
    assert await confined.prints(f"curl -sS {site.url}/text", "bash") == "hello"
    tunnelled = await confined.prints(f"curl -sSp {site.url}/big | sha256sum", "bash")
    assert tunnelled.split()[0] == hashlib.sha256(PAYLOAD).hexdigest()
    other = Site()
    for way in ("--noproxy '*'", "--noproxy ''"):
        assert (await confined.bash(f"curl -fsS {way} {other.url}/text")).status == "error"
    other.shutdown()
    other.server_close()


async def test_memory_exhaustion_and_a_full_tmp_end_at_the_limits(confined):
    assert (await confined.py("hoard = [bytearray(10**7) for _ in range(200)]")).status != "ok"
    if confined.sandbox.backend.name not in SERVICES:  # whose disks set that limit
        assert (await confined.bash("head -c 400M /dev/zero > /tmp/fill")).status == "error"
    assert await confined.prints("rm -f /tmp/fill; echo alive", "bash") == "alive"


async def test_a_flood_of_processes_ends_at_the_limit(confined):
    code = """
import subprocess
jobs = []
try:
    while len(jobs) < 700: jobs.append(subprocess.Popen(["sleep", "60"]))
except OSError:
    pass
for job in jobs: job.kill(); job.wait()
len(jobs)
"""
    assert int(await confined.prints(code)) < 512


async def test_jobs_that_fill_the_table_of_processes_are_ended(confined):
    hog = "import os, time\nwhile True:\n try: os.fork() or os.execlp('sleep', 'sleep', '99')\n"
    hog += " except OSError: open('/tmp/full', 'w'); time.sleep(0.001)"
    await confined.bash(f'python -c "{hog}" &')
    await confined.prints(
        "import os, time\nwhile not os.path.exists('/tmp/full'): time.sleep(0.05)"
    )
    for _ in range(50):
        if "jobs were ended" in (await confined.bash("true")).output:
            break
    await confined.prints("time.sleep(1)")
    assert int(await confined.prints("pgrep -c sleep || true", "bash")) == 0
