"""`git-remote-codeact`, by which git and git-lfs have the host reach the user's remotes.

git runs it as a remote helper (see gitremote-helpers), and git-lfs, with no arguments, as a custom
transfer agent. Only names and ids pass through here. The host reads the commits from this
repository, and puts what it fetches among the objects that this repository borrows.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from .calls import Caller, ToolError

_WHOLE_HISTORY = "2147483647"  # the depth for which --unshallow asks
_FLAGS = ("dry-run", "atomic", "object-format")
_HARMLESS = ("verbosity", "progress", "followtags", "filter", "from-promisor", "force-if-includes")


def main() -> None:
    try:
        if not sys.argv[1:]:
            _serve_lfs()
        elif os.path.isdir(folder := sys.argv[-1].removeprefix("file://")):
            _connect_directly(folder)
        else:
            _Helper(sys.argv[1]).serve()
    except ToolError as error:
        sys.exit(str(error))


class _Helper:
    def __init__(self, remote: str) -> None:
        self._remote = remote
        self._options: dict[str, str] = {}
        self._leased: set[str] = set()  # the refs of --force-with-lease, which git has checked
        self._listed: dict[str, str] = {}

    def serve(self) -> None:
        for line in _lines():
            command, _, rest = line.partition(" ")
            if command == "capabilities":
                _say("fetch", "push", "option", "object-format", "")
            elif command == "option":
                _say(self._set(*rest.split(" ", 1)))
            elif command == "list":
                _say(*self._list(rest == "for-push"), "")
            elif command == "fetch":
                self._fetch([each.split()[1] for each in (line, *_lines())])
            else:
                self._push([each.split(" ", 1)[1] for each in (line, *_lines())])
        _ask("git_settle", self._remote)  # git has moved its remote-tracking branches by now.

    def _set(self, name: str, value: str) -> str:
        if name == "cas":
            self._leased.add(value.strip('"').rpartition(":")[0])
        elif name not in (*_FLAGS, *_HARMLESS) and (name, value) != ("depth", _WHOLE_HISTORY):
            return "unsupported"
        self._options[name] = value
        return "ok"

    def _list(self, for_push: bool) -> Iterator[str]:
        listing = _ask("git_list", self._remote, for_push=for_push)
        self._listed = listing["refs"]
        if "object-format" in self._options:
            yield f":object-format {_git('rev-parse', '--show-object-format')}"
        for ref, id_ in self._listed.items():
            if not (for_push and (ref == "HEAD" or ref.endswith("^{}"))):
                yield (
                    f"@{listing['head']} HEAD"
                    if ref == "HEAD" and listing["head"]
                    else f"{id_} {ref}"
                )

    def _fetch(self, ids: list[str]) -> None:
        _ask("git_fetch", self._remote, ids=ids, unshallow="depth" in self._options)
        _say("")

    def _push(self, specs: list[str]) -> None:
        new, forced = {}, []
        for spec in specs:
            source, _, ref = spec.removeprefix("+").rpartition(":")
            new[ref] = _git("rev-parse", "--verify", "--end-of-options", source) if source else ""
            forced += [ref] if spec.startswith("+") or ref in self._leased else []
        flags = {name: self._options.get(name) == "true" for name in _FLAGS}
        old = {ref: self._listed.get(ref, "") for ref in new}
        outcome = _ask("git_push", self._remote, old=old, new=new, forced=forced, **flags)
        sys.stderr.write(outcome["said"])
        errors = outcome["errors"]
        _say(*(f"error {ref} {errors[ref]}" if ref in errors else f"ok {ref}" for ref in new), "")


def _connect_directly(folder: str) -> None:
    """A remote that the sandbox can see needs nothing of the host."""
    with open(0, "rb", buffering=0, closefd=False) as unbuffered:
        unbuffered.readline()
        _say("connect", "")
        if service := unbuffered.readline().decode().strip().removeprefix("connect git-"):
            _say("")
            local = _git("rev-parse", "--local-env-vars").split()
            environment = {name: text for name, text in os.environ.items() if name not in local}
            os.execvpe("git", ["git", service, folder], environment)


def _serve_lfs() -> None:
    remote = json.loads(next(_lines()))["remote"]
    if _git("config", f"remote.{remote}.vcs") != "codeact":
        problem = "for a remote of your own, give git -c lfs.standalonetransferagent="
        _say(json.dumps({"error": {"code": 1, "message": problem}}))
        return
    _say("{}")
    for request in map(json.loads, _lines()):
        if request["event"] == "terminate":
            return
        reply = {"event": "complete", "oid": request["oid"]}
        try:
            if request["event"] == "download":  # The host uploads, once it has allowed the push.
                reply["path"] = _download(remote, request["oid"], request["size"])
        except ToolError as error:
            reply["error"] = {"code": 1, "message": str(error)}
        _say(json.dumps(reply))


def _download(remote: str, oid: str, size: int) -> str:
    """git-lfs moves the file that it is given, so it gets a copy."""
    _ask("git_lfs_fetch", remote, oid=oid, size=size)
    store = os.path.join(_git_dir(), "lfs")
    stored = os.path.join(store, "objects", oid[:2], oid[2:4], oid)
    return shutil.copy(stored, os.path.join(store, f"download-{oid}"))


def _ask(function: str, remote: str, **arguments: Any) -> Any:
    url = _git("config", f"remote.{remote}.url")
    where = {"name": remote, "git_dir": _git_dir(), "url": url}
    return Caller(sys.path[-1], "").call_host(function, **where, **arguments)


def _git_dir() -> str:
    return os.path.realpath(_git("rev-parse", "--git-common-dir"))


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    return os.fsdecode(done.stdout).strip()


def _lines() -> Iterator[str]:
    """Yield the lines of standard input, up to an empty one."""
    return iter(lambda: sys.stdin.readline().rstrip("\n"), "")


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
