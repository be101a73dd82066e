"""Fills this machine's cache with what tests need from the public indexes, as for the image."""

import asyncio
import contextlib
import functools
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codeact_cli.config.sections import Config
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS, PRE_COMMIT
from codeact_cli.features.projects.extra_packages import DATA_FOLDER
from codeact_cli.features.projects.toolchains import TOOLCHAINS, Toolchains, WantedTool
from codeact_cli.session.runtime import Runtime

_IMAGES_PYTHON = "3.13"


@functools.cache
def data_packages(sandbox="docker"):
    """Return their folder for the Python of that back end."""

    async def import_one(workspace):
        options = {"no_session": True, "max_output": 2000, "sandbox": sandbox}
        config = Config().with_values(workspace=workspace, **options)
        async with Runtime().open(config, User(), lambda _: None, has_model=False) as session:
            action = Action("python", "import xlrd")
            await session.runner.prepare_for(action)
            seen = await session.interpreter.run(action)
            assert seen.status == "ok", seen.output

    version = _IMAGES_PYTHON if sandbox == "docker" else "{}.{}".format(*sys.version_info)
    folder = cache.toolchains_folder() / f"{DATA_FOLDER}-{version}"
    if not folder.exists():
        _run(import_one)
    return folder


def tools_of(name):
    """Those of an ecosystem, in the versions that a project gets if it names none."""
    (row,) = [each for each in (*ECOSYSTEMS, PRE_COMMIT) if each.name == name]
    tools(*(WantedTool(x.name, usual=x.usual) for x in row.tools if x.name not in ("python", "uv")))


def tools(*wanted):
    """Return the folder of their programs."""

    async def fetch(workspace):
        with contextlib.closing(cache.WorkspaceCache(workspace)) as own:
            machine = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
            return await Toolchains(own, machine, "conda-forge", lambda _: None).fetch(wanted)

    return cache.toolchains_folder() / Path(_run(fetch).programs).relative_to(TOOLCHAINS)


def _run(work):
    """The caller may be in an event loop already."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, work(Path(folder).resolve())).result()
