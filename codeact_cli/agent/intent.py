"""The two guesses at what a reply means. A wrong one costs a step, and never runs anything."""

import itertools
import re
from collections.abc import Iterable

from codeact_cli.actions.parser import ReplyLine, read_reply

_WILL = r"\b(let me(?! know)|let's|let us|i('ll| will| am going to|'m going to| need to| should))\b"
_TO_THE_USER = re.compile(
    r"\b(you( can|'ll| will| could| may| might| should| need| want)|if you|yourself|your turn)\b"
    r"|^(to|for|when|once) .*\b(run|use|execute|type|do)\b|^to \w+( \w+)?:$|\bhere's how\b"
    r"|\b(for example|e\.g\.|usage)\b"
    r"|\b(run|try|start|use|deploy|install|verify|test) (it|this|them) (with|by|using|like)\b"
)
_CLOSING = re.compile(
    r"(?m)^\W*(done|fixed|finished|all set|summary)\b|\btests? (now |all |still )?pass"
    r"|\bi('ve| have)? (now )?(fixed|added|changed|updated|implemented|removed|created|written)\b"
    r"|\b(let me know|feel free|(is|are|been) (now )?fixed)\b"
)
_WORK = re.compile(
    rf"{_WILL}( (?!leave|not|skip)\w+){{,3}}? (look|check|read|open|run|search|inspect|examine|"
    r"investigate|explore|find|fix|edit|update|add|write|create|change|implement|start|begin|try"
    r"|test|verify|confirm|rerun|see|make|apply)\b"
)
_AFTER_AN_OFFER = re.compile(r"\b(yourself|when(ever)? you('re| are) ready)\b")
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
        lead_in = _last_sentence(_prose(_up_to_a_block(reversed(lines[:number]))[::-1]))
        is_intended = re.search(_WILL, lead_in) and not re.search(r"\byou\b", lead_in)
        if _TO_THE_USER.search(lead_in) and not (is_intended or must_close):
            return True
        if closes and lead_in and not (is_intended and _WORK.search(lead_in)):
            return True
    ending = _prose(_up_to_a_block(reversed(lines)))
    return any(line.runs for line in lines) and bool(_AFTER_AN_OFFER.search(ending))


def only_announces(text: str, has_acted: bool = False) -> bool:
    """Whether a reply that has no action ends by promising work, or denies that it can do any."""
    if text.lstrip().startswith(("{", "[", '"')):
        return False
    prose = _prose(read_reply(text, fences_run=False)[0])
    last = _last_sentence(prose)
    denies = not has_acted and _NO_HANDS.search(prose)
    return bool(denies or (_WORK.search(last) and not _WAITS_FOR_USER.search(last)))


def _up_to_a_block(lines: Iterable[ReplyLine]) -> list[ReplyLine]:
    return list(itertools.takewhile(lambda line: line.kind != "closing", lines))


def _prose(lines: list[ReplyLine]) -> str:
    said = "\n".join(line.text for line in lines if line.kind == "prose")
    return said.lower().replace("’", "'").strip()


def _last_sentence(prose: str) -> str:
    return re.split(r"(?<=[.!?])\s+|\n", prose[-1000:])[-1].strip("*#-_ ")
