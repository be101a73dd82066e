"""Reads the findings out of a reviewer's answer, which is plain text that any model can write."""

import json
import re
from typing import Any, NamedTuple

_PLACE = re.compile(
    r"""(?:[\s>#*+•-]|\d+[.)]\s)*             # the marks of a list or a heading
    (?:`(?P<spaced>[^`:]+)`?|\[?(?P<file>[^\s:`*(\[]*[^\W\d][^\s:`*]*))
    :(?P<line>\d{1,9})(?:[-–:]\d+)?           # with a last line or a column
    (?=[\s:,.`*\]–—]|$)[`*\]]*[:,.]?[`*]*(?:\s*[-–—]\s)?
    (?P<text>.*)""",
    re.VERBOSE,
)
_NOTHING = re.compile(
    r"(findings: )?(none|lgtm|nothing to report"
    r"|((it|this|all|everything|the (changes?|code|diff)) )?looks? (good|fine)( to me)?"
    r"|(there (are|is|were) |i (have|found|see) )?no (findings?|issues?|problems?|bugs?)"
    r"( (were )?found| to report)?)"
)
_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_TEXT_FIELDS = ("text", "message", "description", "problem", "comment", "summary", "title")


class ReviewFinding(NamedTuple):
    file: str | None
    line: int | None
    text: str


def findings_in(answer: str) -> list[ReviewFinding]:
    """An answer that cannot be read counts as one finding, so that it never passes for approval."""
    answer = answer.strip()
    if fenced := _FENCED.fullmatch(answer):
        answer = fenced[1].strip()
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        value = None
    match value:
        case list(items) | {"findings": list(items)}:
            return [_from_json(item) for item in items]
    if _says_nothing_is_wrong(answer):
        return []
    return _from_lines(answer) or [ReviewFinding(None, None, answer)]


def _says_nothing_is_wrong(answer: str) -> bool:
    """Every sentence must say so, since "No findings. But ..." goes on to name one."""
    parts = re.split(r"[.!,;\n]", re.sub(r"[*_`#\"]", "", answer.lower()))
    sentences = [" ".join(part.split()) for part in parts if part.strip()]
    return bool(sentences) and all(map(_NOTHING.fullmatch, sentences))


def _from_lines(answer: str) -> list[ReviewFinding]:
    """A finding goes on until the next one starts."""
    findings = []
    for line in answer.splitlines():
        if place := _PLACE.match(line):
            file = place["spaced"] or place["file"]
            findings.append(ReviewFinding(file, int(place["line"]), place["text"]))
        elif findings:
            findings[-1] = findings[-1]._replace(text=f"{findings[-1].text}\n{line}")
    return [finding._replace(text=finding.text.strip()) for finding in findings]


def _from_json(item: Any) -> ReviewFinding:
    if isinstance(item, str):
        return next(iter(_from_lines(item)), ReviewFinding(None, None, item))
    fields = item if isinstance(item, dict) else {}
    file, line = fields.get("file") or fields.get("path"), str(fields.get("line"))
    texts = (fields[name] for name in _TEXT_FIELDS if isinstance(fields.get(name), str))
    return ReviewFinding(
        file if isinstance(file, str) else None,
        int(line) if re.fullmatch(r"[0-9]{1,9}", line) else None,
        next(texts, json.dumps(item, ensure_ascii=False)),
    )
