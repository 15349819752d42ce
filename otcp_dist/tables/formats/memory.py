"""Tables in memory: Arrow, pandas, Polars, Dask, NumPy, and dictionaries of arrays."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.tables.partition import Piece, counters_of

NAME = "The table"
_DIGESTED_ROWS = 32


class _Slice:
    """Rows of an Arrow table. A plain slice would take all of the table's memory along when pickled."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __getstate__(self) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return sink.getvalue()

    def __setstate__(self, state: pa.Buffer) -> None:
        self.table = pa.ipc.open_stream(state).read_all()


@dataclass(frozen=True, kw_only=True)
class MemoryPiece(Piece):
    """Rows that travel with the task."""

    held: _Slice

    def cut(self, rows: int) -> Sequence[Piece]:
        parts = {start: self.held.table.slice(start, rows) for start in range(0, self.rows, rows)}
        return [
            replace(self, rows=len(part), offset=start, held=_Slice(part)) for start, part in parts.items()
        ]

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        yield from self.held.table.select(columns).combine_chunks().to_batches(rows)

    def identity(self) -> str:
        return hashlib.sha256(self.held.__getstate__()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class DaskPiece(Piece):
    """One partition of a Dask DataFrame."""

    frame: Any
    """A `dask.delayed` pandas DataFrame. Dask puts the DataFrame itself here if it runs the task."""
    token: str
    digest: str | None
    """Of the rows as they were planned, if the job goes over them more than once."""

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        frame = self.frame.compute(scheduler="synchronous") if _is_dask(self.frame) else self.frame
        table = to_arrow(frame)
        # A row that moved between passes could be both a fit row and a threshold row.
        if self.digest not in (None, _digest(table)):
            raise InputError(
                "The Dask DataFrame gives other rows, or another order, each time that it is computed. "
                "Call persist() on it first."
            )
        yield from table.select(columns).combine_chunks().to_batches(rows)

    def identity(self) -> str:
        return self.token


def open_memory(data: Any, is_read_again: bool) -> Sequence[Piece]:
    """Return the pieces of a table in memory."""
    if _is_dask(data) and hasattr(data, "columns"):
        return _dask_pieces(data, is_read_again)
    table = to_arrow(data)
    return [MemoryPiece(name=NAME, rows=len(table), schema=table.schema, held=_Slice(table))]


def _is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None


def _dask_pieces(data: Any, is_read_again: bool) -> list[Piece]:
    from dask.base import compute
    from dask.delayed import delayed

    frames = data.to_delayed()
    (shapes,) = compute([delayed(_shape)(frame) for frame in frames])
    pieces: list[Piece] = []
    offset = 0
    for frame, (rows, schema, digest) in zip(frames, shapes, strict=True):
        pieces.append(
            DaskPiece(
                name=NAME,
                rows=rows,
                schema=schema,
                offset=offset,
                frame=frame,
                token=str(frame.key),
                digest=digest if is_read_again else None,
            )
        )
        offset += rows
    return pieces


def _shape(frame: Any) -> tuple[int, pa.Schema, str]:
    table = to_arrow(frame)
    return len(table), table.schema, _digest(table)


def _digest(table: pa.Table) -> str:
    """Digest some evenly spaced rows, which is enough to notice a shuffle or a new random draw."""
    rows = table.take(np.arange(0, len(table), max(1, len(table) // _DIGESTED_ROWS)))
    numbers = [column.to_pylist() for column in rows.columns if pa.types.is_floating(column.type)]
    # Sums that Dask adds up in another order may differ in their last bits.
    rounded = np.array(numbers, np.float64).astype(np.float32)
    return hashlib.sha256(rounded.tobytes()).hexdigest()


def to_arrow(data: Any) -> pa.Table:
    """Convert a table. A matrix becomes a list column, and a bare array holds ready scores."""
    if hasattr(data, "reset_index") and hasattr(data, "columns"):
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        return _from_columns(list((data.reset_index(named) if named else data).items()))
    if isinstance(data, Mapping):
        return _from_columns([column for name, values in data.items() for column in _named(name, values)])
    if isinstance(data, np.ndarray) or _is_dask(data):
        array = np.asanyarray(data)
        return _from_columns([(name, array[name]) for name in array.dtype.names or ()] or [("s", array)])
    data = data.collect() if hasattr(data, "collect_schema") and hasattr(data, "collect") else data
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        table = pa.table(data)
        for name, counted in counters_of(table.schema, len(table)).items():
            table = table.append_column(name, pa.array(counted, pa.int64()))
        return table.replace_schema_metadata()
    raise InputError(
        f"DATA cannot be a {type(data).__name__}. Give a path, a pandas, Polars, Arrow or Dask table, "
        "or a dictionary of arrays."
    )


def _named(name: Any, values: Any) -> list[tuple[Any, Any]]:
    """Spread a data frame under its own column names, so that `y` and `pred` do not pair by position."""
    if not hasattr(values, "columns"):
        return [(name, values)]
    table = to_arrow(values.reset_index(drop=True) if hasattr(values, "reset_index") else values)
    stems = [column.removeprefix(f"{name}_") for column in table.column_names]
    return [(f"{name}_{stem}", column) for stem, column in zip(stems, table.columns, strict=True)]


def _from_columns(columns: list[tuple[Any, Any]]) -> pa.Table:
    names = [
        "_".join(map(str, name)).rstrip("_") if isinstance(name, tuple) else str(name) for name, _ in columns
    ]
    arrays = [to_column(str(name), values) for name, values in columns]
    for name, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise InputError(
                f"{name} has {len(array):,} rows, but {names[0]} has {len(arrays[0]):,}. Make them equal."
            )
    return pa.Table.from_arrays(arrays, names=names)


def to_column(name: str, values: Any) -> pa.Array:
    """Convert a vector, or a matrix with one row for each row of the table."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if not isinstance(values, list | tuple) and not hasattr(values, "reset_index"):
        values = np.asanyarray(values)
    dimensions = getattr(values, "ndim", 1)
    if dimensions == 2 and values.shape[1]:
        flat = to_column(name, np.asanyarray(values).reshape(-1))
        return pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    if dimensions != 1:
        raise InputError(f"{name} has shape {values.shape}. Give a vector, or a matrix of rows by columns.")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and values.dtype.itemsize <= 8:
        return pa.array(values)
    try:
        column = pa.array(values, from_pandas=True)
        if isinstance(getattr(column.type, "value_type", None), pa.ExtensionType):
            # Categories such as the intervals of `pandas.cut` would not reach a worker.
            return pa.array(values.cat.rename_categories(str))
        return column
    except (pa.ArrowException, OverflowError, TypeError, AttributeError):
        # Mixed objects are read as text, so that a column the job never uses cannot stop it.
        import pandas as pd

        return pa.array(pd.Series(list(values), dtype=object).astype("string"))
