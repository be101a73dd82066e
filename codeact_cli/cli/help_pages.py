"""What --help prints: one screen for codeact itself, and a command's options in their groups."""

from collections import defaultdict
from typing import Any

import typer.core

from codeact_cli.config.sections import options

_OPENING = """\
Examples:
  codeact login anthropic                 Store your API key, once.
  codeact                                 Start a conversation in this folder.
  codeact "fix the failing test"          Start it with a task.
  codeact run "fix it" --check pytest     Do one task, as in a script.
  git diff | codeact run "explain this"   Pipe in data.
  codeact undo                            Take back the last turn's changes.

Usage: codeact [OPTIONS] ["TASK" | COMMAND]
A coding agent that acts by writing code, in a sandbox.
"""
_COMMON_OPTIONS = {
    "-m, --model NAME": "The model, as PROVIDER/MODEL.",
    "-C, --workspace FOLDER": "The folder to work in.",
    "-c, --continue": "Continue this workspace's latest session.",
    "--copy": "Hold changes back until you apply them.",
    "--allow-host HOST": "Let the sandbox reach this host.",
    "--install-completion": "Set up completion in your shell.",
    "--version": "Show the version.",
}
_CLOSING = "\n`codeact run --help` lists all the options. A conversation takes them too.\n"


def write_overview(group: typer.core.TyperGroup, context: Any, formatter: Any) -> None:
    formatter.write(_OPENING)
    group.format_commands(context, formatter)
    with formatter.section("Common options"):
        formatter.write_dl(list(_COMMON_OPTIONS.items()))
    formatter.write(_CLOSING)


class GroupedOptions(typer.core.TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The command's own come first, and then those of each group of the manual."""
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                option = options().get(parameter.name or "")
                own = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[option.group if option else own].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
