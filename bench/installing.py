"""Installs the peers and builds their image, once."""

import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from tests.harness import COMMAND

REQUIREMENTS = {
    "smolagents": "smolagents[docker,litellm,openai]==1.26.0",
    "mini-swe-agent": "mini-swe-agent==2.4.6",
}
# What smolagents would build for itself, on a base that needs no registry.
_JUPYTER = """\
FROM {base}
RUN pip install --no-cache-dir jupyter_kernel_gateway jupyter_client ipykernel numpy pillow
CMD ["jupyter", "kernelgateway", "--KernelGatewayApp.ip=0.0.0.0", "--KernelGatewayApp.port=8888"]
"""


def peer_python(peer: str) -> Path:
    """The interpreter of an environment that holds this peer alone."""
    folder = platformdirs.user_cache_path("codeact") / "bench" / peer
    python, receipt = folder / "bin" / "python", folder / "installed"
    requirement = REQUIREMENTS[peer]
    if not (python.exists() and receipt.exists() and receipt.read_text() == requirement):
        print(f"Installing {requirement}, once.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        uv = [str(Path(sys.executable).with_name("uv")), "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", str(python), requirement]
        subprocess.run([*uv, *install], check=True)
        receipt.write_text(requirement)
    return python


def sandbox_image() -> str:
    return subprocess.check_output([COMMAND, "sandbox", "build"], text=True).strip()


def jupyter_image(base: str) -> str:
    tag = f"codeact-bench-jupyter:{base.rpartition(':')[2]}"
    if subprocess.run(["docker", "image", "inspect", tag], capture_output=True).returncode:
        print(f"Building {tag}, once.", file=sys.stderr)
        build = ["docker", "build", "--quiet", "--network=host", f"--tag={tag}", "-"]
        recipe = _JUPYTER.format(base=base).encode()
        subprocess.run(build, input=recipe, stdout=subprocess.DEVNULL, check=True)
    return tag
