"""Markdown in which nothing that a user, a model or the sandbox wrote becomes HTML or an image."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.core.text import printable
from codeact_cli.export.parts import Document, Part, RanAction, TurnEnd, UserMessage, Words

# A code span is passed over whole. Backticks that open none here might on the next line.
_ACTIVE = re.compile(r"(?P<span>\\.|(?<!`)(`+)(?!`)[^<]+?(?<!`)\2(?!`))|[<`]|!(?=\[)|~(?=~~)")


def as_markdown(document: Document) -> str:
    return "\n\n".join([f"# {document.title}", *map(section, document.parts)]) + "\n"


def section(part: Part) -> str:
    match part:
        case UserMessage(text):
            return f"## Task\n\n{fenced(text, 'text')}"
        case Words():
            return "\n".join(_words(part)).strip()
        case TurnEnd(text):
            return f"Result:\n\n{fenced(text, 'text')}"
        case RanAction(action, seen):
            output = [fenced(seen.output, "text")] if seen.output.strip() else []
            status = [] if seen.status == "ok" else [f"*Status: {seen.status}*"]
            images = [f"![image]({Path(path).as_uri()})" for path in seen.images]
            return "\n\n".join([fenced(action.code, action.language), *output, *status, *images])


def _words(words: Words) -> Iterator[str]:
    for is_prose, group in itertools.groupby(words.lines, lambda line: line.kind == "prose"):
        lines = list(group)
        if is_prose:
            for line in lines:
                yield inert(line.text)
        else:
            code = "\n".join(line.text for line in lines if line.kind in ("code", "literal"))
            yield "\n" + fenced(code, re.sub(r"\W", "", lines[0].language))


def inert(line: str) -> str:
    """Escape HTML and images in a line, which keeps its emphasis, links and spans of code."""
    return _ACTIVE.sub(lambda m: m["span"] or f"\\{m[0]}", printable(line))


def fenced(text: str, language: str) -> str:
    text = printable(text).rstrip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
