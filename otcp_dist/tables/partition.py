"""Partitions: runs of rows that a worker loads by address, whatever the format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.errors import InputError
from otcp_dist.keys import as_text
from otcp_dist.tables.arrow import decoded, from_numpy, is_text, repeated, to_numpy
from otcp_dist.tables.listing import File
from otcp_dist.tables.names import Columns

MapTasks: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`, but free to run the calls elsewhere."""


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
    decimal: str = "."
    numeric: frozenset[str] = frozenset()
    """The columns that are read as text but look like numbers."""

    def cut(self, rows: int) -> Sequence[Piece]:
        """Divide the piece into ones of about this many rows, as far as the format allows."""
        return [self]

    @abstractmethod
    def read(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Yield these columns, in batches of at most this many rows."""

    @abstractmethod
    def identity(self) -> str:
        """Return text that changes when the rows do."""


@dataclass(frozen=True, kw_only=True)
class FilePiece(Piece):
    """Rows that are loaded by address."""

    file: File

    def identity(self) -> str:
        return f"{self.file.url} {self.file.stamp}"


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
    """The whole table's columns, with lists spread out."""
    widths: Mapping[str, int]
    """The length of each list column."""
    spelling: Spelling

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def name(self) -> str:
        return self.pieces[0].name

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """Yield these columns, in batches of at most this many rows."""
        start = self.start
        for piece in self.pieces:
            sources = self._sources(piece, columns)
            stored = list(dict.fromkeys(name for name, _ in sources.values() if name not in piece.constants))
            offset = piece.offset
            for raw in piece.read(stored or piece.schema.names[:1], rows):
                batch = Batch({}, raw.num_rows, start + offset - piece.offset, offset, piece)
                self._fill(batch, raw, sources)
                yield batch
                offset += raw.num_rows
            if offset - piece.offset != piece.rows:
                raise InputError(f"{piece.name} changed while it was being read. Run the job again.")
            start += piece.rows

    def _sources(self, piece: Piece, columns: Sequence[str]) -> dict[str, tuple[str, int | None]]:
        """Say for each column what the piece calls it, and which element it is if that is a list."""
        own = Columns([*piece.schema.names, *piece.constants], piece.name)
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
                array = pa.nulls(batch.rows, pa.string()) if text is None else repeated(text, batch.rows)
            elif element is None:
                array = raw.column(name)
            else:
                if name not in lists:
                    lists[name] = _spread(batch, name, raw.column(name), self.widths[name])
                array = lists[name][element]
            batch.columns[column] = array

    def in_common_type(self, column: str, array: pa.Array) -> pa.Array:
        """Give a column the type that it has in the whole table, where files may differ."""
        array = decoded(array)
        name = column if column in self.schema.names else Columns(self.schema.names, self.name).find(column)
        if name is None or array.type == (kind := self.schema.field(self.schema.names.index(name)).type):
            return array
        return as_text(array) if is_text(kind) else array.cast(kind, safe=False)


def _spread(batch: Batch, name: str, lists: pa.Array, width: int) -> list[pa.Array]:
    if pa.types.is_null(lists.type):
        return [lists] * width
    lengths = np.nan_to_num(to_numpy(pc.list_value_length(lists))).astype(np.int64)
    wrong = np.flatnonzero((lengths != width) & (lengths != 0))
    if len(wrong):
        raise InputError(
            f"{batch.where(int(wrong[0]))}: {name} has {lengths[wrong[0]]} values, where other rows have "
            f"{width}. Give every row the same number."
        )
    values, first = lists.flatten(), np.cumsum(lengths) - lengths
    return [values.take(from_numpy(first + element, lengths > 0)) for element in range(width)]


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
