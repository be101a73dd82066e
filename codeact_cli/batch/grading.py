"""Whether an answer is the expected one. Holding it among others is not enough."""

import re
from decimal import Decimal

from codeact_cli.batch.numerals import in_ascii, plain_numeral

# Digits that are part of a name, as in q3 or v1.2, are no number.
_NUMBER = re.compile(
    r"(?<![\w.])(-?)[$€£]?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
    r"(?:e[-+]?\d{1,4})?)(?!\w|\.\d)",
    re.I,
)
_CHANGES_MEANING = re.compile(r"(\bnot|n't)\s+\W?\d|\d\s+(hundred|thousand|[mb]illion)\b", re.I)
_DECORATION = " .!\"'`*"


def matches(expected: float | Decimal | str, answer: str, task: str = "") -> bool:
    answer, task = in_ascii(answer), in_ascii(task)
    if not (numeral := plain_numeral(expected) if isinstance(expected, str) else str(expected)):
        return _is_text(_plain(in_ascii(str(expected))), _plain(answer))
    if _CHANGES_MEANING.search(answer):
        return False
    given = _numbers(answer)
    given = given - _numbers(task) or given  # a sentence may repeat the question's figures
    return len(given) == 1 and _is_number(Decimal(numeral), given.pop())


def _numbers(text: str) -> set[Decimal]:
    found = _NUMBER.findall(text)
    return {Decimal(sign + digits.replace(",", "")) for sign, digits in found}


def _is_number(expected: Decimal, given: Decimal) -> bool:
    """With two decimals or more, the expected number counts as rounded to its last one."""
    if given.adjusted() > 1000:
        return False
    exponent = int(expected.as_tuple().exponent)
    return abs(given - expected) <= Decimal(10) ** (exponent if exponent <= -2 else -8) / 2


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip(_DECORATION)


def _is_text(expected: str, answer: str) -> bool:
    """The text alone, or as what one short sentence states: "The capital is Paris"."""
    statement = rf"[^,;]{{1,120}}(?: is| was| are|:) [\"'`*]*{re.escape(expected)}"
    return answer == expected or bool(re.fullmatch(statement, answer))
