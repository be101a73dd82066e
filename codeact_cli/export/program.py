"""A session's actions as Python for the user's own machine. The script and the notebook hold it."""

import ast
import inspect
import json
import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from codeact_cli.core.records import STDIN, Action
from codeact_cli.core.text import printable
from codeact_cli.export import rerun
from codeact_cli.export.packages import only_installs, packages_for
from codeact_cli.export.partial_runs import what_ran
from codeact_cli.export.parts import Document, RanAction, UserMessage
from codeact_cli.export.patching import apply_patch_for
from codeact_cli.guest.worker import display, editing, tables
from codeact_cli.portable import exact_json, jsonable, plain

_ENDS_EARLY = re.compile(r"\b(__future__|exit|quit|SystemExit|_exit)\b")
_GIVE_NOTHING = ("print", "display", "show", "edit_file", "install", "apply_patch")
_LOADER = '''\
def _load(**sources):
    """Each is a module of its own, so that its names and the session's do not meet."""
    import sys

    for name, source in sources.items():
        module = sys.modules[f"_helpers.{name}"] = type(sys)(f"_helpers.{name}")
        module.__package__ = "_helpers"
        exec(source, module.__dict__)
    return module
'''
Edit = tuple[int, int, str, int]  # a line, a byte in it, what goes there, and the bytes it replaces


class Program:
    def __init__(self, document: Document, echoes: bool) -> None:
        """With `echoes`, the value that an action ends with is printed, as a notebook would."""
        self._document = document
        self._echoes = echoes
        self._runs = [p for p in document.parts if isinstance(p, RanAction)]
        requests = [p for p in document.parts if isinstance(p, UserMessage)]
        own = str(document.workspace)  # which is named only if the code itself names it
        self._workspaces = ["/workspace", *{own for run in self._runs if own in run.action.code}]
        self._places = [*self._workspaces, *(each.path for p in requests for each in p.inputs)]

    def header(self) -> str:
        """Return the header of PEP 723, which names the Python and the packages."""
        actions = [Action(run.action.language, what_ran(run).whole) for run in self._runs]
        actions += [Action(run.action.language, what_ran(run).failing) for run in self._runs]
        shown = "".join(run.observation.output for run in self._runs)
        packages = packages_for(actions, self._document.packages, self._document.workspace, shown)
        is_new = any(each.language == "python" and not _parsed(each.code) for each in actions)
        lines = [
            "/// script",
            f'requires-python = ">=3.{12 if is_new else 11}"',
            f"dependencies = {json.dumps(packages)}",
            "///",
        ]
        return "\n".join(f"# {line}" for line in lines)

    def helpers(self) -> str:
        code = "\n".join(run.action.code for run in self._runs)
        modules: list[ModuleType] = [tables, display]
        modules += [exact_json, plain, jsonable] if "final_answer" in code else []
        modules += [editing] if "edit_file" in code else []
        sources = "".join(f"{_as_argument(module)},\n" for module in (*modules, rerun))
        names = ["final_answer", "show", "edit_file", "install"]
        if self._echoes:  # a notebook has its own
            names.append("display")
        max_output = self._document.started.max_output
        lines = [
            f'{_LOADER}\n\nif "_rerun" not in globals():',
            f"    _rerun = _load(\n{sources}    ).Rerun({max_output:d}, {self._workspaces!r})\n",
            *(f"{name} = _rerun.{name}" for name in names if name in code),
            *(f"{name} = _rerun.lacking({name!r})" for name in self._document.tools),
            *apply_patch_for([code]),
        ]
        return "\n".join(lines)

    def inputs(self, request: UserMessage) -> str:
        lines = []
        for each in request.inputs:
            copy = str(self._document.inputs / each.copy) if each.copy else ""
            given = ", ".join(map(repr, filter(None, [each.path, each.origin, copy])))
            lines.append(f"_rerun.take_{'stdin' if each.name == STDIN else 'file'}({given})")
        return "\n".join(lines)

    def code(self, run: RanAction) -> str:
        """Return the action as Python, or nothing if none of it is to run again."""
        (whole, failing), language = what_ran(run), run.action.language
        if language == "tool" or only_installs(run.action):
            return ""
        parts = []
        if whole.strip():
            is_python = language == "python"
            parts.append(self._python(whole) if is_python else f"_rerun.bash({_quoted(whole)})")
        if failing:
            parts.append(f"_rerun.{language}({_quoted(failing)}, failed=True)")
        return "\n".join(parts)

    def _python(self, code: str) -> str:
        """Keep the code as it was written, wherever that can stand in the middle of a script."""
        tree = _parsed(code)
        if not tree or printable(code) != code or _ENDS_EARLY.search(code) or _cannot_stand(tree):
            return f"_rerun.python({_quoted(code)})"
        lines = [bytearray(line.encode()) for line in code.split("\n")]
        for line, byte, text, replaced in sorted(self._edits(tree), key=lambda e: e[:2])[::-1]:
            lines[line - 1][byte : byte + replaced] = text.encode()
        return b"\n".join(lines).decode()

    def _edits(self, tree: ast.Module) -> Iterator[Edit]:
        if answer := _closing_answer(tree):
            yield answer.lineno, answer.col_offset, "_rerun.answer", len("final_answer")
        elif self._echoes and tree.body and isinstance(last := tree.body[-1], ast.Expr):
            called = last.value.func if isinstance(last.value, ast.Call) else None
            if getattr(called, "id", "") not in _GIVE_NOTHING:
                if isinstance(last.value, ast.Tuple):  # it may have no brackets of its own
                    yield from _wrapped(last, "_rerun.echo(", ")")
                else:
                    yield from _wrapped(last, "_rerun.echo")
        for text in _texts(tree):
            if any(place in ast.unparse(text) for place in self._places):
                yield from _wrapped(text, "_rerun.here")


def _as_argument(module: ModuleType) -> str:
    source = re.sub(
        r"from codeact_cli\.(guest\.worker|portable)\.", "from .", inspect.getsource(module)
    )
    return f"        {module.__name__.rpartition('.')[2]}=r'''\n{source}'''"


def _parsed(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):  # it ran, and so needs a newer Python
        return None


def _cannot_stand(tree: ast.Module) -> bool:
    """Whether the code awaits outside a function, or has an answer before its end."""
    try:
        compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:
        return True
    called = (getattr(node.func, "id", "") for node in ast.walk(tree) if isinstance(node, ast.Call))
    return list(called).count("final_answer") > (1 if _closing_answer(tree) else 0)


def _closing_answer(tree: ast.Module) -> ast.Name | None:
    match tree.body:
        case [*_, ast.Expr(value=ast.Call(func=ast.Name(id="final_answer") as name))]:
            return name
    return None


def _texts(node: ast.AST) -> Iterator[ast.expr]:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    if isinstance(node, ast.expr) and (is_text or isinstance(node, ast.JoinedStr)):
        yield node
    elif not isinstance(node, ast.pattern):
        for child in ast.iter_child_nodes(node):
            yield from _texts(child)


def _wrapped(node: ast.expr | ast.stmt, before: str, after: str = "") -> Sequence[Edit]:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset, f"{before}(", 0), (*end, f"){after}", 0)


def _quoted(code: str) -> str:
    is_plain = printable(code) == code and '"""' not in code
    return f'r"""\n{code}\n"""' if is_plain else repr(code)
