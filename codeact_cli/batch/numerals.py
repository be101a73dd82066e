"""Numbers as people, programs and spreadsheets write them."""

import re
import unicodedata
from decimal import Decimal

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SIGNS = str.maketrans("−–\xa0\u202f\u2009\u3000’", "--    '")
# A leading zero makes a name, such as 007.
_NUMERAL = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d+)?|\.\d+)(e[-+]?\d{1,3})?", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SPACED = re.compile(r"[-+]?[1-9]\d{0,2}([ ']\d{3})+(\.\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}([. ']\d{3})+),\d+(e[-+]?\d{1,3})?", re.I)


def in_ascii(text: str) -> str:
    """With plain digits and signs. NFKC would do more harm, since it makes 102 of 10²."""
    text = text.translate(_FULL_WIDTH).translate(_SIGNS)
    return re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.decimal(digit[0])), text)


def plain_numeral(text: str) -> str | None:
    """The number that the text is, written out with all its decimals. None if it is no number."""
    text = in_ascii(text).strip()
    return format(Decimal(text), "f") if _NUMERAL.fullmatch(text) else None


def without_grouping(cell: str, comma_may_be_decimal: bool) -> str:
    """A spreadsheet's number with a point for its decimal mark. Any other cell stays as it is."""
    text = in_ascii(cell)
    has_decimal_comma = comma_may_be_decimal and _WITH_COMMA.fullmatch(text)
    if _GROUPED.fullmatch(text) and has_decimal_comma:
        choices = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"`expect` is {cell}, which may be either. Write {choices}")
    if has_decimal_comma:
        return re.sub("[. ']", "", text).replace(",", ".")
    if _GROUPED.fullmatch(text) or _SPACED.fullmatch(text):
        return re.sub("[, ']", "", text)
    return cell
