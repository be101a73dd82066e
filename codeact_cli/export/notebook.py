"""A Jupyter notebook, in format 4.5, with each action's output and figures."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codeact_cli.export.markdown import section
from codeact_cli.export.parts import Document, RanAction, UserMessage
from codeact_cli.export.program import Program

_ABOUT = (
    "A model wrote this code, and here no sandbox holds it: read it before you run it. "
    "Run it in the workspace. The first cell names the packages, and defines codeact's helpers."
)


def as_notebook(document: Document) -> str:
    program = Program(document, echoes=False)
    helpers = _code(f"{program.header()}\n{program.helpers()}")
    folded = {**helpers, "metadata": {"jupyter": {"source_hidden": True}}}
    cells = [_text(f"# {document.title}\n\n{_ABOUT}"), folded]
    for part in document.parts:
        if isinstance(part, RanAction) and (code := program.code(part)):
            cells.append({**_code(code), "outputs": list(_outputs(part))})
        else:  # an action too, if Run All must pass it by
            cells.append(_text(section(part)))
        if isinstance(part, UserMessage) and part.inputs:
            cells.append(_code(program.inputs(part)))
    notebook = {
        "cells": [{"id": f"cell-{number}", **cell} for number, cell in enumerate(cells)],
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1) + "\n"


def _text(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _code(source: str) -> dict[str, Any]:
    return {**_text(source), "cell_type": "code", "execution_count": None, "outputs": []}


def _outputs(run: RanAction) -> Iterator[dict[str, Any]]:
    if text := run.observation.output:
        name = "stdout" if run.observation.status == "ok" else "stderr"
        yield {"output_type": "stream", "name": name, "text": text}
    for image in filter(Path.is_file, map(Path, run.observation.images)):
        data = {f"image/{image.suffix[1:]}": base64.b64encode(image.read_bytes()).decode()}
        yield {"output_type": "display_data", "metadata": {}, "data": data}
