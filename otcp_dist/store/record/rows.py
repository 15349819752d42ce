"""The record's files of rows, and what its two kinds of Parquet file share."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from otcp_dist.arrays import Ints
from otcp_dist.store.journal import damaged
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import SHARDS, Part
from otcp_dist.store.schema.history import ROWS

_HASHES = ("key", "content")


def slots_of(windows: Ints | np.int64, keys: Ints) -> Ints:
    """Return the numbers by which rows are shared out among files."""
    return windows * SHARDS + (keys >> np.uint64(56)).view(np.int64)


def write_part(folder: Folder, rows: pa.Table, low: int, high: int) -> Part:
    # Hashes neither repeat nor compress, and it would take most of the time to find that out.
    compression = {name: "none" if name in _HASHES else "lz4" for name in ROWS.names}
    data = to_parquet(
        rows.select(ROWS.names).cast(ROWS),
        {},
        compression=compression,
        use_dictionary=False,
        write_batch_size=1 << 16,
        max_rows_per_page=1 << 17,
    )
    return Part(folder.write("rows.parquet", data), low, high)


def read_part(folder: Folder, part: Part, columns: Sequence[str] = tuple(ROWS.names)) -> pa.Table:
    return from_parquet(folder.location(part.name), folder.read([part.name])[0], columns)


def to_parquet(table: pa.Table, metadata: Mapping[str, bytes], **options: object) -> bytes:
    sink = pa.BufferOutputStream()
    options |= {"write_statistics": False, "write_page_checksum": True, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    return bytes(sink.getvalue())


def from_parquet(url: str, data: bytes, columns: Sequence[str]) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        return file.read(list(columns), use_threads=False).select(list(columns))
    except (pa.ArrowException, OSError, KeyError):
        raise damaged(url, "has been altered") from None
