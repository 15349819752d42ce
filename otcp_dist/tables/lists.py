"""A list of names that is written in one cell of text, as CSV files hold a row's labels."""

import ast
import csv
import re
from collections.abc import Collection

from otcp_dist.spelling import MISSING_WORDS

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_BRACKETED = re.compile(r"(?:c|set|array)?[\[({](.*)[\])}]", re.DOTALL)
_SEPARATORS = ("|", ";", ",", "\t", " ")


def split_cell(cell: str, names: Collection[str] = ()) -> list[str] | None:
    """Return the items of a cell, or None if it has no value.

    `names` are the items to expect. They tell a name that holds a comma or a space from two names.

    >>> [split_cell(cell) for cell in ('["a", "b"]', "['a' 'b c']", "{a,b}", "a|b", "[]", "")]
    [['a', 'b'], ['a', 'b c'], ['a', 'b'], ['a', 'b'], [], None]
    >>> split_cell("a, b", names={"a, b"}), split_cell("a b", names={"a", "b"}), split_cell("a b")
    (['a, b'], ['a', 'b'], ['a b'])
    """
    cell = cell.strip()
    if cell in names:
        return [cell]
    if cell.lower() in MISSING_WORDS:
        return None
    bracketed = _BRACKETED.fullmatch(cell)
    inside = bracketed[1].strip() if bracketed else cell
    # Python, JSON and NumPy quote every item. NumPy puts no commas between them, and may add their type.
    if re.fullmatch(r"([\s,()]|np\.str_)*", _QUOTED.sub("", inside)):
        try:
            return [_unquoted(item) for item in _QUOTED.findall(inside)]
        except (SyntaxError, ValueError):
            return [cell]
    readings = [[inside], *(_split(inside, separator) for separator in _SEPARATORS if separator in inside)]
    for items in readings:
        if all(item in names for item in items):
            return items
    # Something is not a name, and the caller will say so. A space alone is more likely within one name.
    return readings[1] if re.search(r"[|;,\t]|^[\d\s]+$", inside) and readings[1:] else readings[0]


def _unquoted(item: str) -> str:
    text: str = ast.literal_eval(item.replace("\\/", "/"))
    # JSON writes a character beyond the first 65,536 as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _split(text: str, separator: str) -> list[str]:
    [items] = csv.reader(
        [" ".join(text.splitlines())], delimiter=separator, skipinitialspace=separator != " "
    )
    return [item.strip() for item in items if item.strip()]
