"""Opening a table: its files, its columns and its partitions. No more rows are read than planning needs."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.tables.arrow import common_type, is_list
from otcp_dist.tables.file import File
from otcp_dist.tables.formats import detect, memory
from otcp_dist.tables.formats.feather import open_feather
from otcp_dist.tables.formats.parquet import open_parquet
from otcp_dist.tables.listing import list_files
from otcp_dist.tables.names import Columns, loose
from otcp_dist.tables.partition import MapTasks, Partition, Piece, Spelling, runs

MOST_PARTITION_ROWS = 1 << 20
FEWEST_PARTITION_ROWS = 1 << 14
_PARTITIONS_WANTED = 8


@dataclass(frozen=True)
class Table:
    """A data set, as partitions in the order of its rows."""

    name: str
    partitions: tuple[Partition, ...]
    files: tuple[str, ...]
    """The absolute address of each file; none for a table in memory."""

    @property
    def rows(self) -> int:
        return self.partitions[-1].start + self.partitions[-1].rows

    @property
    def schema(self) -> pa.Schema:
        """The columns of all files together. A list of numbers `y` appears as `y_0`, `y_1` and so on."""
        return self.partitions[0].schema

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.schema.names, self.name, spread=self.partitions[0].widths)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files' addresses, sizes and times, or of the values if they are in memory."""
        identities = [piece.identity() for partition in self.partitions for piece in partition.pieces]
        return hashlib.sha256("\n".join(identities).encode()).hexdigest()[:32]


def open_table(data: Any, settings: ColumnSettings, map_tasks: MapTasks = map) -> Table:
    """Plan a file, folder, glob, URL or listed `File`, a list of those, or a table in memory."""
    items = data if isinstance(data, list | tuple) else [data]
    name, files = memory.NAME, []
    if items and all(isinstance(item, str | os.PathLike | File) for item in items):
        name = items[0].url if isinstance(items[0], File) else os.fspath(items[0])
        if len(items) > 1:
            name += " and others"
        files = list({file.url: file for item in items for file in _files_of(item)}.values())
    is_read_again = isinstance(settings, CalibrationColumns)
    pieces = _open_files(files, settings, map_tasks) if files else memory.open_memory(data, is_read_again)
    pieces = [piece for piece in pieces if piece.rows]
    if not pieces:
        raise InputError(f"{name} has no rows. Check that it was written in full.")
    spelling = Spelling(settings.decimal, settings.time_format, settings.timezone)
    return Table(name, _partitions(pieces, spelling), tuple(file.url for file in files))


def _files_of(item: str | os.PathLike[str] | File) -> list[File]:
    return [item] if isinstance(item, File) else list_files(os.fspath(item))


def _open_files(files: list[File], settings: ColumnSettings, map_tasks: MapTasks) -> Sequence[Piece]:
    for file in files:
        if file.format not in detect.READABLE:
            raise file.unsupported(file.format)
    pieces: list[Piece] = []
    # These readers import numba, Zarr and more, so each is imported only for a table that needs it.
    for kind, run in groupby(files, key=lambda file: file.format):
        if kind == detect.CSV:
            from otcp_dist.tables.formats.csv_file import open_csv

            pieces += open_csv(list(run), settings, map_tasks)
        elif kind == detect.JSON_LINES:
            from otcp_dist.tables.formats.json_lines import open_json_lines

            pieces += open_json_lines(list(run), settings.encoding, map_tasks)
        elif kind == detect.ZARR:
            from otcp_dist.tables.formats.zarr_arrays import open_zarr

            pieces += [open_zarr(file, settings.sparse_zarr) for file in run]
        else:
            pieces += map_tasks(open_feather if kind == detect.FEATHER else open_parquet, list(run))
    return pieces


def _partitions(whole: Sequence[Piece], spelling: Spelling) -> tuple[Partition, ...]:
    total = sum(piece.rows for piece in whole)
    limit = min(MOST_PARTITION_ROWS, max(FEWEST_PARTITION_ROWS, -(-total // _PARTITIONS_WANTED)))
    widths = _list_widths(whole)
    schema = _common_schema(whole, widths)
    pieces = [part for piece in whole for part in piece.cut(limit) if part.rows]
    partitions, start = [], 0
    for index, run in enumerate(runs([piece.rows for piece in pieces], limit)):
        partitions.append(Partition(index, start, tuple(pieces[run]), schema, widths, spelling))
        start += partitions[-1].rows
    return tuple(partitions)


def _is_vector(kind: pa.DataType) -> bool:
    """Whether this is a list of numbers. Any other list, such as a row's labels, stays one column."""
    if not is_list(kind):
        return False
    item = kind.value_type
    return bool(pa.types.is_primitive(item) or pa.types.is_decimal(item)) and not pa.types.is_null(item)


def _list_widths(pieces: Sequence[Piece]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for piece in pieces:
        for column in piece.schema:
            if _is_vector(column.type) and not widths.get(column.name):
                widths[column.name] = getattr(column.type, "list_size", 0) or _first_width(piece, column.name)
    return widths


def _first_width(piece: Piece, column: str) -> int:
    for batch in piece.read([column], 1024):
        lengths = [length for length in pc.list_value_length(batch.column(0)).to_pylist() if length]
        if lengths:
            return int(max(set(lengths), key=lengths.count))
    return 0


def _common_schema(pieces: Sequence[Piece], widths: dict[str, int]) -> pa.Schema:
    kinds: dict[str, set[pa.DataType]] = {}
    spellings: dict[str, str] = {}
    repeats: list[str] = []
    for schema, constants, counters in dict.fromkeys(
        (piece.schema, tuple(piece.constants), tuple(piece.counters)) for piece in pieces
    ):
        columns = _spread_out(schema, widths) + [(name, pa.string()) for name in constants]
        columns += [(name, pa.int64()) for name in counters]
        names = {name for name, _ in columns}
        seen: set[str] = set()
        for name, kind in columns:
            earlier = spellings.setdefault(loose(name), name)
            common = name if earlier in names else earlier
            kinds.setdefault(common, set()).add(kind)
            # A repeated name stays repeated, to be refused only if a job asks for it.
            repeats += [common] * (name in seen)
            seen.add(name)
    return pa.schema([(name, common_type(kinds[name])) for name in [*kinds, *dict.fromkeys(repeats)]])


def _spread_out(schema: pa.Schema, widths: dict[str, int]) -> list[tuple[str, pa.DataType]]:
    columns = []
    for column in schema:
        if column.name not in widths:
            columns.append((column.name, column.type))
        elif is_list(column.type):
            columns += [(f"{column.name}_{i}", column.type.value_type) for i in range(widths[column.name])]
    return columns
