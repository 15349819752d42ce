"""Parquet files, divided by row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from otcp_dist.tables.listing import File
from otcp_dist.tables.partition import FilePiece, Piece, runs

_BUFFER_BYTES = 1 << 20
_MOST_PREFETCHED_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(FilePiece):
    """Consecutive row groups of one file."""

    first_group: int = 0
    group_rows: tuple[int, ...]
    row_bytes: float
    """The file's size over its rows."""

    def cut(self, rows: int) -> Sequence[Piece]:
        pieces, offset = [], self.offset
        for run in runs(self.group_rows, rows):
            sizes = self.group_rows[run]
            pieces.append(
                replace(self, rows=sum(sizes), offset=offset, first_group=run.start, group_rows=sizes)
            )
            offset += sum(sizes)
        return pieces

    def read(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        groups = range(self.first_group, self.first_group + len(self.group_rows))
        # A remote file is fetched in few, large requests, unless its row groups are too large to hold.
        prefetch = self.file.is_remote and self.rows * self.row_bytes <= _MOST_PREFETCHED_BYTES
        with _opened(self.file, prefetch) as reader:
            yield from reader.iter_batches(rows, groups, columns, use_threads=False)


def open_parquet(file: File) -> ParquetPiece:
    """Read a file's footer."""
    with _opened(file) as reader:
        footer, schema = reader.metadata, reader.schema_arrow.remove_metadata()
    sizes = tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    return ParquetPiece(
        name=file.name,
        rows=sum(sizes),
        schema=schema,
        constants=file.constants(schema.names),
        file=file,
        group_rows=sizes,
        row_bytes=file.size / max(sum(sizes), 1),
    )


@contextmanager
def _opened(file: File, prefetch: bool = False) -> Iterator[pq.ParquetFile]:
    with file.open("Parquet", ahead=1 << 12) as stream:
        # Without a buffer size a whole column chunk is read at once, and one row group may be huge.
        yield pq.ParquetFile(
            stream, buffer_size=_BUFFER_BYTES, pre_buffer=prefetch, page_checksum_verification=True
        )
