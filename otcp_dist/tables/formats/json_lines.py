"""JSON Lines: an object on each line. A plain file is divided at line ends; any other is one stream."""

import codecs
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.json

from otcp_dist.errors import InputError
from otcp_dist.tables.arrow import common_type
from otcp_dist.tables.file import File
from otcp_dist.tables.formats import text
from otcp_dist.tables.formats.memory import to_column
from otcp_dist.tables.partition import Content, FilePiece, MapTasks, Piece


@dataclass(frozen=True, kw_only=True)
class JsonPiece(FilePiece):
    """The lines between two bytes of a file."""

    encoding: str
    start: int
    stop: int | None
    """None for a file that can only be read as one stream."""

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        for table in self.tables(pa.schema([self.schema.field(name) for name in columns])):
            yield from table.to_batches(rows)

    def tables(self, wanted: pa.Schema | None = None) -> Iterator[pa.Table]:
        """Parse the lines, a few megabytes at a time: these columns, or else all with the types they have."""
        others = "infer" if wanted is None else "ignore"
        options = pyarrow.json.ParseOptions(explicit_schema=wanted, unexpected_field_behavior=others)
        for block in self._blocks():
            block = block.removeprefix(codecs.BOM_UTF8)
            if not block or block.isspace():
                continue
            text.require_utf8(block, self.name)
            reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
            try:
                table = pyarrow.json.read_json(pa.py_buffer(block), reading, options)
            except pa.ArrowException:
                table = self._parse_slowly(block, wanted)
            yield table

    def _parse_slowly(self, block: bytes, wanted: pa.Schema | None) -> pa.Table:
        """Parse what Arrow refuses: the NaN that Python writes, and keys with values of several types."""
        records = [self._record(line) for line in block.splitlines() if line.strip()]
        names = wanted.names if wanted else list(dict.fromkeys(key for each in records for key in each))
        table = pa.table({name: to_column(name, [each.get(name) for each in records]) for name in names})
        return table if wanted is None else table.cast(wanted, safe=False)

    def _record(self, line: bytes) -> dict[str, Any]:
        with suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict):
                return record
        raise InputError(
            f"{self.name} cannot be read as JSON Lines: the line {line.decode()[:60]!r} is not one object. "
            "Write each row as an object on a line of its own."
        )

    def _blocks(self) -> Iterator[bytes]:
        if self.stop is not None:
            yield text.read_range(self.file, self.start, self.stop)
            return
        held = b""
        with text.text_stream(self.file, self.encoding) as stream:
            for more in iter(partial(stream.read, text.RANGE_BYTES), b""):
                lines, _, held = (held + more).rpartition(b"\n")
                yield lines
        yield held


def open_json_lines(files: Sequence[File], encoding: str, map_tasks: MapTasks) -> list[Piece]:
    """Divide the files, and find their rows and columns, which takes one parallel pass over them."""
    plans = list(map_tasks(partial(_plan, encoding), files))
    counted = iter(map_tasks(_count, [piece for plan in plans for piece in plan]))
    pieces: list[Piece] = []
    for plan in filter(None, plans):
        ranges, file, offset = [next(counted) for _ in plan], plan[0].file, 0
        # A line may leave out the keys that have no value, so a range need not have every column.
        schema = _unified([piece.schema for piece in ranges])
        # Arrow takes text for a time if it can, and forgets whether the text named a zone.
        times: dict[str, Content] = {each.name: "time" for each in schema if pa.types.is_timestamp(each.type)}
        schema = pa.schema((each.name, pa.string() if each.name in times else each.type) for each in schema)
        constants = file.constants(schema.names)
        for piece in ranges:
            pieces.append(replace(piece, offset=offset, schema=schema, contents=times, constants=constants))
            offset += piece.rows
    return pieces


def _plan(encoding: str, file: File) -> list[JsonPiece]:
    file = file.pinned()
    whole = JsonPiece(
        name=file.name, rows=0, schema=pa.schema([]), file=file, encoding=encoding, start=0, stop=None
    )
    if not text.is_divisible(file, encoding):
        return [whole]
    with text.text_stream(file, encoding) as stream:
        return [
            replace(whole, start=start, stop=stop) for start, stop in text.line_ranges(stream, 0, file.size)
        ]


def _count(piece: JsonPiece) -> JsonPiece:
    for table in piece.tables():
        piece = replace(piece, rows=piece.rows + len(table), schema=_unified([piece.schema, table.schema]))
    return piece


def _unified(schemas: Sequence[pa.Schema]) -> pa.Schema:
    kinds: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            kinds.setdefault(column.name, set()).add(column.type)
    return pa.schema((name, common_type(found)) for name, found in kinds.items())
