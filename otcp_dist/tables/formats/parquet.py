"""Parquet files, divided by row group."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from otcp_dist.tables.file import File
from otcp_dist.tables.partition import GroupedPiece, counters_of

_BUFFER_BYTES = 1 << 20
_MOST_PREFETCHED_BYTES = 256 << 20
_UTC = pa.timestamp("us", "UTC")


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(GroupedPiece):
    """Consecutive row groups of one file."""

    row_bytes: float
    """The file's size over its rows."""
    instants: frozenset[str]
    """The INT96 columns. Spark and Hive write instants in UTC there, and Arrow reads them with no zone."""

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        # A remote file is fetched in few, large requests, unless its row groups are too large to hold.
        prefetch = self.file.is_remote and self.rows * self.row_bytes <= _MOST_PREFETCHED_BYTES
        with _opened(self.file, prefetch) as reader:
            for batch in reader.iter_batches(rows, self.groups, columns, use_threads=False):
                yield batch.cast(_in_utc(batch.schema, self.instants)) if self.instants else batch


def open_parquet(file: File) -> ParquetPiece:
    """Read a file's footer."""
    file = file.pinned()
    with _opened(file) as reader:
        footer, schema = reader.metadata, reader.schema_arrow
    sizes = tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    leaves = map(footer.schema.column, range(footer.num_columns))
    instants = frozenset(leaf.path for leaf in leaves if leaf.physical_type == "INT96")
    return ParquetPiece(
        name=file.name,
        rows=sum(sizes),
        schema=_in_utc(schema, instants),
        constants=file.constants(schema.names),
        counters=counters_of(schema, sum(sizes)),
        file=file,
        group_rows=sizes,
        row_bytes=file.size / max(sum(sizes), 1),
        instants=instants,
    )


def _in_utc(schema: pa.Schema, instants: frozenset[str]) -> pa.Schema:
    return pa.schema(column.with_type(_UTC) if column.name in instants else column for column in schema)


@contextmanager
def _opened(file: File, prefetch: bool = False) -> Iterator[pq.ParquetFile]:
    with file.open(ahead=1 << 12) as stream:
        yield pq.ParquetFile(
            stream,
            # Without a buffer size a whole column chunk is read at once, and one row group may be huge.
            buffer_size=_BUFFER_BYTES,
            pre_buffer=prefetch,
            page_checksum_verification=True,
            # Nanoseconds, the default, wrap round after the year 2262.
            coerce_int96_timestamp_unit="us",
        )
