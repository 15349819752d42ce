"""Parquet from which pandas, pyarrow, Polars, DuckDB, fastparquet and Spark all read the same values."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otcp_dist.files import open_location, reaching, replacing

Batches: TypeAlias = Iterable[pa.RecordBatch | pa.Table]


def write_parquet(url: str, batches: Batches) -> int:
    """Create or replace a file from one batch or more, and return its rows. A failure leaves nothing."""
    fs, path = open_location(url)
    with reaching(url), replacing(fs, path) as file:
        return stream_parquet(file, batches)


def stream_parquet(sink: Any, batches: Batches) -> int:
    """Write each batch to an open file as a row group, and return how many rows there were."""
    writer, rows = None, 0
    with ExitStack() as stack:
        for batch in map(_portable, batches):
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(sink, batch.schema, **writer_options(batch)))
            writer.write(batch)
            rows += batch.num_rows
    return rows


def _portable(batch: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    for index, column in enumerate(batch.schema):
        kind = _portable_type(column.type)
        if kind != column.type:
            batch = batch.set_column(index, column.name, batch.column(index).cast(kind, safe=False))
    return batch


def _portable_type(kind: pa.DataType) -> pa.DataType:
    """Replace the types that Spark refuses. They come from the user's own ids and times."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_time(kind) or pa.types.is_null(kind):
        return pa.string()
    return kind


def writer_options(first: pa.RecordBatch | pa.Table) -> dict[str, Any]:
    """Choose each column's encoding. Numbers that seldom repeat compress little, and trying is slow."""
    leaves = {_leaf(column): column.type for column in first.schema}
    varied = {
        name
        for name, kind in leaves.items()
        if kind in (pa.float32(), pa.float64(), pa.int64()) and len(pc.unique(first[name][:256])) > 32
    }
    return {
        "use_dictionary": [n for n, kind in leaves.items() if not pa.types.is_primitive(kind) and n != "id"],
        "compression": dict.fromkeys(leaves, "snappy") | dict.fromkeys(varied, "none"),
        # fastparquet misreads pages of version 2.
        "data_page_version": "1.0",
        "write_statistics": [name for name, kind in leaves.items() if pa.types.is_timestamp(kind)],
        "write_batch_size": 1 << 14,
        "max_rows_per_page": 1 << 17,
        # Otherwise Arrow would read text that was written from codes as categories.
        "store_schema": False,
    }


def _leaf(column: pa.Field) -> str:
    """Return Parquet's name for the values of a column."""
    return f"{column.name}.list.element" if pa.types.is_list(column.type) else str(column.name)
