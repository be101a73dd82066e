"""Fills this machine's cache with what tests need from the public indexes, as for the image."""

import asyncio
import contextlib
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codeact_cli.config.sections import Config
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS, PRE_COMMIT
from codeact_cli.features.projects.extra_packages import DATA_FOLDER
from codeact_cli.features.projects.toolchains import Toolchains, WantedTool
from codeact_cli.session.runtime import Runtime


def data_packages():
    async def import_one(workspace):
        config = Config().with_values(workspace=workspace, no_session=True, max_output=2000)
        async with Runtime().open(config, User(), lambda _: None, has_model=False) as session:
            action = Action("python", "import xlrd")
            await session.runner.prepare_for(action)
            seen = await session.interpreter.run(action)
            assert seen.status == "ok", seen.output

    if not any(cache.toolchains_folder().glob(f"{DATA_FOLDER}-*")):
        _run(import_one)


def tools_of(name):
    """Those of an ecosystem, in the versions that a project gets if it names none."""
    (row,) = [each for each in (*ECOSYSTEMS, PRE_COMMIT) if each.name == name]
    tools(*(WantedTool(x.name, usual=x.usual) for x in row.tools if x.name not in ("python", "uv")))


def tools(*wanted):
    async def fetch(workspace):
        with contextlib.closing(cache.WorkspaceCache(workspace)) as own:
            machine = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
            await Toolchains(own, machine, "conda-forge", lambda _: None).fetch(wanted)

    _run(fetch)


def _run(work):
    """The caller may be in an event loop already."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, work(Path(folder).resolve())).result()
