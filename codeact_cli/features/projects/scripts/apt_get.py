#!/usr/bin/env python3
"""Stands in for apt and apt-get, which need root. The host asks the user, and installs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

_TAKE_VALUE = ("-o", "-t", "-c")


def main() -> None:
    given = sys.argv[1:]
    before = ["", *given]
    words = [x for i, x in enumerate(given) if x[:1] != "-" and before[i] not in _TAKE_VALUE]
    verb, *packages = words or [""]
    if verb in ("update", "clean", "autoclean", "autoremove"):
        print("Done.")
    elif verb == "install":
        lacking = [name for name in packages if not _is_installed(name)]
        print(_ask_host("install_system", lacking) if lacking else "Already installed.")
    elif verb in ("remove", "purge"):
        print(_ask_host("forget_system", packages))
    elif real := shutil.which(os.path.basename(sys.argv[0]), path="/usr/bin"):
        os.execv(real, [real, *given])
    else:
        sys.exit("E: Only `install`, `remove` and `update` work here.")


def _is_installed(name: str) -> bool:
    query = ["dpkg-query", "-Wf${db:Status-Status}", "--", name]
    if not shutil.which(query[0]):
        return False
    return subprocess.run(query, capture_output=True).stdout == b"installed"


def _ask_host(function: str, packages: list[str]) -> object:
    sys.path.append("/run/codeact")
    from _codeact.worker.calls import Caller, ToolError

    try:
        return Caller("/run/codeact", "").call_host(function, name="E", packages=packages)
    except ToolError as error:
        print(error, file=sys.stderr)
        sys.exit(100)  # as apt does


if __name__ == "__main__":
    main()
