"""What needs the project's packages: an action, which then waits, or an unprepared project."""

import ast
import contextlib
import re
import shlex
import sys

from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.workspace.requirements import PROJECT_FILES, package_name, read_requirements

_PUNCTUATION = "();|&\n"
_PLAIN_COMMANDS = re.compile(
    r"(\[|awk|basename|cat|cd|cut|date|diff|dirname|du|echo|file|find|grep|head|jq|ls|nl|printf|pwd"
    r"|rg|sed|sort|stat|tail|test|tr|tree|true|uniq|wc|do (cat|echo|head)|done|for"
    r"|git (--no-pager )?(blame|branch|diff|grep|log|ls-files|rev-parse|show|status))( |$)"
)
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
            return not _is_plain_bash(action.code)
        return action.language == "python" and not _is_plain_python(action.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True


def _is_plain_bash(code: str) -> bool:
    if re.search(r"`|\$\(|-exec", code):
        return False
    code = re.sub(r"(?m)^\s*#.*|\d?>&\d", "", code)
    words = shlex.shlex(code, posix=True, punctuation_chars=_PUNCTUATION)
    words.whitespace, words.commenters, words.whitespace_split = " \t\r", "", True
    commands: list[list[str]] = [[]]
    for word in words:
        if word.strip(_PUNCTUATION):
            commands[-1].append(word)
        else:
            commands.append([])
    return all(_PLAIN_COMMANDS.match(" ".join(command)) for command in commands if command)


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


def advice_for(sandbox: Sandbox) -> str | None:
    """Return words for the user, if an unprepared project needs what the sandbox lacks."""
    spec, workspace = sandbox.spec, sandbox.folder.root
    if spec.options.with_ or spec.options.setup or spec.built:
        return None
    present = set(map(package_name, sandbox.image_info.packages))
    for name in PROJECT_FILES:
        with contextlib.suppress(UsageError):
            lines = read_requirements(workspace / name, workspace)
            # A line with a marker is for some platforms only.
            needed = [package_name(line) for line in lines if ";" not in line]
            if missing := [package for package in needed if package and package not in present]:
                return f"The sandbox lacks {listed(missing, 4)}. To install them: --with {name}"
    if (workspace / "node_modules").is_dir():
        return "The sandbox cannot use your node_modules. To make its own: --setup 'npm ci'"
    return None
