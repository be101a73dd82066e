"""What the status line says of an open session."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from codeact_cli.core.text import decoded, one_line
from codeact_cli.workspace.folder import Folder

if TYPE_CHECKING:  # The REPL takes keys before these are imported.
    from codeact_cli.private_copy.copy import PrivateCopy
    from codeact_cli.sandbox.sandbox import Sandbox
    from codeact_cli.session.session import Session

_LONGEST_BRANCH = 28
_LONGEST_HOSTS = 30
_LONGEST_HEAD = 1024  # bytes
# A repository that keeps its refs in a reftable has only this name in HEAD.
_NO_BRANCH = ".invalid"


def status_line(session: Session, hints: Sequence[str], width: int) -> str:
    """Where there is little room, the first parts go first. An open network stays longest."""
    status, sandbox = session.status, session.sandbox
    parts = [status.model, status.sandbox, f"context {status.context_used:.0%}"]
    parts += filter(None, [_branch(sandbox.exchange.copy), *hints, _network(sandbox)])
    while len(parts) > 1 and cell_len(" · ".join(parts)) >= width:
        del parts[0]
    return " · ".join(parts)


def _branch(copy: PrivateCopy) -> str:
    """Return the branch that the sandbox is on. It can write HEAD, so that is read as mere text."""
    if copy.folders.access != "in place":
        folder, path = copy.tree if copy.outer else copy.root, ".git/HEAD"
    elif copy.outer:
        folder, path = copy.outer.git_dir, "HEAD"
    else:
        folder, path = copy.survey.root, ".git/HEAD"
    try:
        with Folder(folder).open_exactly(path) as file:
            head = decoded(file.read(_LONGEST_HEAD)).strip()
    except OSError:
        return ""
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return f"detached at {head[:7]}"
    named = re.fullmatch(r"ref: refs/heads/(.+)", head)
    return one_line(named[1], _LONGEST_BRANCH) if named and named[1] != _NO_BRANCH else ""


def _network(sandbox: Sandbox) -> str:
    if sandbox.backend.has_network:
        return "network: full"
    if not (hosts := sorted(map(str, sandbox.base.gateway.rules))):
        return ""
    shown = len(hosts)
    while shown > 1 and len(", ".join(hosts[:shown])) > _LONGEST_HOSTS:
        shown -= 1
    more = f" +{len(hosts) - shown}" if shown < len(hosts) else ""
    return f"network: {one_line(', '.join(hosts[:shown]), _LONGEST_HOSTS)}{more}"
