"""Zarr stores: each array is a column, or a matrix of rows by columns. xarray undoes its own encodings."""

import base64
import hashlib
import struct
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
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
from otcp_dist.tables.file import File
from otcp_dist.tables.formats.memory import to_column
from otcp_dist.tables.listing import walk, zarr_stamp
from otcp_dist.tables.partition import FilePiece, Piece

_CF_ATTRIBUTES = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "dtype"}
_CHECKING_PIECES = 16
"""Listing a store takes as long as it has chunks, so only this many last pieces check it for changes."""


@dataclass(frozen=True, kw_only=True)
class ZarrPiece(FilePiece):
    """A run of rows of every array."""

    sources: Mapping[str, tuple[str, int | None]]
    """For each column its array, and its index along the second axis."""
    chunk_rows: int
    lost_chunks: Mapping[str, str]
    """For each array that would read a missing chunk as values, the first such chunk."""
    checks_store: bool = True

    def cut(self, rows: int) -> Sequence[Piece]:
        step = self._whole_chunks(rows)
        starts = range(0, self.rows, step)
        return [
            replace(
                self, offset=at, rows=min(step, self.rows - at), checks_store=at in starts[-_CHECKING_PIECES:]
            )
            for at in starts
        ]

    def read(self, columns: list[str], rows: int, numbers: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        root = _open(self.file)
        sources = [self.sources[column] for column in columns]
        arrays = {name: root if isinstance(root, zarr.Array) else root[name] for name, _ in sources}
        for name in arrays.keys() & self.lost_chunks.keys():
            raise InputError(
                f"{self.name}: the chunk {self.lost_chunks[name]} is missing, and would be read as "
                f"{arrays[name].fill_value}. If it was lost, write the store again. If Zarr left it out for "
                "holding only that value, pass --sparse-zarr."
            )
        step, stop = self._whole_chunks(rows), self.offset + self.rows
        for start in range(self.offset, stop, step):
            run = slice(start, min(start + step, stop))
            loaded = {name: _load(self.file, name, array, run) for name, array in arrays.items()}
            cells = [
                to_column(name, loaded[name] if i is None else loaded[name][:, i]) for name, i in sources
            ]
            yield from pa.Table.from_arrays(cells, names=columns).to_batches(rows)
        if self.checks_store and _list(self.file)[0] != self.file.state:
            raise self.file.changed()

    def _whole_chunks(self, rows: int) -> int:
        return max(1, rows // self.chunk_rows) * self.chunk_rows


def open_zarr(file: File, sparse: bool) -> ZarrPiece:
    """Read a store's metadata. The longest arrays are the table; a bare array holds ready scores."""
    state, keys = _list(file)
    root = _open(file)
    everything = {"s": root} if isinstance(root, zarr.Array) else dict(sorted(root.arrays()))
    arrays = _columns_among(everything)
    sources: dict[str, tuple[str, int | None]] = {}
    kinds, lost_chunks = {}, {}
    for name, array in arrays.items():
        kinds[name] = _column_type(file, name, array)
        if array.ndim == 1:
            sources[name] = (name, None)
        else:
            sources |= {f"{name}_{label}": (name, i) for i, label in enumerate(_labels(array, everything))}
        missing = next((key for key in _chunk_keys(array) if key not in keys), None)
        if missing and not (sparse or _fills_with_gaps(array)):
            lost_chunks[name] = missing
    return ZarrPiece(
        name=file.name,
        rows=max((array.shape[0] for array in arrays.values()), default=0),
        schema=pa.schema([(column, kinds[name]) for column, (name, _) in sources.items()]),
        constants=file.constants(list(sources)),
        file=replace(file, state=state),
        sources=sources,
        chunk_rows=max((array.chunks[0] for array in arrays.values()), default=1),
        lost_chunks=lost_chunks,
    )


def _columns_among(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the vectors and matrices with the most rows. A matrix's own column names are not among them."""
    across = {name for array in arrays.values() for name in _dimensions(array)[1:]}
    shaped = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and name not in across}
    rows = max((array.shape[0] for array in shaped.values()), default=0)
    return {name: array for name, array in shaped.items() if array.shape[0] == rows}


def _list(file: File) -> tuple[str, set[str]]:
    """Return a digest that changes when the store does, and the store's keys."""
    fs, path = open_location(file.url)
    with reaching(file.url):
        found = walk(fs, path)
    return _digest(zarr_stamp(path, found)), {name.removeprefix(f"{path}/") for name in found}


def _digest(stamp: str) -> str:
    return hashlib.sha256(stamp.encode()).hexdigest()


def _open(file: File) -> Any:
    fs, path = open_location(file.url)
    # Given the URL, Zarr would open a connection of its own and never close it.
    store = path if is_local(fs) else FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), True, path)
    with _reading(file):
        # Consolidated metadata is a copy, which appending to an array leaves stale.
        root = zarr.open(store, mode="r")
        return (
            root if isinstance(root, zarr.Array) else zarr.open_group(store, mode="r", use_consolidated=False)
        )


@contextmanager
def _reading(file: File) -> Iterator[None]:
    with reaching(file.url):
        try:
            yield
        except (ValueError, TypeError, KeyError, RuntimeError, OverflowError) as error:
            raise file.unreadable(error) from None


def _dimensions(array: Any) -> Sequence[str]:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()


def _labels(array: Any, arrays: Mapping[str, Any]) -> list[str]:
    """Name a matrix's columns after the coordinate of its second dimension, or else number them."""
    coordinate = arrays.get(_dimensions(array)[1]) if _dimensions(array) else None
    if coordinate is None or coordinate.shape != array.shape[1:]:
        return [str(index) for index in range(array.shape[1])]
    return list(as_text(to_column("coordinate", coordinate[:])).to_pylist())


def _chunk_keys(array: Any) -> Iterator[str]:
    """Yield the key of each chunk that the array should have, or of each shard."""
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    for place in product(*(range(-(-length // size)) for length, size in sizes)):
        yield f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/")


def _fills_with_gaps(array: Any) -> bool:
    """Say whether a missing chunk reads as missing values, which jobs count as pending or refuse."""
    fill = array.fill_value
    return fill is not None and bool(fill != fill or fill == _cf_attributes(array).get("_FillValue"))


def _cf_attributes(array: Any) -> dict[str, Any]:
    """Return an array's attributes, with the mark for a missing value where xarray expects it."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.fill_value is not None:  # Zarr v2
        attributes["_FillValue"] = array.metadata.fill_value
    elif isinstance(attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        [attributes["_FillValue"]] = struct.unpack("<d", base64.b64decode(attributes["_FillValue"]))
    return attributes


def _is_time(array: Any) -> bool:
    return " since " in str(array.attrs.get("units", ""))


def _column_type(file: File, name: str, array: Any) -> pa.DataType:
    # Times are not tried here: a calendar that cannot be read must stop only the jobs that use it.
    if _is_time(array):
        return pa.timestamp("us")
    return to_column(name, _load(file, name, array, slice(0, 1)).reshape(-1)).type


def _load(file: File, name: str, array: Any, run: slice) -> Array:
    attributes = _cf_attributes(array)
    with _reading(file):
        values: Array = array[run]
        if values.dtype.kind not in "iuf":
            return values.astype(object) if values.dtype.kind == "T" else values
        if not (_is_time(array) or _CF_ATTRIBUTES & attributes.keys()):
            return values
        values = _decoded(values, attributes)
    return _as_datetimes(file, name, values) if _is_time(array) else values


def _decoded(values: Array, attributes: Mapping[str, Any]) -> Array:
    import xarray

    encoded = xarray.Dataset({"values": (("row", "column")[: values.ndim], values, attributes)})
    # It warns that dates outside the standard calendar, or beyond 2262, come as cftime objects.
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
        decoded: Array = xarray.decode_cf(encoded, decode_timedelta=False)["values"].to_numpy()
    return decoded


def _as_datetimes(file: File, name: str, times: Array) -> Array:
    """Give each time the date that it has in its own calendar, such as a climate model's `noleap`."""
    if times.dtype.kind == "M":
        return times.astype("datetime64[us]")
    try:
        return np.array([time.isoformat() for time in times.flat], "datetime64[us]").reshape(times.shape)
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{file.name}: {name} has a date that the standard calendar lacks ({error}). Convert it with "
            "xarray's convert_calendar."
        ) from None
