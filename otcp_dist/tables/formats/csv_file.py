"""CSV and TSV files. A plain UTF-8 file is divided at line ends; any other is one stream.

Cells stay text unless a job asks for numbers, so that an id such as 007 is kept as it is written.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from otcp_dist.arrays import Bools
from otcp_dist.errors import InputError
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.tables.arrow import blanked, trimmed
from otcp_dist.tables.file import File
from otcp_dist.tables.formats import text
from otcp_dist.tables.formats.csv_dialect import Dialect, find_dialect
from otcp_dist.tables.formats.csv_scan import Scan, scan
from otcp_dist.tables.formats.detect import HEAD_BYTES, binary_format
from otcp_dist.tables.formats.spill import Spill
from otcp_dist.tables.partition import FilePiece, MapTasks, Piece

_SAMPLE_BYTES = 1 << 18
_LONGEST_ROW = 64 << 20
"""Beyond this, a row is taken for a quote that was never closed."""
_COMMON_GAPS = ["", "NA", "N/A", "NULL", "null", "None"]
_TOTALS = re.compile(rb'[\s"]*(grand )?totals?:?[\s"]*', re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class CsvPiece(FilePiece):
    """The rows between two bytes of a file."""

    dialect: Dialect
    encoding: str
    start: int
    stop: int | None
    """None for a file that can only be read as one stream."""
    spill: Spill
    has_blank_rows: bool = False
    ends_with_totals: bool = False

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        kinds = {name: self.schema.field(self.schema.names.index(name)).type for name in columns}
        direct = kinds | {name: pa.float64() for name in numbers if kinds.get(name) == pa.string()}
        key = (self.file.url, self.start, *direct.items())
        for table in self.spill.tables(key, self._tables(direct, kinds)):
            yield from table.to_batches(rows)

    def _tables(
        self, direct: Mapping[str, pa.DataType], kinds: Mapping[str, pa.DataType]
    ) -> Iterator[pa.Table]:
        for block in self._blocks():
            try:
                table = self._parse(block, direct)
            except pa.ArrowInvalid:
                # Some number is spelled in a way that Arrow does not read. From text, `Values` can.
                table = self._parse_as_text(block, kinds)
            yield table

    def _blocks(self) -> Iterator[Any]:
        if self.stop is None or self.has_blank_rows:
            yield from (found.text for found in self.scans(np.zeros(0, bool)))
        else:
            yield text.read_range(self.file, self.start, self.stop)

    def scans(self, integers: Bools) -> Iterator[Scan]:
        """Yield whole rows, a few megabytes at a time. An open quote at the end raises `_OpenQuote`."""
        held = b""
        for more in self._raw_text():
            held += more
            found = scan(held, self.dialect.delimiter, integers)
            text.require_utf8(held[: found.end], self.name)
            yield found
            held = held[found.end :]
            if len(held) > _LONGEST_ROW:
                break
        if held:
            start = held[:60].decode(errors="replace").splitlines()[0]
            raise _OpenQuote(
                f"{self.name}: the row {start!r} opens a quote that is never closed. Fix the row."
            )

    def _raw_text(self) -> Iterator[bytes]:
        if self.stop is not None:
            yield text.read_range(self.file, self.start, self.stop)
            return
        with text.text_stream(self.file, self.encoding) as stream:
            stream.read(self.start)
            yield from iter(partial(stream.read, text.RANGE_BYTES), b"")
        yield b"\n"

    def _parse(self, block: Any, kinds: Mapping[str, pa.DataType]) -> pa.Table:
        # Arrow is given positions for names, which may repeat.
        keys = [str(index) for index in range(len(self.dialect.names))]
        types = {keys[self.dialect.names.index(name)]: kind for name, kind in kinds.items()}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block if len(block) else b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=list(types),
                column_types=types,
                null_values=_COMMON_GAPS,
                decimal_point=self.decimal,
            ),
        )
        cells = [self._as_written(each) if each.type == pa.string() else each for each in table.columns]
        return pa.Table.from_arrays(cells, names=list(kinds))

    def _as_written(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return trimmed(cells) if self.dialect.is_padded else blanked(cells, pc.equal(cells, ""))

    def _parse_as_text(self, block: Any, kinds: Mapping[str, pa.DataType]) -> pa.Table:
        try:
            table = self._parse(block, dict.fromkeys(kinds, pa.string()))
        except pa.ArrowInvalid as error:
            uneven = re.search(r"Expected (\d+) columns, got (\d+): (.*)", str(error), re.DOTALL)
            if uneven is None:
                raise self.file.unreadable(error) from None
            raise InputError(
                f"{self.name}: the row {uneven[3][:60]!r} has {uneven[2]} cells, not {uneven[1]}. "
                "Fix or delete the row, or name the separator with --delimiter."
            ) from None
        cells = [table[name] if kind == pa.string() else trimmed(table[name]) for name, kind in kinds.items()]
        return pa.Table.from_arrays(cells, names=list(kinds)).cast(pa.schema(kinds))


class _OpenQuote(InputError):
    """Text ended inside a quoted cell."""


def open_csv(files: Sequence[File], settings: ColumnSettings, map_tasks: MapTasks) -> list[Piece]:
    """Divide the files and count their rows, which takes one parallel pass over their bytes."""
    plans = list(map_tasks(partial(_plan, settings), files))
    counted = iter(map_tasks(_count_range, [piece for plan in plans for piece in plan]))
    spill = Spill(is_wanted=isinstance(settings, CalibrationColumns))
    pieces: list[Piece] = []
    for plan in plans:
        ranges = [next(counted) for _ in plan]
        if None in ranges:  # A cut fell inside a quoted cell. Only reading from the start finds the rows.
            ranges = _count_in_order(replace(plan[0], stop=None))
        offset, ranges = 0, [piece for piece in ranges if piece.rows]
        if ranges and ranges[-1].ends_with_totals:
            raise InputError(f"{ranges[-1].name} ends with a row of totals. Delete that row.")
        for piece in ranges:
            pieces.append(replace(piece, offset=offset, spill=spill))
            offset += piece.rows
    return pieces


def _plan(settings: ColumnSettings, file: File) -> list[CsvPiece]:
    """Return a file's ranges, with their rows not yet counted."""
    file = file.pinned()
    with file.open(ahead=HEAD_BYTES) as stream:
        really = binary_format(stream.read(HEAD_BYTES)) if text.is_divisible(file, "utf-8") else None
    if really:
        raise InputError(f"{file.name} is not CSV: it is {really}. Rename it, or save it as Parquet or CSV.")
    with text.text_stream(file, settings.encoding) as stream:
        head = stream.read(_SAMPLE_BYTES)
        if len(head) == _SAMPLE_BYTES:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
        dialect = find_dialect(head, file.name, settings.delimiter)
        ranges: Sequence[tuple[int, int | None]] = [(dialect.data_start, None)]
        if text.is_divisible(file, settings.encoding):
            ranges = text.line_ranges(stream, dialect.data_start, file.size)
    whole = CsvPiece(
        name=file.name,
        rows=0,
        schema=pa.schema([]),
        constants=file.constants(dialect.names),
        decimal=settings.decimal or dialect.decimal,
        contents=dialect.contents,
        file=file,
        dialect=dialect,
        encoding=settings.encoding,
        start=0,
        stop=None,
        spill=Spill(),
    )
    return [replace(whole, start=start, stop=stop) for start, stop in ranges]


def _count_range(piece: CsvPiece) -> CsvPiece | None:
    """Return the piece with its rows and schema, or None if it is a range that ends inside a quoted cell."""
    try:
        for found in piece.scans(_may_be_integers(piece)):
            piece = _including(piece, found)
    except _OpenQuote:
        if piece.stop is None:
            raise
        return None
    return piece


def _count_in_order(whole: CsvPiece) -> list[CsvPiece]:
    ranges, start = [], whole.start
    for found in whole.scans(_may_be_integers(whole)):
        stop = min(start + found.end, whole.file.size)
        ranges.append(_including(replace(whole, start=start, stop=stop), found))
        start = stop
    return ranges


def _may_be_integers(piece: CsvPiece) -> Bools:
    if len(piece.schema):
        return np.array([kind == pa.int64() for kind in piece.schema.types])
    return np.array([piece.contents[name] == "integer" for name in piece.dialect.names])


def _including(piece: CsvPiece, found: Scan) -> CsvPiece:
    """Add a block's rows to the piece. A column is int64 while that keeps every cell as written."""
    kinds = [pa.int64() if each else pa.string() for each in found.integers & _may_be_integers(piece)]
    first_cell = found.text[found.last_row :][:40].tobytes().split(piece.dialect.delimiter.encode())[0]
    return replace(
        piece,
        rows=piece.rows + found.rows,
        schema=pa.schema(zip(piece.dialect.names, kinds, strict=True)),
        has_blank_rows=piece.has_blank_rows or found.has_blank_rows,
        ends_with_totals=bool(_TOTALS.fullmatch(first_cell)) if found.rows else piece.ends_with_totals,
    )
