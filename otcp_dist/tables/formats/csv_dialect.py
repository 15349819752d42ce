"""How a CSV file is laid out: its delimiter, its header, and what its columns seem to hold."""

import codecs
import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice

from otcp_dist.errors import InputError
from otcp_dist.spelling import MISSING_WORDS
from otcp_dist.tables.formats.text import require_utf8
from otcp_dist.tables.numbers import decimal_mark
from otcp_dist.tables.partition import NUMERIC, Content, content_of

_DELIMITERS = (",", "\t", ";", "|")
_HEADER_WITHIN = 100
_SAMPLE_ROWS = 1_000
_ROWS_BELOW_HEADER = 20


@dataclass(frozen=True)
class Dialect:
    """What a worker needs to parse any run of a file's rows."""

    delimiter: str
    names: tuple[str, ...]
    data_start: int
    """The byte at which the first row starts, once the file is decompressed and in UTF-8."""
    contents: Mapping[str, Content]
    decimal: str
    is_padded: bool
    """Whether the header has spaces beside its delimiters. Spaces around a cell are then no part of it."""


def find_dialect(head: bytes, name: str, delimiter: str | None) -> Dialect:
    """Work out the dialect from the first lines of a file, given in UTF-8.

    Titles may stand above the header, and cells may hold other delimiters. So each delimiter is tried with
    each row, and the header is the row with the most names, among those that the rows below it fit.
    """
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].splitlines(keepends=True)
    if not any(line.strip() for line in lines):
        raise InputError(f"{name} is empty. Check that it was written in full.")
    require_utf8(head, name)
    texts = [line.decode() for line in lines]
    tried = [delimiter] if delimiter else [each for each in _DELIMITERS if each.encode() in head] or [","]
    readings = {each: list(islice(_records(texts, each), _SAMPLE_ROWS)) for each in tried}
    cells = {each: [row for row, _ in records] for each, records in readings.items()}
    places = [(each, row) for each in tried for row in range(min(len(cells[each]), _HEADER_WITHIN))]
    if not places or "\0" in texts[0]:
        raise InputError(f"{name} cannot be read as CSV. If it is text, name its --encoding, such as utf-16.")
    delimiter, header = max(places, key=lambda place: _as_header(cells[place[0]], place[1]))

    names = tuple(cell.strip() or f"(column {at + 1})" for at, cell in enumerate(cells[delimiter][header]))
    rows = [row for row in cells[delimiter][header + 1 :] if len(row) == len(names)]
    contents = {name: content_of(row[at] for row in rows) for at, name in enumerate(names)}
    numbers = [row[at] for row in rows for at, name in enumerate(names) if contents[name] in NUMERIC]
    # Spreadsheets use semicolons where the comma is taken, as the decimal mark.
    decimal = (decimal_mark(numbers) or ",") if delimiter == ";" else "."
    line_ends = list(accumulate(map(len, lines), initial=start))
    lines_used = readings[delimiter][header][1]
    is_padded = any(pair in texts[lines_used - 1] for pair in (f"{delimiter} ", f" {delimiter}"))
    return Dialect(delimiter, names, line_ends[lines_used], contents, decimal, is_padded)


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield the cells of each row that has any text, and how many lines have been used up."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):  # The sample may end inside a quoted cell.
        for cells in reader:
            if "".join(cells).strip():
                yield cells, reader.line_num


def _as_header(rows: Sequence[list[str]], row: int) -> tuple[bool, int, int]:
    """Rank a row as a header: by whether it heads a table, then by its names, then by how early it is."""
    width, below = len(rows[row]), rows[row + 1 : row + 1 + _ROWS_BELOW_HEADER]
    words = {cell.strip().lower() for cell in rows[row]} - MISSING_WORDS
    names = sum(bool(re.match(r"[^\W\d]", word)) for word in words)
    filled = sum(bool(cell.strip()) for cell in rows[row])
    fitting = sum(len(other) == width for other in below)
    return names > max(1, filled / 2) and 2 * fitting > len(below), names, -row
