"""Packages that no file of the project names: the system's, and those for data."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice
from codeact_cli.core.text import listed
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import PYTHON
from codeact_cli.features.projects.indexes.access import Occasion
from codeact_cli.features.projects.layout import TOOLCHAINS
from codeact_cli.features.projects.permission import REMEDY
from codeact_cli.features.projects.toolchains import PreparationError, WantedTool
from codeact_cli.features.projects.workshop import Workshop
from codeact_cli.sandbox.recipe import system_layer
from codeact_cli.sandbox.spec import SandboxSpec, mount

DATA_PACKAGES = {
    "pandas>=2.2": "pandas",
    "numpy>=2": "numpy",
    "matplotlib>=3.9": "matplotlib mpl_toolkits PIL",
    "scipy>=1.13": "scipy",
    "scikit-learn>=1.5": "sklearn joblib",
    "pyarrow>=18": "pyarrow",
    "openpyxl>=3.1": "openpyxl",
    "xlrd>=2": "xlrd",
    "pypdf>=5": "pypdf",
    "pdfplumber>=0.11": "pdfplumber",
    "noto-cjk-sans-jp-regular==0.0.1": "",
}
DATA_MODULES = [*" ".join(DATA_PACKAGES.values()).split(), "dateutil"]
DATA_FOLDER = f"data-{cache.digest(DATA_PACKAGES)}"
_IMPORTS_DATA = re.compile(rf"\b(import|from) ({'|'.join(DATA_MODULES)})\b")
# Only wheels are taken, so no package's code runs.
_INSTALL_DATA = """python=${1:-$(type -P python3)}; shift
uv pip install --python "$python" --only-binary :all: --compile-bytecode --target "$@"
"""
_SYSTEM_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[\w.+:~-]*\w)?")
_MOST_AT_ONCE = 100


def data_variables(workshop: Workshop) -> SandboxSpec:
    """Tell scripts/startup.py which modules can be had, and where they will be."""
    folder = f"{TOOLCHAINS if workshop.can_mount else workshop.top}/{DATA_FOLDER}"
    return SandboxSpec(
        variables={"CODEACT_DATA": folder, "CODEACT_DATA_MODULES": " ".join(DATA_MODULES)}
    )


def imports_data(code: str) -> bool:
    return bool(_IMPORTS_DATA.search(code))


async def fetch_data_packages(workshop: Workshop, python: str) -> None:
    """Make them ready for the program `python`, or else for the image's. Nobody is asked."""
    if python:
        script = "import sys; print(*sys.version_info[:2], sep='.')"
        version = await workshop.in_session.run(python, "-ISc", script, is_quiet=True)
    else:
        version = workshop.session.image_info.python
    if not (minor := re.match(r"3\.\d+", version)):
        raise PreparationError("the version of Python is not known")
    name, occasion = f"{DATA_FOLDER}-{minor[0]}", Occasion([PYTHON], is_allowed=True)

    async def fill(folder: Path) -> None:
        workshop.emit(Notice("Fetching the packages for data, once."))
        target = mount(folder, "/opt/data", writable=True)
        async with workshop.apart(occasion, target, is_plain=True) as steps:
            await steps.bash(_INSTALL_DATA, python, "/opt/data", *DATA_PACKAGES)

    if workshop.can_mount:
        await workshop.cache.shared(name, fill)
        return
    async with workshop.bench(occasion) as (steps, _):
        await steps.bash(_INSTALL_DATA, python, f"{workshop.top}/{name}", *DATA_PACKAGES)


async def install_system_packages(workshop: Workshop, names: list[str], is_allowed: bool) -> str:
    """Return words for the model, or raise CodeactError with them."""
    backend, what = workshop.session.backend, listed(names, len(names))
    if len(names) > _MOST_AT_ONCE or not all(map(_SYSTEM_PACKAGE.fullmatch, names)):
        raise CodeactError(f"Give up to {_MOST_AT_ONCE} names of Debian packages, and no files.")
    if not (backend.can_add_layer or backend.can_mount):
        remedy = "The user can bring them with --setup or --image"
        raise CodeactError(f"The {backend.name} back end cannot add system packages. {remedy}.")
    workshop.permission.is_waited_for.set()
    if not (is_allowed or await workshop.permission.obtain(f"the system's {what}")):
        raise CodeactError(f"Installing {what} was not allowed. {REMEDY}.")
    if backend.can_add_layer:
        await backend.add_layer(system_layer(names))
    else:
        await _take_from_conda(workshop, names)
        await workshop.link_tools()
    workshop.decisions.keep_system_packages([*workshop.decisions.system_packages, names])
    return f"Installed {what}" + ("." if backend.can_add_layer else ", from conda-forge.")


async def bring_back_from_conda(workshop: Workshop) -> None:
    if workshop.can_mount and not workshop.session.backend.can_add_layer:
        for names in workshop.decisions.system_packages:
            with contextlib.suppress(PreparationError):  # They may have come from Debian.
                await _take_from_conda(workshop, names)


async def _take_from_conda(workshop: Workshop, names: list[str]) -> None:
    """Without an image there is no root, but conda-forge has many programs by the same names."""
    tools = [WantedTool(name.partition("=")[0]) for name in names]
    workshop.programs[" ".join(names)], _ = await workshop.fetch_tools(tools)


async def get_package(workshop: Workshop, names: Sequence[str], version: str) -> SandboxSpec:
    """This is a `PackageSource`."""
    tools = [WantedTool(names[0], version, as_written=version), *map(WantedTool, names[1:])]
    programs, problems = await workshop.fetch_tools(tools)
    for problem in problems:
        workshop.session.exchange.tell(f"{problem}.")
    workshop.programs[names[0]] = programs
    await workshop.link_tools()
    return mount(cache.toolchains_folder(), TOOLCHAINS) | SandboxSpec(path=(programs,))


def forget_system_packages(workshop: Workshop, names: list[str]) -> str:
    installs = workshop.decisions.system_packages
    kept = [[name for name in each if name.partition("=")[0] not in names] for each in installs]
    workshop.decisions.keep_system_packages(kept)
    return "They stay until the session ends, and are left out of later ones."
