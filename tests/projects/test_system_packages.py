"""`apt-get install` in mid-session. The image's own source of packages is on loopback."""

import hashlib
import io
import subprocess

import pytest

from codeact_cli.sandbox.image_sources import default_tag
from tests.harness import of_type
from tests.projects.conftest import Project
from tests.projects.registry import tarball
from tests.scripted import bash, py

CONTROL = "Package: plum\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: plum\n"


def add_debian_package(registry):
    """Its script, which needs root, writes what its program prints."""
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tarball(
            ".", {"control": CONTROL, "postinst": "#!/bin/sh\nid -u >/etc/plum"}
        ),
        "data.tar.gz": tarball(".", {"usr/bin/plum": "#!/bin/sh\ncat /etc/plum"}),
    }
    package = b"!<arch>\n"
    for name, data in members.items():
        package += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
        package += data + b"\n" * (len(data) % 2)
    about = (
        f"Filename: plum.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    )
    registry.pages |= {"/apt/plum.deb": package, "/apt/./Packages": (CONTROL + about).encode()}


@pytest.fixture
def image(engine, registry):
    source = f"deb [trusted=yes] {registry.url}/apt ./"
    steps = f"""FROM {default_tag()}
        RUN rm -f /etc/apt/sources.list.d/*; echo '{source}' >/etc/apt/sources.list"""
    made, _ = engine.images.build(fileobj=io.BytesIO(steps.encode()), rm=True)
    yield made.id
    since = ["docker", "images", "--filter", f"since={made.id}", "--format", "{{.ID}}"]
    for later in subprocess.check_output(since, text=True).split():
        if made.id in (each["Id"] for each in engine.api.history(later)):
            engine.api.remove_image(later, force=True)


@pytest.mark.timeout(600)
def test_it_keeps_variables_and_jobs_and_lasts_for_the_workspace(cli, registry, engine, image):
    project, flags = Project(cli, registry, "docker"), ["--image", image]
    add_debian_package(registry)
    missing, refused = project.launch("plum", "sudo apt-get install -y plum", flags=flags)
    assert "sudo apt-get install" in project.model.last_told(1) and "lacks plum" in project.notices
    assert "not found" in missing and "--installs allow" in refused and registry.seen == []

    seen = project.launch(
        py("kept = 7"),
        "sleep 600 & echo $! >/tmp/job",
        "sudo apt-get update -qq >/dev/null && sudo -E apt-get install -y -o a=b plum && plum",
        "kill -0 $(cat /tmp/job); apt install plum; apt-get install ./own.deb",
        py("kept"),
        flags=[*flags, "--installs", "allow"],
    )
    assert seen[2] == "Installed plum.\n0" and seen[4] == "7"
    assert seen[3].startswith("Already installed.\nE: Give up to 100 names")
    assert project.launch("plum; apt-get remove plum", flags=flags)[0].startswith("0\n")
    assert "not found" in project.launch("plum", flags=flags)[0]


def test_without_an_image_conda_forge_has_them(cli, registry, bubblewrap):
    project = Project(cli, registry, "bubblewrap")
    project.use_own_toolchains(registry)
    registry.add_conda_package("plum", "1.0", "plum")
    seen = project.launch(
        "sudo apt-get install plum && plum", "apt install fig", flags=["--installs", "allow"]
    )
    assert seen[0].endswith("plum 1.0") and "conda-forge has no package named fig" in seen[1]
    assert project.launch("plum") == ["plum 1.0"]


@pytest.mark.timeout(400)  # A machine's first run builds their layer.
def test_stock_servers_start_as_on_any_machine(engine, codeact):
    """These are Debian's own, which are fetched once, as the image is."""
    code = """sudo service postgresql start >/dev/null; sudo -u postgres psql -Atc 'select user'
sudo service nginx start >/dev/null; curl -s localhost | grep -o '<title>.*nginx'
/usr/lib/postgresql/*/bin/initdb -D /tmp/own &>/dev/null; echo $?; grep CapEff /proc/self/status"""
    install = bash("sudo apt-get install -y postgresql nginx")
    events = codeact.events(install, bash(code), "Done.", flags=["--installs", "allow"])
    lines = of_type(events, "observation")[1]["output"].splitlines()
    assert lines == ["postgres", "<title>Welcome to nginx", "0", "CapEff:\t0000000000000000"]
