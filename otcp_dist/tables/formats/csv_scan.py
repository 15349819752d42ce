"""Counting the rows of CSV text, many times faster than parsing it.

Every row needs its position before any is parsed, and an id needs one type in the whole file. One pass over
the bytes settles both. It follows Arrow's rule for quotes: one opens a cell only as the cell's first byte.
"""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Array, Bools
from otcp_dist.kernels.compiled import inlined, kernel

_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _MINUS, _ZERO, _NINE = b'\t\n\r "-09'
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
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
    last_feed = text.rfind(b"\n")
    length = max(last_feed, text.rfind(b"\r", last_feed + 1)) + 1
    raw = np.frombuffer(text, np.uint8, length)
    words = np.frombuffer(text, np.uint64, length // 8)
    rows, end, last_row, integers, cleaned = _scan(raw, words, ord(delimiter), integers)
    has_blank_rows = len(cleaned) > 0
    return Scan(rows, end, last_row, integers, has_blank_rows, (cleaned if has_blank_rows else raw)[:end])


@inlined
def _has_low_byte(word: np.uint64) -> bool:
    """Say whether any of eight bytes is a quote, or comes before the quote in ASCII, as line ends do."""
    return bool((word - _ONES * np.uint64(_QUOTE + 1)) & ~word & _HIGH_BITS)


@kernel("u1[::1]", "u8[::1]", "i8", "b1[::1]")
def _scan(text: Array, words: Array, delimiter: int, candidates: Bools) -> tuple[int, int, int, Bools, Array]:
    """`words` is the text again, eight bytes at a time. The text ends with a line end.

    The parts are inner functions, since handing an array to an outer one costs more than scanning a row.
    """
    size = len(text)

    def ends_row(at: int) -> bool:
        return bool(text[at] == _LINE_FEED or text[at] == _RETURN)

    def after_quotes(at: int) -> int:
        while at < size and text[at] == _QUOTE:  # Two quotes in a row stand for one, and the cell goes on.
            at += 1
            while at < size and text[at] != _QUOTE:
                at += 1
            at = min(at + 1, size)
        return at

    def cell_end(at: int) -> int:
        at = after_quotes(at)
        while at < size and text[at] != delimiter and not ends_row(at):
            at += 1
        return at

    def row_end(at: int) -> int:
        while at < size and not ends_row(at):
            opens_cell = text[at] == _QUOTE and text[at - 1] == delimiter
            at = after_quotes(at) if opens_cell else at + 1
            # Digits, signs and letters all come after the quote in ASCII, so most words are passed whole.
            word = at >> 3
            while word < len(words) and not _has_low_byte(words[word]):
                word += 1
            at = max(at, 8 * word)
            while at < size and text[at] > _QUOTE:
                at += 1
        return at

    def unpadded(start: int, stop: int) -> tuple[int, int]:
        if stop - start >= 2 and text[start] == _QUOTE and text[stop - 1] == _QUOTE:
            start, stop = start + 1, stop - 1
        while start < stop and (text[start] == _SPACE or text[start] == _TAB):
            start += 1
        while start < stop and (text[stop - 1] == _SPACE or text[stop - 1] == _TAB):
            stop -= 1
        return start, stop

    def is_integer(start: int, stop: int) -> bool:
        first = start + 1 if text[start] == _MINUS else start
        fits = 0 < stop - first <= _MOST_DIGITS and (text[first] != _ZERO or stop - start == 1)
        while first < stop and _ZERO <= text[first] <= _NINE:
            first += 1
        return fits and first == stop

    integers, cleaned = candidates.copy(), np.empty(0, np.uint8)
    checked_columns = 0
    for column in range(len(integers)):
        if integers[column]:
            checked_columns = column + 1

    rows = row = last_row = 0
    blank_rows = [(0, 0)]
    while row < size:
        # Cells are taken one by one only while they can tell something. Mostly that is just the first.
        at, column, is_blank = row, 0, True
        while True:
            cell, at = at, cell_end(at)
            if at == size:
                break
            start, stop = unpadded(cell, at)
            if start < stop:
                is_blank = False
                if column < checked_columns and integers[column]:
                    integers[column] = is_integer(start, stop)
            if text[at] != delimiter:
                break
            at, column = at + 1, column + 1
            if column >= checked_columns and not is_blank:
                at = row_end(at)
                break
        if at == size:
            break
        if not is_blank:
            rows, last_row = rows + 1, row
        elif at > row:
            blank_rows.append((row, at))
        row = at + 1

    if len(blank_rows) > 1:
        cleaned = text.copy()
        for start, stop in blank_rows:
            cleaned[start:stop] = _LINE_FEED
    return rows, row, last_row, integers, cleaned
