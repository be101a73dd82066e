"""The model's `__main__`, and running one action in it."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import types
from typing import TYPE_CHECKING, Any

from . import jobs, stubs, tracebacks
from .calls import Caller
from .helpers import Helpers
from .imports import ImportGuard, ImportRefusedError, StaleModules, VirtualEnv
from .open_files import OpenFiles, close_replaced_databases

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .browser import Page
    from .variables import Restorer

_REAL_FINAL_ANSWER = "__final_answer__"
_CO_COROUTINE = 0x80


class Namespace:
    def __init__(self, caller: Caller, workspace: str) -> None:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.variables = vars(main)
        self.variables["__builtins__"] = builtins
        self.interruptible = False
        self.files = OpenFiles(self.variables)
        self._guard = ImportGuard(self.variables)
        self._stale = StaleModules(workspace)
        self._virtual_env = VirtualEnv()
        self._event_loop: AbstractEventLoop | None = None
        self._actions_run = 0
        self._restorer: Restorer | None = None
        self._page: Page | None = None
        # As builtins, the helpers outlive `del` and stay out of the model's variables.
        helpers = self._helpers = Helpers(caller, self._stale, self._virtual_env)
        self._display = helpers.display
        vars(builtins).update(helpers.by_name(), **{_REAL_FINAL_ANSWER: helpers.final_answer})
        stubs.install(caller)
        jobs.Job.caller = caller

    def carry_out(self, request: dict[str, Any]) -> dict[str, Any]:
        """`details` in the result are the fields of the supervisor's reply to the host."""
        handlers = {
            "Run": self._run,
            "ListVariables": self._list_variables,
            "SaveVariables": self._save_variables,
            "RestoreVariables": self._restore_variables,
            "CloseArchives": self._close_archives,
            "CloseFiles": self._close_files,
        }
        self._stale.unload()
        status, notes = "ok", []
        details: dict[str, Any] = {}
        try:
            self.interruptible = True
            try:
                self._virtual_env.follow()
                details = handlers[request["op"]](request) or {}
            finally:
                self.interruptible = False
        except ImportRefusedError as refusal:
            status, notes = "denied", [str(refusal)]
            details = {"refused_import": refusal.name, "has_run": refusal.has_run}
        except BaseException as error:
            status, notes = "error", [tracebacks.explain(error)]
            if self._page and isinstance(error, KeyboardInterrupt):
                self._page.disconnect()
        if request["op"] == "Run":
            self._stale.unload()
            notes += [self._stale.take_note(), *self.files.flush(), *self.files.mention_archives()]
        return {
            "status": status,
            "note": "\n".join(filter(None, notes)),
            "details": details,
            "has_open_files": self.files.any_open(),
        }

    def forget_connections(self) -> None:
        self._event_loop = None
        if self._page:
            self._page.disconnect()

    def _offer(self, request: dict[str, Any]) -> None:
        stubs.offer(request["tools"])
        for helper in (self._helpers.install, self._helpers.apply_patch, self._display.display):
            vars(builtins).setdefault(helper.__name__, helper)  # a tool may have that name
        if self._guard.allows("subprocess"):
            vars(builtins).setdefault("spawn", jobs.spawn)
        if request["browser"] and not self._page:
            from .browser import Page

            self._page = vars(builtins)["page"] = Page()

    def _close_archives(self, request: dict[str, Any]) -> None:
        self.files.close_archives()

    def _close_files(self, request: dict[str, Any]) -> None:
        self.files.close()

    def _list_variables(self, request: dict[str, Any]) -> Any:
        from .variables import describe

        return {"rows": describe(self.variables)}

    def _save_variables(self, request: dict[str, Any]) -> Any:
        from .variables import Saver

        saver = Saver(self.variables, request)
        state = {
            **saver.save(),
            "python": sys.implementation.cache_tag,
            "path": list(map(str, sys.path)),
            "submodules": sorted(self._guard.submodules.intersection(sys.modules)),
            "actions": self._actions_run,
        }
        return {"state": state, "places": saver.places}

    def _restore_variables(self, request: dict[str, Any]) -> Any:
        from .variables import Restorer

        close_replaced_databases()
        self._actions_run = max(self._actions_run, request["state"]["actions"])
        self._guard.submodules.update(request["state"]["submodules"])
        self._restorer = self._restorer or Restorer(self.variables)
        return {"missing": self._restorer.restore(request)}

    def _run(self, request: dict[str, Any]) -> None:
        self._guard.policy = request["imports"]
        self._offer(request)
        self._display.tables.max_output = request["max_output"]
        try:
            self._execute(request["code"])
        except SystemExit as ending:
            if ending.code not in (0, None):
                raise
        try:
            self._display.show_changed()
        except Exception as error:  # a figure that cannot be drawn must not fail every action
            print(f"An open figure could not be shown, so all were closed: {error}")
            sys.modules["matplotlib.pyplot"].close("all")

    def _execute(self, source: str) -> None:
        self._actions_run += 1
        filename = tracebacks.action_filename(self._actions_run)
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        tree = ast.parse(source, filename)
        self._guard.check_statements(tree)
        _protect_final_answer(tree)

        last = tree.body[-1] if tree.body else None
        parts: list[tuple[ast.Module | ast.Expression, str]] = [(tree, "exec")]
        if isinstance(last, ast.Expr):
            tree.body.pop()
            parts.append((ast.Expression(last.value), "eval"))
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        value = None
        for code in [compile(part, filename, mode, flags, True) for part, mode in parts]:
            value = eval(code, self.variables)
            if code.co_flags & _CO_COROUTINE:
                value = self._await(value)
        self._display.echo(value)

    def _await(self, coroutine: Any) -> Any:
        """One loop serves every action, so that tasks and clients made in one work in the next."""
        import asyncio

        self._event_loop = self._event_loop or asyncio.new_event_loop()
        task = self._event_loop.create_task(coroutine)
        try:
            return self._event_loop.run_until_complete(task)
        finally:
            task.cancel()


def _protect_final_answer(tree: ast.Module) -> None:
    """Models assign to `final_answer` and then call it, so calls go to the real one."""
    for node in ast.walk(tree):
        called = node.func if isinstance(node, ast.Call) else None
        if isinstance(called, ast.Name) and called.id == "final_answer":
            called.id = _REAL_FINAL_ANSWER
