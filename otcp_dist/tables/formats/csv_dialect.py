"""How a CSV file is laid out. DuckDB finds the delimiter; the header is the row with the most names."""

import codecs
import csv
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.tables.values import MISSING_WORDS

_HEADER_WITHIN = 100
_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_NUMERIC = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    """What a worker needs to parse any run of a file's rows."""

    delimiter: str
    names: tuple[str, ...]
    data_start: int
    """The byte at which the first row starts, once the file is decompressed and in UTF-8."""
    numeric: frozenset[str]
    decimal: str


def find_dialect(head: bytes, name: str, delimiter: str | None) -> Dialect:
    """Work out the dialect from the first lines of a file, given in UTF-8."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].splitlines(keepends=True)
    if not any(line.strip() for line in lines):
        raise InputError(f"{name} is empty. Check that it was written in full.")
    try:
        texts = [line.decode() for line in lines]
    except UnicodeDecodeError:
        raise not_utf8(name) from None
    ends = list(accumulate(map(len, lines), initial=start))
    candidates = [delimiter] if delimiter else _delimiters("".join(texts))
    readings = {each: list(islice(_records(texts, each), 10 * _HEADER_WITHIN)) for each in candidates}
    places = [(each, row) for each, rows in readings.items() for row in range(min(len(rows), _HEADER_WITHIN))]
    if not places:
        raise InputError(f"{name} cannot be read as CSV. Check that it is Parquet, CSV or TSV.")
    delimiter, header = max(places, key=lambda place: _count_names(readings[place[0]][place[1]][0]))
    (cells, last_line), *body = readings[delimiter][header:]
    names = tuple(cell.strip() or f"(column {index + 1})" for index, cell in enumerate(cells))
    rows = [row for row, _ in body]
    decimal = "," if delimiter == ";" and not _has_only_points(rows) else "."
    return Dialect(delimiter, names, ends[last_line], _numeric_columns(names, rows), decimal)


def not_utf8(name: str) -> InputError:
    """Return the error for bytes that are not text in the given encoding."""
    return InputError(
        f"{name} is not Parquet, nor text in the expected encoding. For a CSV file, name its encoding: "
        "--encoding cp1252 or --encoding utf-16, for example."
    )


def _delimiters(text: str) -> list[str]:
    """Ask DuckDB twice: one uneven row misleads its strict mode, and a title its lenient one."""
    import duckdb

    found = []
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_OFFLINE) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text(re.sub(r"\r\n?", "\n", text), encoding="utf-8")
        for lenient in ("false", "true"):
            query = f"SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = {lenient})"
            with suppress(duckdb.Error):
                found.append(database.execute(query, [str(sample)]).fetchall()[0][0])
    # Decimal commas can outvote the semicolons between them in both modes.
    return list(dict.fromkeys([*(found or [","]), ";"]))


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells, and how many lines have been used up."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):  # The sample may end inside a quoted cell.
        for cells in reader:
            yield cells, reader.line_num


def _count_names(cells: list[str]) -> int:
    words = {cell.strip().lower() for cell in cells} - MISSING_WORDS
    return sum(word[0].isalpha() for word in words)


def _has_only_points(rows: list[list[str]]) -> bool:
    numbers = "".join(cell for row in rows for cell in row if _NUMERIC.fullmatch(cell.strip().lower()))
    return "." in numbers and "," not in numbers


def _numeric_columns(names: tuple[str, ...], rows: list[list[str]]) -> frozenset[str]:
    whole = [row for row in rows if len(row) == len(names)]
    words = ({cell.strip().lower() for cell in column} - MISSING_WORDS for column in zip(*whole, strict=True))
    return frozenset(
        name for name, cells in zip(names, words, strict=False) if all(map(_NUMERIC.fullmatch, cells))
    )
