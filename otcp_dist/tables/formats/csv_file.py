"""CSV and TSV files. A plain UTF-8 file is divided at line ends; any other is one stream.

Cells stay text until a job says what they are, so that an id such as 007 is kept as it is written.
"""

import codecs
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.compression import compr
from fsspec.utils import infer_compression

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.arrow import blanked
from otcp_dist.tables.formats.csv_dialect import Dialect, find_dialect, not_utf8
from otcp_dist.tables.listing import File
from otcp_dist.tables.partition import FilePiece, MapTasks, Piece

RANGE_BYTES = 16 << 20
BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 18
_LONGEST_BLOCK = 64 << 20
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


@dataclass(frozen=True, kw_only=True)
class CsvPiece(FilePiece):
    """The rows between two bytes of a file."""

    dialect: Dialect
    encoding: str
    start: int
    stop: int | None

    def read(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        kinds = [self.schema.field(self.schema.names.index(name)) for name in columns]
        for block in self.blocks():
            table = self.parse(block)
            cells = [_trimmed(table.column(self.dialect.names.index(name))) for name in columns]
            yield from pa.Table.from_arrays(cells, names=columns).cast(pa.schema(kinds)).to_batches(rows)

    def blocks(self) -> Iterator[bytes]:
        """Yield whole rows, a few megabytes at a time."""
        with _text_stream(self.file, self.encoding) as stream:
            if self.stop is not None:
                stream.seek(self.start)
                yield stream.read(self.stop - self.start)
                return
            stream.read(self.start)
            held = b""
            while more := stream.read(BLOCK_BYTES):
                held += more
                end = _last_row_end(held)
                yield held[:end]
                held = held[end:]
            yield held

    def parse(self, block: bytes) -> pa.Table:
        """Parse whole rows into columns of text, leaving out blank rows."""
        keys = [str(index) for index in range(len(self.dialect.names))]
        uneven: list[Any] = []

        def on_uneven(row: Any) -> str:
            if row.text.strip(f" \t{self.dialect.delimiter}"):
                uneven.append(row)
            return "error" if uneven else "skip"

        try:
            block.isascii() or block.decode()
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block or b"\n"),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_uneven
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(keys, pa.string()),
                    null_values=["", " "],
                    strings_can_be_null=True,
                ),
            )
        except UnicodeDecodeError:
            raise not_utf8(self.name) from None
        except pa.ArrowInvalid as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"{self.name}: {_describe(uneven[0]) if uneven else reason}") from None
        if all(column.null_count for column in table.columns):
            table = table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
        return table


def open_csv(files: Sequence[File], settings: ColumnSettings, map_tasks: MapTasks) -> list[Piece]:
    """Divide the files and count their rows, which takes one parallel pass over them."""
    plans = list(map_tasks(partial(_ranges, settings.delimiter, settings.encoding), files))
    counted = iter(map_tasks(_count, [piece for plan in plans for piece in plan]))
    pieces: list[Piece] = []
    for plan in plans:
        own = [next(counted) for _ in plan]
        if None in own:  # A cut fell inside a quoted cell.
            own = [_count(replace(plan[0], stop=None))]
        offsets = accumulate((piece.rows for piece in own), initial=0)
        pieces += [replace(piece, offset=offset) for piece, offset in zip(own, offsets, strict=False)]
    return pieces


def _ranges(delimiter: str | None, encoding: str, file: File) -> list[CsvPiece]:
    with _text_stream(file, encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        dialect = find_dialect(head[: _last_row_end(head)] or head, file.name, delimiter)
        cuts: list[Any] = [dialect.data_start, None]
        if file.size > RANGE_BYTES and b"\n" in head and _is_utf8(encoding) and not _compression(file):
            inner = (
                _next_line(stream, byte) for byte in range(cuts[0] + RANGE_BYTES, file.size, RANGE_BYTES)
            )
            cuts = sorted({cuts[0], *inner, file.size})
    whole = CsvPiece(
        name=file.name,
        rows=0,
        schema=pa.schema([]),
        constants=file.constants(dialect.names),
        decimal=dialect.decimal,
        numeric=dialect.numeric,
        file=file,
        dialect=dialect,
        encoding=encoding,
        start=0,
        stop=None,
    )
    return [replace(whole, start=start, stop=stop) for start, stop in pairwise(cuts)]


def _count(piece: CsvPiece) -> CsvPiece | None:
    """Fill in the rows and the schema. A column is int64 if that gives back every cell as it is written."""
    names = piece.dialect.names
    rows, integers, last = 0, {i for i, name in enumerate(names) if name in piece.numeric}, ""
    for block in piece.blocks():
        if piece.stop is not None and block.count(b'"') % 2:
            return None
        try:
            table = piece.parse(block)
        except InputError:
            if piece.stop is not None and b'"' in block:
                return None
            raise
        rows += len(table)
        integers = {i for i in integers if _all_integers(table[i][:16]) and _all_integers(table[i])}
        last = table[0][-1].as_py() or "" if len(table) else last
    if piece.stop in (None, piece.file.size) and re.fullmatch(r"\s*(grand )?totals?:?\s*", last, re.I):
        raise InputError(f"{piece.name} ends with a row of totals ({last.strip()!r}). Delete that row.")
    schema = pa.schema([(name, pa.int64() if i in integers else pa.string()) for i, name in enumerate(names)])
    return replace(piece, rows=rows, schema=schema)


def _all_integers(cells: pa.ChunkedArray) -> bool:
    return pc.all(pc.match_substring_regex(_trimmed(cells), _INTEGER), min_count=0).as_py() is True


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    return blanked(cells, pc.invert(pc.binary_length(cells).cast(pa.bool_())))


def _describe(row: Any) -> str:
    return (
        f"the row {row.text[:60]!r} has {row.actual_columns} cells, not {row.expected_columns}. "
        "Fix or delete the row, or name the separator with --delimiter."
    )


def _last_row_end(text: bytes) -> int:
    """Return where the last line that ends outside quotes does, or 0 if none does yet."""
    mark = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(mark) + 1
    inside = text.count(b'"', 0, end) % 2
    while inside and end:
        earlier = text.rfind(mark, 0, text.rfind(b'"', 0, end)) + 1
        inside ^= text.count(b'"', earlier, end) % 2
        end = earlier
    # One stray quote, as in 5" nail, must not make the rest of the file a single block.
    return last if not end and len(text) > _LONGEST_BLOCK else end


def _next_line(stream: Any, byte: int) -> int:
    stream.seek(byte)
    while (more := stream.read(1 << 12)) and b"\n" not in more:
        byte += len(more)
    return byte + int(more.find(b"\n")) + 1


def _compression(file: File) -> str | None:
    return "zstd" if file.url.lower().endswith(".zst") else infer_compression(file.url)


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def _text_stream(file: File, encoding: str) -> Iterator[Any]:
    """Open a file as uncompressed UTF-8."""
    with file.open("CSV", ahead=1 << 20) as stream:
        try:
            if compression := _compression(file):
                arrow = compression == "zstd"
                stream = (
                    pa.CompressedInputStream(stream, "zstd")
                    if arrow
                    else compr[compression](stream, mode="r")
                )
            if not _is_utf8(encoding):
                stream = pa.transcoding_input_stream(
                    pa.input_stream(stream, compression=None), encoding, "utf-8"
                )
            yield stream
        except UnicodeError:
            raise not_utf8(file.name) from None
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise OSError(str(error)) from None
