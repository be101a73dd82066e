"""Stands in for codeact's sandbox in an export: its helpers, its paths, its shell and its input."""

from __future__ import annotations

import ast
import atexit
import glob
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import TYPE_CHECKING, Any, NoReturn

from codeact_cli.guest.worker.display import Display

if TYPE_CHECKING:
    from collections.abc import Callable

_SAVE_SHELL = """{{ set +eux; declare -f; declare -p | grep -Ev '^declare -[a-zA-Z]*[xr]|^declare -. BASH'
    printf '\\0%s\\0' "$PWD"; env -0; }} >{file}"""  # noqa: E501


class Rerun:
    def __init__(self, max_output: int, workspaces: list[str]) -> None:
        """`workspaces` are the paths by which the code knew the folder that it worked in."""
        self._scratch = tempfile.mkdtemp(prefix="codeact-")
        atexit.register(shutil.rmtree, self._scratch, ignore_errors=True)
        self._places = dict.fromkeys(workspaces, self._plainly(os.getcwd()))
        self._given_data = os.environ.get("CODEACT_STDIN")
        self._shell = ""
        self._figures: list[str] = []
        self._loop: Any = None
        self._display = shown = Display(self._send_image)
        shown.tables.max_output = max_output
        self.show, self.display, self.echo = shown.show, shown.display, shown.echo
        self.show_figures = shown.show_changed
        self._notebook = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython()
        if self._notebook:  # it would close each figure, though a later cell may add to it
            self._notebook.events.register("post_run_cell", lambda _: shown.show_changed())
        path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        os.environ.update(MPLBACKEND="Agg", PATH=path)
        sys.path.append("")
        if isinstance(sys.stdout, io.TextIOWrapper):  # to keep order with child processes
            sys.stdout.reconfigure(line_buffering=True)
        _use_font()

    def here(self, text: str) -> str:
        """Return the text with this machine's paths in place of the sandbox's."""
        places = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        pattern = rf"(?<![\w.~)}}-])({places})(?![\w.-])"
        return re.sub(pattern, lambda found: self._places[found[1]], text)

    def take_file(self, path: str, *sources: str) -> None:
        """The first of `sources` that exists stands for the file that was attached."""
        if not (source := next(filter(os.path.isfile, sources), None)):
            sys.exit(f"This needs the file that was attached as {path}. Name it in take_file().")
        if source != sources[0]:
            print(f"{sources[0]} has gone, so this uses the session's old copy.", file=sys.stderr)
        self._places[path] = self._plainly(source)

    def take_stdin(self, path: str, copy: str = "") -> None:
        """Take piped data from $CODEACT_STDIN, or standard input, or else the session's copy."""
        source, self._given_data = self._given_data, None
        if not (source or self._notebook or not sys.stdin or sys.stdin.isatty()):
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as piped:
                shutil.copyfileobj(sys.stdin.buffer, piped)
                source = piped.name if piped.tell() else None
        if not os.path.isfile(source := source or copy):
            sys.exit("This needs data. Pipe it in, or set CODEACT_STDIN to the name of its file.")
        os.environ["CODEACT_STDIN"] = self._places[path] = self._plainly(source)

    def answer(self, value: Any) -> None:
        from codeact_cli.portable.exact_json import dumps
        from codeact_cli.portable.jsonable import jsonable

        value = jsonable(value)
        print(value if isinstance(value, str) else dumps(value, ensure_ascii=False))

    def final_answer(self, value: Any) -> NoReturn:
        self.answer(value)
        raise SystemExit

    def edit_file(self, path: str, old: str, new: str, encoding: str = "") -> None:
        from codeact_cli.guest.worker.editing import replace_once

        print(f"Edited {path} at line {replace_once(path, old, new, encoding)}.")

    def install(self, *packages: str) -> None:
        """Under `uv run` there is no pip, and the header has brought them."""
        if importlib.util.find_spec("pip"):
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", *packages], check=True)

    def lacking(self, name: str) -> Callable[..., NoReturn]:
        def call(*_: object, **__: object) -> NoReturn:
            raise RuntimeError(f"{name} was a tool of the session. Define it here to go on.")

        return call

    def python(self, source: str, failed: bool = False) -> None:
        """Run code that may end early, or that `failed` in the session after doing some work."""
        variables, tree = sys._getframe(1).f_globals, ast.parse(self.here(source))
        variables["__final_answer__"] = self.final_answer  # the plain name may be a variable
        for called in (node.func for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if isinstance(called, ast.Name) and called.id == "final_answer":
                called.id = "__final_answer__"
        last = tree.body[-1] if tree.body else None
        try:
            if isinstance(last, ast.Expr):
                self._evaluate(ast.Module(tree.body[:-1], []), "exec", variables)
                self.echo(self._evaluate(ast.Expression(last.value), "eval", variables))
            else:
                self._evaluate(tree, "exec", variables)
        except (Exception, SystemExit) as error:
            if failed:
                print(f"This failed in the session too: {error!r}", file=sys.stderr)
            elif not isinstance(error, SystemExit) or error.code:
                raise

    def bash(self, source: str, failed: bool = False) -> None:
        """Variables, functions, the directory and the environment pass from block to block."""
        script = 'eval "$1" 2>/dev/null; trap "$2" EXIT; eval "shift 3; $3"'
        with tempfile.NamedTemporaryFile() as saved, tempfile.TemporaryFile() as output:
            given = [self._shell, _SAVE_SHELL.format(file=saved.name), self.here(source)]
            status = subprocess.call(
                ["bash", "-c", script, "bash", *given],
                stdin=subprocess.DEVNULL,
                stdout=output,  # a notebook shows only what Python prints
                stderr=output,
            )
            output.seek(0)
            print(output.read().decode(errors="replace"), end="", flush=True)
            if state := os.fsdecode(saved.read()):
                self._shell, directory, *environment = state.rstrip("\0").split("\0")
                os.chdir(directory)
                os.environ.update(entry.partition("=")[::2] for entry in environment)
        if status and not failed:
            raise RuntimeError(f"bash ended with status {status}, unlike in the session.")

    def _evaluate(self, tree: Any, mode: str, variables: dict[str, Any]) -> Any:
        import asyncio
        import inspect

        code = compile(tree, "<action>", mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, variables)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        self._loop = self._loop or asyncio.new_event_loop()
        if not self._notebook:
            return self._loop.run_until_complete(value)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as beside:  # since the notebook's own loop is running here
            return beside.submit(self._loop.run_until_complete, value).result()

    def _plainly(self, path: str) -> str:
        """Return a name for the path that needs no quotes, in Python or in bash."""
        if re.fullmatch(r"[\w./-]+", path := os.path.abspath(path)):
            return path
        link = os.path.join(tempfile.mkdtemp(dir=self._scratch), "link" + os.path.splitext(path)[1])
        os.symlink(path, link := re.sub(r"[^\w./-]", "_", link))
        return link

    def _send_image(self, data: bytes) -> None:
        if self._notebook:
            notebook = sys.modules["IPython.display"]
            notebook.display(notebook.Image(data))
            return
        folder = os.path.dirname(self._figures[0]) if self._figures else tempfile.mkdtemp()
        self._figures.append(os.path.join(folder, f"figure-{len(self._figures) + 1}.png"))
        with open(self._figures[-1], "wb") as file:
            file.write(data)
        print(f"The figure is in {self._figures[-1]}", file=sys.stderr)


def _use_font() -> None:
    """Give matplotlib the font for Chinese, Japanese and Korean, if the header has brought it."""
    fonts = importlib.util.find_spec("noto_cjk_sans_jp_regular")
    if fonts and fonts.origin and importlib.util.find_spec("matplotlib"):
        manager = importlib.import_module("matplotlib.font_manager").fontManager
        for path in glob.glob(os.path.join(glob.escape(os.path.dirname(fonts.origin)), "*.otf")):
            manager.addfont(path)
        sys.modules["matplotlib"].rcParams["font.family"] = ["sans-serif", "Noto Sans CJK JP"]
