"""Zarr stores: each array is a column, or a matrix of rows by columns. xarray's encodings are undone."""

import base64
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.storage import FsspecStore

from otcp_dist.arrays import Array
from otcp_dist.errors import InputError
from otcp_dist.files import is_local, open_location, reaching
from otcp_dist.keys import as_text
from otcp_dist.tables.formats.memory import to_column
from otcp_dist.tables.listing import File
from otcp_dist.tables.partition import FilePiece, Piece


@dataclass(frozen=True, kw_only=True)
class ZarrPiece(FilePiece):
    """A run of rows of every array."""

    sources: Mapping[str, tuple[str, int | None]]
    """For each column its array, and its index along the second axis."""
    chunk_rows: int

    def cut(self, rows: int) -> Sequence[Piece]:
        step = self._whole_chunks(rows)
        return [replace(self, offset=at, rows=min(step, self.rows - at)) for at in range(0, self.rows, step)]

    def read(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        root = _open(self.file)
        sources = [self.sources[column] for column in columns]
        arrays = {name: root if isinstance(root, zarr.Array) else root[name] for name, _ in sources}
        step, stop = self._whole_chunks(rows), self.offset + self.rows
        for start in range(self.offset, stop, step):
            run = slice(start, min(start + step, stop))
            loaded = {name: _load(self.file, name, array, run) for name, array in arrays.items()}
            cells = [
                to_column(name, loaded[name] if i is None else loaded[name][:, i]) for name, i in sources
            ]
            yield from pa.Table.from_arrays(cells, names=columns).to_batches(rows)

    def _whole_chunks(self, rows: int) -> int:
        return max(1, rows // self.chunk_rows) * self.chunk_rows


def open_zarr(file: File) -> ZarrPiece:
    """Read a store's metadata. The longest arrays are the table; a bare array holds ready scores."""
    root = _open(file)
    everything = {"s": root} if isinstance(root, zarr.Array) else dict(sorted(root.arrays()))
    rows = max((array.shape[0] for array in everything.values() if array.ndim), default=0)
    arrays = {name: a for name, a in everything.items() if a.ndim in (1, 2) and a.shape[0] == rows}
    sources: dict[str, tuple[str, int | None]] = {}
    kinds = {}
    for name, array in arrays.items():
        kinds[name] = to_column(name, _load(file, name, array, slice(0, 1)).reshape(-1)).type
        if array.ndim == 1:
            sources[name] = (name, None)
        else:
            sources |= {f"{name}_{label}": (name, i) for i, label in enumerate(_labels(array, everything))}
    return ZarrPiece(
        name=file.name,
        rows=rows,
        schema=pa.schema([(column, kinds[name]) for column, (name, _) in sources.items()]),
        file=file,
        sources=sources,
        chunk_rows=max((array.chunks[0] for array in arrays.values()), default=1),
    )


def _open(file: File) -> Any:
    fs, path = open_location(file.url)
    # Given the URL, Zarr would open a connection of its own and never close it.
    store = path if is_local(fs) else FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), True, path)
    with _reading(file):
        return zarr.open(store, mode="r")


@contextmanager
def _reading(file: File) -> Iterator[None]:
    with reaching(file.url):
        try:
            yield
        except (ValueError, TypeError, KeyError, RuntimeError) as error:
            raise file.unreadable("Zarr", error) from None


def _labels(array: Any, arrays: Mapping[str, Any]) -> list[str]:
    """Name a matrix's columns after the coordinate of its second dimension, or else number them."""
    dimensions = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    coordinate = arrays.get(dimensions[1]) if dimensions else None
    if coordinate is None or coordinate.shape != array.shape[1:]:
        return [str(index) for index in range(array.shape[1])]
    return list(as_text(to_column("coordinate", coordinate[:])).to_pylist())


def _load(file: File, name: str, array: Any, run: slice) -> Array:
    with _reading(file):
        values: Array = array[run]
    if values.dtype.kind not in "iuf":
        return values.astype(object) if values.dtype.kind == "T" else values
    for mark in _missing_marks(array):
        values = np.ma.masked_where(values == mark, values)
    if "scale_factor" in array.attrs or "add_offset" in array.attrs:
        values = values * float(array.attrs.get("scale_factor", 1)) + float(array.attrs.get("add_offset", 0))
    since = re.fullmatch(r"(\w+) since (.+)", str(array.attrs.get("units", "")))
    return _times(file, name, values, *since.groups()) if since else values


def _missing_marks(array: Any) -> Iterator[float]:
    marks = [array.attrs.get("_FillValue"), array.attrs.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in array.attrs:  # In Zarr v2, xarray keeps its mark in the array's fill value.
        marks.append(array.metadata.fill_value)
    for mark in marks:
        if mark is not None:
            yield struct.unpack("<d", base64.b64decode(mark))[0] if isinstance(mark, str) else mark


def _times(file: File, name: str, counts: Array, unit: str, origin: str) -> Array:
    import pandas as pd

    try:
        start = pd.to_datetime(origin, utc=True).tz_localize(None)
        # Masked arithmetic is slow and loses the dtype, so only a column with gaps goes through floats.
        plain = np.ma.filled(counts.astype(float), np.nan) if np.ma.is_masked(counts) else np.asarray(counts)
        times: Array = (start + pd.to_timedelta(plain.reshape(-1), unit=unit)).to_numpy()
    except (ValueError, OverflowError):
        raise InputError(
            f"{file.name}: {name} counts {unit} since {origin}. Store it as datetime64."
        ) from None
    return times.reshape(counts.shape)
