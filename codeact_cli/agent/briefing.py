"""What every request starts with."""

import datetime

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent import prompts
from codeact_cli.events import Briefed, Notice, Sink
from codeact_cli.records import Message
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.workspace import overview
from codeact_cli.workspace.folder import Folder

_PACKAGES_NAMED = 24
_FENCES = {"python": "```py", "bash": "```bash"}


def brief(
    settings: Settings, sandbox: Sandbox, allowlist: Allowlist, coached: bool, emit: Sink
) -> None:
    folder = Folder(settings.workspace)
    packages = sandbox.facts.packages
    text = prompts.system(
        fences=" or ".join(_FENCES[language] for language in settings.languages),
        timeout=f"{settings.timeout:g}",
        date=datetime.date.today().isoformat(),
        python=sandbox.facts.python,
        imports=allowlist.describe(),
        packages=", ".join(packages[:_PACKAGES_NAMED] or ["no packages"])
        + (" and more" if packages[_PACKAGES_NAMED:] else ""),
        workspace=sandbox.backend.folders["workspace"],
        host_path=settings.workspace,
        listing=overview.listing(folder),
    )
    if instructions := overview.instructions(folder):
        text += "\n\n" + prompts.remark("instructions", text=instructions)
    if len(instructions) > overview.MAX_INSTRUCTIONS:
        limit = f"{overview.MAX_INSTRUCTIONS:,} characters"
        emit(Notice(f"The model gets only the first {limit} of AGENTS.md.", "warning"))
    emit(Briefed((Message("system", text), *(prompts.examples() if coached else []))))
