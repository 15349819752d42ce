"""Feather (Arrow IPC). A file is divided by record batch; Arrow's stream format is read from its start."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from otcp_dist.tables.file import File
from otcp_dist.tables.partition import GroupedPiece, Piece, counters_of


@dataclass(frozen=True, kw_only=True)
class FeatherPiece(GroupedPiece):
    """Consecutive record batches of one file."""

    is_stream: bool

    def cut(self, rows: int) -> Sequence[Piece]:
        return [self] if self.is_stream else super().cut(rows)

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        with _opened(self.file, [self.schema.names.index(name) for name in columns]) as reader:
            for batch in reader if self.is_stream else map(reader.get_batch, self.groups):
                for start in range(0, len(batch), rows):
                    yield batch.select(columns).slice(start, rows)


def open_feather(file: File) -> FeatherPiece:
    """Read a file's schema, and its first column, since the footer does not say how long the batches are."""
    file = file.pinned()
    with _opened(file, []) as reader:
        schema = reader.schema
    with _opened(file, [0]) as reader:
        is_stream = isinstance(reader, pa.RecordBatchStreamReader)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        sizes = tuple(len(batch) for batch in batches)
    return FeatherPiece(
        name=file.name,
        rows=sum(sizes),
        schema=schema.remove_metadata(),
        constants=file.constants(schema.names),
        counters=counters_of(schema, sum(sizes)),
        file=file,
        group_rows=sizes,
        is_stream=is_stream,
    )


@contextmanager
def _opened(file: File, columns: list[int]) -> Iterator[Any]:
    """Open a reader of these columns, or of all if none is named."""
    options = pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
    with file.open(ahead=1 << 16) as stream:
        signature = stream.read(6)
        stream.seek(0)
        if signature.startswith(b"FEA1"):
            raise file.unsupported("a Feather file of version 1")
        yield (pa.ipc.open_file if signature == b"ARROW1" else pa.ipc.open_stream)(stream, options=options)
