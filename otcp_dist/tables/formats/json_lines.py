"""JSON Lines: an object on each line. A plain file is divided at line ends; any other is one stream."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.json

from otcp_dist.errors import InputError
from otcp_dist.tables.file import File
from otcp_dist.tables.formats import text
from otcp_dist.tables.partition import Content, FilePiece, MapTasks, Piece


@dataclass(frozen=True, kw_only=True)
class JsonPiece(FilePiece):
    """The lines between two bytes of a file."""

    encoding: str
    start: int
    stop: int | None
    """None for a file that can only be read as one stream."""

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema([self.schema.field(name) for name in columns])
        options = pyarrow.json.ParseOptions(explicit_schema=wanted, unexpected_field_behavior="ignore")
        for table in self.tables(options):
            yield from table.to_batches(rows)

    def tables(self, options: pyarrow.json.ParseOptions) -> Iterator[pa.Table]:
        """Parse the lines, a few megabytes at a time."""
        for block in self._blocks():
            block = block.removeprefix(codecs.BOM_UTF8)
            if not block or block.isspace():
                continue
            text.require_utf8(block, self.name)
            reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
            try:
                yield pyarrow.json.read_json(pa.py_buffer(block), reading, options)
            except pa.ArrowException as error:
                raise _unreadable(self.file, error) from None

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
        schema = _unified(file, [piece.schema for piece in ranges])
        # Arrow takes text for a time if it can, and forgets whether the text named a zone.
        times: dict[str, Content] = {each.name: "time" for each in schema if pa.types.is_timestamp(each.type)}
        schema = pa.schema(_with_times_as_text(schema))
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
    for table in piece.tables(pyarrow.json.ParseOptions()):
        schema = _unified(piece.file, [piece.schema, table.schema])
        piece = replace(piece, rows=piece.rows + len(table), schema=schema)
    return piece


def _unified(file: File, schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return a schema that reads all of these. A column is of times only if it is so everywhere."""
    texts = {column.name for schema in schemas for column in schema if column.type == pa.string()}
    alike = [pa.schema(_with_times_as_text(schema, texts)) for schema in schemas]
    try:
        return pa.unify_schemas(alike, promote_options="permissive")
    except pa.ArrowException as error:
        raise _unreadable(file, error) from None


def _with_times_as_text(schema: pa.Schema, only: Collection[str] | None = None) -> Iterator[pa.Field]:
    for column in schema:
        is_chosen = pa.types.is_timestamp(column.type) and (only is None or column.name in only)
        yield column.with_type(pa.string()) if is_chosen else column


def _unreadable(file: File, error: Exception) -> InputError:
    reason = " ".join(str(error).split())[:200].rstrip(".")
    return InputError(
        f"{file.name} cannot be read as JSON Lines ({reason}). Write one object on each line, and give each "
        "key values of one type."
    )
