"""The Blaxel back end: a micro-VM, whose network cannot be turned off."""

import collections
import contextlib
import io
import logging
import os
import re
import secrets
import shlex
import sys
import time
import types
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Working
from codeact_cli.sandbox.backends.cloud.service import CloudBackend
from codeact_cli.sandbox.backends.cloud.stream import Stream


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """Importing the SDK would read ./.env and ./blaxel.toml, and send every log to stderr."""
    settings = types.ModuleType("blaxel.core.common.env")
    vars(settings)["env"] = collections.defaultdict(lambda: None)
    sys.modules.setdefault(settings.__name__, settings)
    os.environ.setdefault("DO_NOT_TRACK", "1")
    warnings.filterwarnings("ignore", ".*no region set")  # then Blaxel picks one
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


with _without_side_effects():
    from blaxel.core import SandboxInstance, settings
    from blaxel.core.authentication import MissingCredentials
    from blaxel.core.client.client import client
    from blaxel.core.image.image import SANDBOX_API_IMAGE, SANDBOX_API_PATH

# The nearest that it has to no network: everything through its proxy, which may reach nothing.
_CLOSED = {"firewall": {"rulesets": ["proxy"]}, "proxy": {"allowedDomains": ["none.invalid"]}}
_SERVER = f"""COPY --from={SANDBOX_API_IMAGE}:latest /sandbox-api {SANDBOX_API_PATH}
ENTRYPOINT ["{SANDBOX_API_PATH}"]
"""
_MARKS = re.compile(r"stdout:|\[keepalive\]\n")  # Blaxel puts these anywhere in the output
_TIME_TO_BUILD = 1800


class BlaxelBackend(CloudBackend[SandboxInstance]):
    service = "Blaxel"
    lifetime = 300  # the least that it allows
    closes_network = False

    @classmethod
    def _log_in(cls) -> str:
        if isinstance(settings.auth, MissingCredentials) or not settings.workspace:
            remedy = "Run `bl login`, or set BL_API_KEY and BL_WORKSPACE."
            raise SandboxError(f"--sandbox blaxel needs a key and a workspace. {remedy}")
        address = os.environ.get("BL_API_URL") or settings.base_url
        client.with_base_url(address)
        return f"{address} {settings.workspace}"

    def _has_image(self) -> bool:
        return self._image_status() == "BUILT"

    def _build(self, dockerfile: Path) -> None:
        """Build as `bl push` does. The SDK's own build would leave a sandbox that never expires."""
        dockerfile.write_text(dockerfile.read_text() + _SERVER)
        context = io.BytesIO()
        with zipfile.ZipFile(context, "w") as archive:
            for path in dockerfile.parent.iterdir():
                archive.write(path, path.name)
        earlier = self._image_status()
        image = {"name": self.image, "resourceType": "sandbox"}
        place = _checked(
            client.get_httpx_client().post("/images?upload=true", json=image, timeout=60)
        )
        upload, kind = place.headers["x-blaxel-upload-url"], {"Content-Type": "application/zip"}
        _checked(httpx.put(upload, content=context.getvalue(), headers=kind, timeout=300))
        deadline = time.monotonic() + _TIME_TO_BUILD
        while (status := self._image_status()) != "BUILT":
            if status != earlier:  # an old failure shows for a while
                earlier = ""
            if (status == "FAILED" and not earlier) or time.monotonic() > deadline:
                raise RuntimeError(f"its status is {status}; Blaxel's console has the log")
            self._emit(Working(f"Building {self.image}: {status.lower()}"))
            time.sleep(1)

    def _image_status(self) -> str:
        found = client.get_httpx_client().get(f"/images/sandbox/{self.image}", timeout=60)
        return "" if found.status_code == 404 else _checked(found).json()["metadata"]["status"]

    async def _create(self) -> SandboxInstance:
        return await SandboxInstance.create(
            {
                "name": f"codeact-{secrets.token_hex(8)}",
                "image": f"sandbox/{self.image}:latest",
                "labels": {"codeact": "sandbox"},
                "memory": self._megabytes,
                "ttl": f"{self.lifetime}s",
                "network": None if self.has_network else _CLOSED,
            }
        )

    def _is_over_quota(self, error: Exception) -> bool:
        return _status_of(error) == 429 or "quota" in str(error).lower()

    async def _run(self, box: SandboxInstance, command: list[str], stream: Stream) -> None:
        """The SDK would connect anew for each write, and would not say when the output ends."""
        options = {"stdin": True, "keep_alive": True, "timeout": 0, "working_dir": "/"}
        async with contextlib.aclosing(box.process.get_client()) as http:
            process = await box.process.exec({"command": f"exec {shlex.join(command)}", **options})
            path = f"/process/{process.pid}"

            async def send(data: bytes) -> None:
                headers = {**settings.headers, "Content-Type": "application/octet-stream"}
                _checked(await http.post(f"{path}/stdin", content=data, headers=headers))

            async def listen() -> None:
                async for line in output.aiter_lines():
                    await stream.hear(_MARKS.sub("", f"{line}\n"))

            async with http.stream("GET", f"{path}/logs/stream") as output:
                output.raise_for_status()
                await stream.carry(send, listen())

    async def _renew(self, box: SandboxInstance, age: int) -> None:
        await SandboxInstance.update_ttl(box.metadata.name, f"{age + self.lifetime}s")

    async def _remove(self, box: SandboxInstance) -> None:
        try:
            await box.delete()
        except Exception as error:
            if _status_of(error) != 404:
                raise


def _checked(response: httpx.Response) -> httpx.Response:
    """`raise_for_status` would put a signed address in the message, and leave out the reason."""
    if not response.is_success:
        raise ConnectionError(f"{response.status_code} {response.text}")
    return response


def _status_of(error: Exception) -> Any:
    return getattr(error, "status_code", None)
