"""A Python script of a session's actions. It runs without a model, and without codeact."""

from codeact_cli.core.text import one_line
from codeact_cli.export.parts import Document, RanAction, UserMessage
from codeact_cli.export.program import Program

_ABOUT = """\
# A model wrote this code, and here no sandbox holds it: read it before you run it.
# Run it in the workspace, with `uv run FILE`, or with a Python that has the packages above.
# codeact's helpers come first. The session's own code starts at the first "# Task:"."""


def as_script(document: Document) -> str:
    program = Program(document, echoes=True)
    heading = f"#!/usr/bin/env python3\n{program.header()}\n\n# {document.title}\n{_ABOUT}"
    sections = [heading, program.helpers()]
    for part in document.parts:
        if isinstance(part, UserMessage):
            sections += [f"\n# Task: {one_line(part.text, 300)}", program.inputs(part)]
        elif isinstance(part, RanAction) and (code := program.code(part)):
            sections.append(f"{code}\n_rerun.show_figures()" if part.observation.images else code)
        elif isinstance(part, RanAction) and part.observation.status != "ok":
            sections.append(f"# Left out, as it did not work: {one_line(part.action.code, 60)}")
    return "\n\n".join(filter(None, sections)) + "\n"
