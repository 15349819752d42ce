"""Numbers that are written as text, with either decimal mark and any separator of thousands."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.spelling import MISSING_WORDS
from otcp_dist.tables.arrow import blanked

OTHER_MARK = {".": ",", ",": "."}

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_SPACING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
"""What can only separate thousands."""


def without_missing(text: pa.Array) -> pa.Array:
    """Trim text, and put nulls in place of the words for a missing value."""
    text = pc.utf8_trim_whitespace(text)
    return blanked(text, pc.is_in(pc.ascii_lower(text), value_set=pa.array(sorted(MISSING_WORDS))))


def decimal_mark(numbers: Iterable[str]) -> str | None:
    """Return the decimal mark that some written numbers have, or None if they do not show it or do not agree.

    >>> decimal_mark(["1,234.5", "1,234"]), decimal_mark(["1.234", "0,5"]), decimal_mark(["1.234"])
    ('.', ',', None)
    """
    marked = [number.strip() for number in numbers if "." in number or "," in number]
    certain = [
        number for number in marked if not re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", number)
    ]
    last_marks = {max(".,", key=number.rfind) for number in certain}
    return last_marks.pop() if len(last_marks) == 1 else None


def ambiguous(text: pa.Array, decimal: str) -> pa.Array:
    """Mark numbers such as 1,234, where the mark that is not `decimal` may be one too, or separate thousands.

    Beside a number such as 1,234.5 there is no doubt.
    """
    other = re.escape(OTHER_MARK[decimal])
    unclear = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}{other}\d{{3}}$")
    clear = pc.match_substring_regex(text, rf"\d{other}\d{{3}}[.,]\d")
    return pc.and_not(unclear, pc.any(clear, min_count=0))


def in_plain_spelling(text: pa.Array, decimal: str) -> tuple[pa.Array, pa.Array]:
    """Return the numbers as Arrow reads them, and a mask of the texts that are not numbers.

    >>> in_plain_spelling(pa.array(["1,234.25", "1 000", "TRUE", "1,5"]), ".")[0].to_pylist()
    ['1234.25', '1000', '1', None]
    """
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    separator = f"[{OTHER_MARK[decimal]}{_SPACING}]"
    # Groups of two are India's: 12,34,567.
    groups = rf"[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}}"
    is_grouped = pc.match_substring_regex(text, rf"^[+-]?{groups}([{decimal}]\d*)?$")
    if pc.any(is_grouped).as_py():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, separator, ""), text)
    text = pc.replace_substring(text, decimal, ".")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.ascii_lower(text), word), digit, text)
    wrong = pc.invert(pc.match_substring_regex(text, _NUMBER))
    return blanked(text, wrong), wrong
