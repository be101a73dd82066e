"""Which packages a session's code needs, by their names in the index."""

import ast
import contextlib
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Action
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.requirements import PROJECT_FILES, read_requirements

_NAMED_OTHERWISE = {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "yaml": "pyyaml",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "pptx": "python-pptx",
    "dotenv": "python-dotenv",
    "attr": "attrs",
    "fitz": "pymupdf",
    "pdfminer": "pdfminer.six",
    "fontTools": "fonttools",
    "mpl_toolkits": "matplotlib",
    "pylab": "matplotlib",
}
_OF_THE_IMAGE = {
    *("charset_normalizer", "joblib", "matplotlib", "numpy", "openpyxl", "packaging", "pandas"),
    *("pdfplumber", "pyarrow", "pypdf", "pypdfium2", "pytest", "requests", "scipy", "tabulate"),
    *("urllib3", "xlrd"),
}
# pandas imports these only once it needs them.
_IMPLIED = {
    "openpyxl": r"_excel\b|\bExcel(File|Writer)\b",
    "xlrd": r"\.xls\b",
    "pyarrow": r"_(parquet|feather|orc)\b|pyarrow",
    "matplotlib": r"\.(plot|hist|boxplot)\b",
    "tabulate": r"\.to_markdown\b",
    "scipy": r"kendall|spearman|\.interpolate\b|\.kde\b",
}
FONT = "noto-cjk-sans-jp-regular==0.0.1"
_NEEDS_FONT = re.compile("[\u3040-\u9fff\uac00-\ud7af]")
_IMPORT = re.compile(r"""(?:^|[;:"'])[ \t]*(?:from (\w+)[\w.]* import|import ([\w., ]+))""", re.M)
_PIP = re.compile(r"(?:uv |python3? -m )?pip3? install ([^\n;&|<>]+)")


def packages_for(
    actions: list[Action], given: Iterable[str], workspace: Path, shown: str = ""
) -> list[str]:
    """`given` are those of --with, and `shown` is what the actions printed.

    An import alone names no package that is not well known: the name might be a stranger's.
    """
    wanted = list(given)
    modules: set[str] = set()
    sources = [action.code for action in actions]
    wanted += [package for action in actions for package in _installed_by(action)]
    for source in sources:  # the list grows by the workspace's own modules
        for name in set(_imported_by(source)) - modules:
            modules.add(name)
            with contextlib.suppress(OSError), Folder(workspace).open(f"{name}.py") as file:
                sources.append(file.read().decode(errors="replace"))
    if "pandas" in modules:
        modules |= {name for name, use in _IMPLIED.items() if re.search(use, "\n".join(sources))}
    known = modules & (_OF_THE_IMAGE | _NAMED_OTHERWISE.keys())
    wanted += [_NAMED_OTHERWISE.get(name, name) for name in known]
    if "matplotlib" in wanted and _NEEDS_FONT.search("".join([shown, *sources])):
        wanted.append(FONT)
    if modules - known - sys.stdlib_module_names - set(wanted):
        wanted += _declared_by(workspace)
    by_name: dict[str, str] = {}
    for text in wanted:
        with contextlib.suppress(InvalidRequirement):  # an option of pip's, or a path
            by_name.setdefault(canonicalize_name(Requirement(text).name), text)
    return sorted(by_name.values())


def only_installs(action: Action) -> bool:
    return action.language == "bash" and bool(_PIP.fullmatch(action.code.strip()))


def _imported_by(code: str) -> Iterator[str]:
    """Find imports by a pattern, which covers the Python within bash too."""
    for one, several in _IMPORT.findall(code):
        yield from re.findall(r"(?:^|,) *(\w+)", one or several)


def _installed_by(action: Action) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):
        if action.language == "bash":
            for words in map(shlex.split, _PIP.findall(action.code)):
                yield from (
                    w for w in words if not w.endswith((".txt", ".whl")) and not w.isdigit()
                )
            return
        for node in ast.walk(ast.parse(action.code)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "install":
                yield from (str(each.value) for each in node.args if isinstance(each, ast.Constant))


def _declared_by(workspace: Path) -> Iterator[str]:
    """Yield the project's dependencies, since a module that is not known may be one of them."""
    for name in PROJECT_FILES:
        with contextlib.suppress(UsageError):
            yield from read_requirements(workspace / name, workspace)
