"""The two guesses at what a reply means. A wrong one costs a step, and never runs anything."""

import itertools
import re

from codeact_cli.actions.parser import ReplyLine, read_reply

_WILL = r"\b(let me(?! know)|let's|let us|i('ll| will| am going to|'m going to| need to| should))\b"
_ABOUT_TO = re.compile(rf"{_WILL}|^(now|next|first)\b(?!.*\byou)")
_TO_THE_USER = re.compile(
    r"\b(you( can|'ll| will| could| may| might| should| need| want)|if you|yourself|your turn)\b"
    r"|^(to|for|when|once) .*\b(run|use|execute|type|do)\b|\b(for example|e\.g\.|usage)\b"
    r"|\b(run|try|start|use|deploy|install|verify|test) (it|this|them) (with|by|using|like)\b"
)
_CLOSING = re.compile(
    r"(?m)^\W*(done|fixed|finished|all set|summary)\b|\btests? (now |all |still )?pass"
    r"|\bi('ve| have)? (now )?(fixed|added|changed|updated|implemented|removed|created|written)\b"
    r"|\b(let me know|feel free)\b"
)
_WORK = re.compile(
    rf"{_WILL}( \w+){{,3}}? (look|check|read|open|run|search|inspect|examine|investigate|explore"
    r"|find|fix|edit|update|add|write|create|change|implement|start|begin|try|test|verify|see|make"
    r"|apply)\b"
)
_WAITS_FOR_USER = re.compile(r"\?|\b(if|once|when|after|unless) you\b|\byour (go|word|approval)")
_NO_HANDS = re.compile(
    r"\bi (don't|do not|can't|cannot)( \w+){,3} (have|access|use|run|execute)( \w+){,5}? "
    r"(terminal|shell|tools?|commands?|file ?system|sandbox)\b"
)


def may_be_offer(text: str, must_close: bool) -> bool:
    """Whether a block of the reply may be a command for the user, and not one to run.

    With `must_close`, it is not enough that the words before the block address the user.
    """
    lines = read_reply(text)[0]
    closes = bool(_CLOSING.search(_prose(lines)))
    for number in (number for number, line in enumerate(lines) if line.runs):
        before = itertools.takewhile(lambda line: line.kind != "closing", reversed(lines[:number]))
        lead_in = _last_sentence(_prose([*before][::-1]))
        is_addressed = bool(_TO_THE_USER.search(lead_in)) and not re.search(_WILL, lead_in)
        if (is_addressed and not must_close) or (
            closes and lead_in and not _ABOUT_TO.search(lead_in)
        ):
            return True
    return False


def only_announces(text: str) -> bool:
    """Whether a reply that has no action ends by promising work, or denies that it can do any."""
    if text.lstrip().startswith(("{", "[", '"')):
        return False
    prose = _prose(read_reply(text, fences_run=False)[0])
    last = _last_sentence(prose)
    return bool(
        (_WORK.search(last) and not _WAITS_FOR_USER.search(last)) or _NO_HANDS.search(prose)
    )


def _prose(lines: list[ReplyLine]) -> str:
    said = "\n".join(line.text for line in lines if line.kind == "prose")
    return said.lower().replace("’", "'").strip()


def _last_sentence(prose: str) -> str:
    return re.split(r"(?<=[.!?])\s+|\n", prose[-1000:])[-1].strip("*#-_ ")
