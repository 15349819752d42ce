"""Counting the rows of CSV text, many times faster than parsing it.

Every row needs its position before any is parsed, and an id needs one type in the whole file. One pass over
the bytes settles both. It follows Arrow's rule for quotes: one opens a cell only as the cell's first byte.
"""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Array, Bools
from otcp_dist.kernels.compiled import inlined, kernel

_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _MINUS, _ZERO, _NINE = b'\t\n\r "-09'
_MOST_DIGITS = 18
"""Any number of this many digits fits in int64."""


@dataclass(frozen=True)
class Scan:
    """What was found in the whole rows at the start of some text."""

    rows: int
    end: int
    """The byte after the last whole row. What follows is a row that has not ended, or an open quote."""
    last_row: int
    """The byte at which the last row starts."""
    integers: Bools
    """For each column, whether int64 gives back every cell as it is written."""
    has_blank_rows: bool
    """Whether some line holds only separators and padding. Arrow would take it for a row."""
    text: Array
    """The whole rows, with empty lines in place of the blank ones."""


def scan(text: bytes, delimiter: str, integers: Bools) -> Scan:
    """Scan text that starts with a row. Only the columns marked in `integers` are checked for integers."""
    # Ending on a line end lets the kernel's inner loops go without a test for the end of the text.
    last_feed = text.rfind(b"\n")
    length = max(last_feed, text.rfind(b"\r", last_feed + 1)) + 1
    raw = np.frombuffer(text, np.uint8, length)
    rows, end, last_row, integers, cleaned = _scan(raw, ord(delimiter), integers)
    has_blank_rows = len(cleaned) > 0
    return Scan(rows, end, last_row, integers, has_blank_rows, (cleaned if has_blank_rows else raw)[:end])


@inlined
def _after_quotes(text: Array, at: int) -> int:
    """Return the byte after the quote that closes the one at `at`, or the text's length if none does."""
    while text[at] == _QUOTE:  # Two quotes in a row stand for one, and the cell goes on.
        at += 1
        while at < len(text) and text[at] != _QUOTE:
            at += 1
        if at == len(text):
            break
        at += 1
    return at


@inlined
def _cell_end(text: Array, at: int, delimiter: int) -> int:
    at = _after_quotes(text, at)
    while at < len(text) and text[at] != delimiter and text[at] != _LINE_FEED and text[at] != _RETURN:
        at += 1
    return at


@inlined
def _row_end(text: Array, at: int, delimiter: int) -> int:
    while at < len(text):
        # Digits, signs and letters all come after the quote, so one comparison passes most bytes.
        while text[np.uint64(at)] > _QUOTE:
            at += 1
        if text[at] == _LINE_FEED or text[at] == _RETURN:
            break
        if text[at] == _QUOTE and text[at - 1] == delimiter:
            at = _after_quotes(text, at)
        else:
            at += 1
    return at


@inlined
def _unpadded(text: Array, start: int, stop: int) -> tuple[int, int]:
    if stop - start >= 2 and text[start] == _QUOTE and text[stop - 1] == _QUOTE:
        start, stop = start + 1, stop - 1
    while start < stop and (text[start] == _SPACE or text[start] == _TAB):
        start += 1
    while start < stop and (text[stop - 1] == _SPACE or text[stop - 1] == _TAB):
        stop -= 1
    return start, stop


@inlined
def _is_integer(text: Array, start: int, stop: int) -> bool:
    first = start + 1 if text[start] == _MINUS else start
    if not 0 < stop - first <= _MOST_DIGITS or (text[first] == _ZERO and stop - start > 1):
        return False
    while first < stop and _ZERO <= text[first] <= _NINE:
        first += 1
    return first == stop


@kernel("u1[::1]", "i8", "b1[::1]")
def _scan(text: Array, delimiter: int, candidates: Bools) -> tuple[int, int, int, Bools, Array]:
    integers, cleaned = candidates.copy(), np.empty(0, np.uint8)
    checked_columns = 0
    for column in range(len(integers)):
        if integers[column]:
            checked_columns = column + 1

    rows = row = last_row = 0
    while row < len(text):
        # Cells are taken one by one only while they can tell something. Mostly that is just the first.
        at, column, is_blank = row, 0, True
        while True:
            cell, at = at, _cell_end(text, at, delimiter)
            if at == len(text):
                break
            start, stop = _unpadded(text, cell, at)
            if start < stop:
                is_blank = False
                if column < checked_columns and integers[column]:
                    integers[column] = _is_integer(text, start, stop)
            if text[at] != delimiter:
                break
            at, column = at + 1, column + 1
            if column >= checked_columns and not is_blank:
                at = _row_end(text, at, delimiter)
                break
        if at == len(text):
            break
        if not is_blank:
            rows, last_row = rows + 1, row
        elif at > row:
            if len(cleaned) == 0:
                cleaned = text.copy()
            cleaned[row:at] = _LINE_FEED
        row = at + 1
    return rows, row, last_row, integers, cleaned
