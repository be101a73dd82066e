import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from codeact_cli.sandbox.backends.docker.image_cache import default_tag
from tests.scripted import py

pytestmark = pytest.mark.whole

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_works_outside_the_checkout(codeact, tmp_path):
    def call(*command):
        return subprocess.check_output(command, text=True, cwd=tmp_path).strip()

    subprocess.check_call(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT
    )
    venv.create(environment := tmp_path / "venv")
    python, (wheel,) = environment / "bin" / "python", tmp_path.glob("*.whl")
    call(
        sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-deps", "-p", python, wheel
    )
    # The dependencies are borrowed. As a plain path, this does not bring the checkout with it.
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    installed = environment / "bin" / "codeact"
    assert codeact.run(py("final_answer(6 * 7)"), command=installed).stdout == "42\n"
    assert codeact("sandbox", "build", command=installed).stdout.strip() == default_tag()
    assert (site_packages / "codeact_cli" / "sandbox-image" / "Dockerfile").exists()
