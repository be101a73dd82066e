"""Writes the tables of options in docs/reference.md from the options' own declarations."""

import itertools
from pathlib import Path

from codeact_cli.cli.options import help_for
from codeact_cli.config.sections import options

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
_START, _END = "\n## Options\n", "\n## Events\n"


def page() -> str:
    before, _, rest = PAGE.read_text().partition(_START)
    lines = []
    for group, members in itertools.groupby(options().items(), lambda item: item[1].group):
        lines += ["", f"| {group} | Effect |", "|---|---|"]
        for field, option in members:
            flags = ", ".join(filter(None, [option.short, f"--{option.name}"]))
            usage = f"{flags} {option.form.metavar}".strip().replace("|", "\\|")
            effect = help_for(field).replace("*", "\\*") + " Repeatable." * option.form.repeats
            lines.append(f"| `{usage}` | {effect} |")
    return before + _START + "\n".join([*lines, ""]) + _END + rest.partition(_END)[2]


if __name__ == "__main__":
    PAGE.write_text(page())
