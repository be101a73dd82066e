"""Tells from an action's code whether it needs the project's packages, or installs some."""

import ast
import re
import sys

from codeact_cli.actions.looking import only_looks
from codeact_cli.core.records import Action
from codeact_cli.core.text import one_line
from codeact_cli.features.projects.ecosystems import ECOSYSTEMS, Ecosystem

_INSTALLING = r"(?:install|add|get|i|ci|sync|update|upgrade|remove|uninstall|lock|tidy|create)\b"
_RUNS_OTHER_CODE = re.compile(
    r"__import__|doctest|eval|exec\w*|importlib|install|pickle|pkgutil|popen|pty|pydoc|runpy"
    r"|(create_)?subprocess\w*|site|spawn\w*|sys|system|unittest|agent"
)


def may_need_packages(action: Action) -> bool:
    """In doubt, it does."""
    if re.search(r"\.venv|VIRTUAL_ENV|node_modules|/opt/", action.code):
        return True
    try:
        if action.language == "bash":
            return not only_looks(action.code)
        return action.language == "python" and not _is_plain_python(action.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True


def ecosystems_in(code: str) -> list[Ecosystem]:
    """Return those whose package managers the code names."""
    return [row for row in ECOSYSTEMS if row.programs and re.search(rf"\b({row.programs})\b", code)]


def is_package_manager(program: str) -> bool:
    return any(re.fullmatch(row.programs, program) for row in ECOSYSTEMS)


def installs_with(row: Ecosystem, code: str) -> bool:
    return bool(row.programs and re.search(rf"\b({row.programs})( \w+)? {_INSTALLING}", code))


def packages_in(code: str) -> list[str]:
    """Return what the code seems to install, in order to word a question."""
    rests = re.findall(r"\b(?:(?:install|add|get|i)[ (]|uvx |npx )([^\n;&|)#]*)", code)
    words = (word.strip("'\",") for rest in rests for word in rest.split())
    return [one_line(word, 60) for word in words if re.match(r"[a-zA-Z@.]", word)]


def _is_plain_python(code: str) -> bool:
    modules, names = [], []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            modules += [alias.name.partition(".")[0] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append((node.module or "").partition(".")[0])
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Name | ast.Attribute):
            names.append(node.id if isinstance(node, ast.Name) else node.attr)
    is_standard = sys.stdlib_module_names.issuperset(modules)
    return is_standard and not any(map(_RUNS_OTHER_CODE.fullmatch, [*modules, *names]))
