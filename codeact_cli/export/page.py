"""One HTML page that needs no other file. Whatever the session wrote is escaped, and stays text."""

import base64
import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pygments
from markdown_it import MarkdownIt
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from codeact_cli.core.images import image_format
from codeact_cli.core.records import Answer
from codeact_cli.core.text import one_line, printable
from codeact_cli.export.markdown import section
from codeact_cli.export.parts import (
    Document,
    Part,
    RanAction,
    TurnEnd,
    UserMessage,
    Words,
    without_answer,
)

_PAGE = """\
<!doctype html>
<html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
<main>
<p class="origin">{origin}</p>
{body}
</main>
</html>
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?|NaN|null|\.\.\.|")


Table = list[list[str]]


def as_page(document: Document) -> str:
    task = next((part.text for part in document.parts if isinstance(part, UserMessage)), "")
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    colours = HtmlFormatter().get_token_style_defs(".code")  # type: ignore[no-untyped-call]
    return _PAGE.format(
        policy=_POLICY,
        title=_text(one_line(task, 80) or document.title),
        style=style + "\n".join([*colours, ""]),
        origin=_text(document.title),
        body="\n".join(piece for part in document.parts for piece in _pieces(part)),
    )


def _pieces(part: Part) -> Iterator[str]:
    match part:
        case UserMessage(text):
            yield f'<h2 class="task">{_text(text)}</h2>'
        case Words():
            yield f'<div class="words">{_MARKDOWN.render(section(part))}</div>'
        case TurnEnd(text, answer):
            table = _as_table(answer.value) if answer else None
            shown = _table(table) if table else f"<pre>{_text(text)}</pre>"
            yield f'<div class="result"><h3>Result</h3>{shown}</div>'
        case RanAction():
            yield from ['<div class="run">', *_run(part), "</div>"]


def _run(run: RanAction) -> Iterator[str]:
    language, seen = "bash" if run.action.language == "bash" else "python", run.observation
    lexer, formatter = get_lexer_by_name(language), HtmlFormatter(nowrap=True)
    code = pygments.highlight(printable(run.action.code), lexer, formatter)
    status = "" if seen.status == "ok" else f' <span class="status">{_text(seen.status)}</span>'
    yield f"<details open><summary>{language}{status}</summary>"
    yield f'<pre class="code">{code}</pre></details>'
    output = re.sub(r"(?m)^\[image \d+ shown\]\n?", "", without_answer(seen.output))
    if output := output.strip("\n"):
        yield f"<pre>\n{_text(output)}</pre>"
    for data in map(Path.read_bytes, filter(Path.is_file, map(Path, seen.images))):
        address = f"data:image/{image_format(data)};base64,{base64.b64encode(data).decode()}"
        yield f'<img alt="A figure that the code above drew" src="{address}">'


def _as_table(value: Any) -> Table | None:
    """Return a list of records, or a dictionary, as a table whose first row is its heading."""
    if isinstance(value, dict) and value:
        return [[], *([label, Answer(item).text] for label, item in value.items())]
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        return None
    names = list(dict.fromkeys(name for row in value for name in row))
    return [names, *([Answer(row.get(name, "")).text for name in names] for row in value)]


def _table(table: Table) -> str:
    heading, *rows = table
    are_numbers = [all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True)]

    def row(cells: list[str], tag: str) -> str:
        kinds = (' class="number"' if is_number else "" for is_number in are_numbers)
        pairs = zip(kinds, map(_text, cells), strict=False)
        return f"<tr>{''.join(f'<{tag}{kind}>{cell}</{tag}>' for kind, cell in pairs)}</tr>\n"

    body = "".join(row(cells, "td") for cells in rows)
    return f'<div class="wide"><table>{row(heading, "th") if heading else ""}{body}</table></div>'


def _text(text: str) -> str:
    return html.escape(printable(text))
