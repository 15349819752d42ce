"""Partitions: runs of rows that a worker loads by address, whatever the format."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.errors import InputError
from otcp_dist.keys import as_text
from otcp_dist.spelling import MISSING_WORDS
from otcp_dist.tables.arrow import decoded, is_text, trimmed
from otcp_dist.tables.file import File
from otcp_dist.tables.names import Columns, loose

MapTasks: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`, but free to run the calls elsewhere."""
Content: TypeAlias = Literal["integer", "number", "boolean", "time", "text"]
"""What a column of text seems to hold, in a format that has no types."""
NUMERIC = ("integer", "number")

_CONTENTS: dict[Content, re.Pattern[str]] = {
    "integer": re.compile(r"0|-?[1-9]\d*"),
    # A leading zero, as in 007, marks a code.
    "number": re.compile(r"[+-]?((?!0\d)(?=[.,]?\d)(\d*|\d{1,3}([.,]\d{3})+)([.,]\d*)?(e[+-]?\d+)?|inf)"),
    "boolean": re.compile(r"true|false"),
    "time": re.compile(r"\d{4}-\d\d-\d\d([t ]\d\d:[\d:.]+(z|[+-][\d:]+)?)?"),
}


def content_of(cells: Iterable[str]) -> Content:
    """Say what some cells of a column hold.

    >>> [content_of(cells) for cells in (["1", "NA"], ["1", "2.5"], ["007"], ["True"], ["2024-01-31"])]
    ['integer', 'number', 'text', 'boolean', 'time']
    """
    words = {cell.strip().lower() for cell in cells} - MISSING_WORDS
    for content, pattern in _CONTENTS.items():
        if all(map(pattern.fullmatch, words)):
            return content
    return "text"


@dataclass(frozen=True, kw_only=True)
class Piece(ABC):
    """Consecutive rows of one file, or of one table in memory. Each format has a subclass."""

    name: str
    rows: int
    schema: pa.Schema
    offset: int = 0
    """How many rows of the file come before."""
    constants: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the file's path gives, as in `year=2024/`."""
    counters: Mapping[str, range] = field(default_factory=dict)
    """The columns that only count the file's rows, and that pandas therefore did not write out."""
    decimal: str = "."
    contents: Mapping[str, Content] = field(default_factory=dict)
    """What the columns that have no type of their own seem to hold, by their first rows."""

    @property
    def numeric(self) -> frozenset[str]:
        """The columns that may be read as text but look like numbers."""
        return frozenset(name for name, content in self.contents.items() if content in NUMERIC)

    def content(self, column: str) -> Content | None:
        """Say what a column seems to hold, or None if the file gives it a type."""
        contents = {name: content_of([text or ""]) for name, text in self.constants.items()} | {
            **self.contents
        }
        if column in contents or not contents:
            return contents.get(column)
        return next((content for name, content in contents.items() if loose(name) == loose(column)), None)

    def cut(self, rows: int) -> Sequence[Piece]:
        """Divide the piece into ones of about this many rows, as far as the format allows."""
        return [self]

    @abstractmethod
    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield these columns, in batches of at most this many rows. Text among `numbers` may be parsed."""

    @abstractmethod
    def identity(self) -> str:
        """Return text that changes when the rows do."""


@dataclass(frozen=True, kw_only=True)
class FilePiece(Piece):
    """Rows that are loaded by address."""

    file: File

    def identity(self) -> str:
        return f"{self.file.url} {self.file.stamp}"


@dataclass(frozen=True, kw_only=True)
class GroupedPiece(FilePiece):
    """Consecutive groups of rows, in a file that can be entered at the start of any group."""

    first_group: int = 0
    group_rows: tuple[int, ...]

    @property
    def groups(self) -> range:
        return range(self.first_group, self.first_group + len(self.group_rows))

    def cut(self, rows: int) -> Sequence[Piece]:
        pieces, offset = [], self.offset
        for run in runs(self.group_rows, rows):
            sizes = self.group_rows[run]
            pieces.append(
                replace(self, rows=sum(sizes), offset=offset, first_group=run.start, group_rows=sizes)
            )
            offset += sum(sizes)
        return pieces


def counters_of(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Return a named pandas index of evenly spaced integers, such as an id. Only its ends are in the file."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index.get("name") is not None
    }
    # A file that was cut from a larger table may still describe the whole.
    return {name: each for name, each in ranges.items() if len(each) == rows and name not in schema.names}


@dataclass(frozen=True)
class Spelling:
    """How the user says that numbers and times are written."""

    decimal: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"


@dataclass(frozen=True)
class Batch:
    """Columns as the file holds them, under the names that were asked for. Absent ones are left out."""

    columns: dict[str, pa.Array]
    rows: int
    start: int
    """The position of the first row in the data set."""
    offset: int
    """The position of the first row in its file."""
    piece: Piece

    def where(self, row: int) -> str:
        """Name a row of the batch as the user would look for it, counting from 1."""
        return f"{self.piece.name}, row {self.offset + row + 1:,}"


@dataclass(frozen=True)
class Partition:
    """The unit of parallel work."""

    index: int
    start: int
    pieces: tuple[Piece, ...]
    schema: pa.Schema
    """The whole table's columns, with lists of numbers spread out."""
    widths: Mapping[str, int]
    """The length of each list of numbers."""
    spelling: Spelling

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def name(self) -> str:
        return self.pieces[0].name

    def batches(self, columns: Sequence[str], rows: int, numbers: Collection[str] = ()) -> Iterator[Batch]:
        """Yield these columns, in batches of at most this many rows.

        Columns that are wanted only as `numbers` are parsed at once, which is faster than by way of text.
        """
        start = self.start
        for piece in self.pieces:
            sources = self._sources(piece, columns)
            implied = {*piece.constants, *piece.counters}
            stored = list(dict.fromkeys(name for name, _ in sources.values() if name not in implied))
            own_numbers = [sources[column][0] for column in numbers if column in sources]
            offset = piece.offset
            for raw in piece.read(stored or piece.schema.names[:1], rows, own_numbers):
                batch = Batch({}, raw.num_rows, start + offset - piece.offset, offset, piece)
                self._fill(batch, raw, sources)
                yield batch
                offset += raw.num_rows
            if offset - piece.offset != piece.rows:
                raise InputError(f"{piece.name} changed while it was being read. Run the job again.")
            start += piece.rows

    def _sources(self, piece: Piece, columns: Sequence[str]) -> dict[str, tuple[str, int | None]]:
        """Say for each column what the piece calls it, and which element it is if that is a list."""
        own = Columns([*piece.schema.names, *piece.constants, *piece.counters], piece.name)
        sources: dict[str, tuple[str, int | None]] = {}
        for column in columns:
            base, _, element = column.rpartition("_")
            if found := own.find(column):
                sources[column] = (found, None)
            elif base in self.widths and element.isdecimal() and base in own.names:
                sources[column] = (base, int(element))
        return sources

    def _fill(self, batch: Batch, raw: pa.RecordBatch, sources: Mapping[str, tuple[str, int | None]]) -> None:
        lists: dict[str, list[pa.Array]] = {}
        for column, (name, element) in sources.items():
            if name in batch.piece.constants:
                text = batch.piece.constants[name]
                array = pa.repeat(pa.scalar(text, pa.string()), batch.rows)
            elif name in batch.piece.counters:
                counted = batch.piece.counters[name][batch.offset : batch.offset + batch.rows]
                array = pa.array(np.arange(counted.start, counted.stop, counted.step, dtype=np.int64))
            elif element is None:
                array = raw.column(name)
            else:
                if name not in lists:
                    lists[name] = _spread(batch, name, raw.column(name), self.widths[name])
                array = lists[name][element]
            batch.columns[column] = array

    def in_common_type(self, column: str, array: pa.Array) -> pa.Array:
        """Give a column the type that it has in the whole table, where files may differ.

        In a file without types, spaces around an id are no part of it.
        """
        array = decoded(array)
        if is_text(array.type) and any(piece.content(column) for piece in self.pieces):
            array = trimmed(array)
        name = column if column in self.schema.names else Columns(self.schema.names, self.name).find(column)
        kind = array.type if name is None else self.schema.field(self.schema.names.index(name)).type
        if array.type == kind:
            return array
        return as_text(array) if is_text(kind) else array.cast(kind, safe=False)


def _spread(batch: Batch, name: str, lists: pa.Array, width: int) -> list[pa.Array]:
    if pa.types.is_null(lists.type):
        return [lists] * width
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    wrong = np.flatnonzero((lengths != width) & (lengths != 0))
    if len(wrong):
        raise InputError(
            f"{batch.where(int(wrong[0]))}: {name} has {lengths[wrong[0]]} values, where other rows have "
            f"{width}. Give every row the same number."
        )
    values, first = lists.flatten(), np.cumsum(lengths) - lengths
    return [values.take(pa.array(first + element, mask=lengths == 0)) for element in range(width)]


def runs(sizes: Sequence[int], limit: int) -> list[slice]:
    """Gather neighbours into runs whose sizes add up to at most the limit. A larger item runs alone.

    >>> [(run.start, run.stop) for run in runs([2, 2, 9, 1], limit=5)]
    [(0, 2), (2, 3), (3, 4)]
    """
    starts, total = [0], 0
    for index, size in enumerate(sizes):
        if total and total + size > limit:
            starts.append(index)
            total = 0
        total += size
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(sizes)], strict=True)]
