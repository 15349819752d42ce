"""Conversions between NumPy and Arrow.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas, which takes longer than scoring a
million rows. So does any Arrow function that is given a Python value in place of an array. These do not.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints


def from_numpy(values: Array, valid: Bools | None = None) -> pa.Array:
    """Wrap a vector of numbers, booleans or datetimes. Entries that are not `valid` become null.

    >>> from_numpy(np.array([1.5, 2.5]), np.array([True, False])).to_pylist()
    [1.5, None]
    """
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).view("u1"))
    validity = None if valid is None or valid.all() else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bits(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_strings(texts: Sequence[str]) -> pa.Array:
    """Return a string array of these texts."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def from_codes(codes: Ints, names: Sequence[str]) -> pa.Array:
    """Return `names[code]` for each code, as plain strings."""
    return from_strings(names).take(from_numpy(codes))


def repeated(text: str, rows: int) -> pa.Array:
    """Return a string array that holds one text in every row."""
    return pa.repeat(from_strings([text])[0], rows)


def to_numpy(array: pa.Array) -> Array:
    """Return numbers or booleans, read-only and without a copy where possible. Nulls become NaN."""
    if pa.types.is_boolean(array.type):
        values = _unpacked(array, 1)
    else:
        kind = (
            "f"
            if pa.types.is_floating(array.type)
            else "u"
            if pa.types.is_unsigned_integer(array.type)
            else "i"
        )
        data = array.buffers()[1] or b""
        values = np.frombuffer(data, f"{kind}{array.type.byte_width}", array.offset + len(array))[
            array.offset :
        ]
        values.flags.writeable = False
    return np.where(_unpacked(array, 0), values, np.nan) if array.null_count else values


def _unpacked(array: pa.Array, buffer: int) -> Array:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def is_text(kind: pa.DataType) -> bool:
    """Say whether a type is one of Arrow's string types."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def decoded(array: pa.Array) -> pa.Array:
    """Return the array with no dictionary encoding, and with any text as plain strings."""
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    return array.cast(pa.string()) if is_text(array.type) else array


def blanked(array: pa.Array, where: pa.Array) -> pa.Array:
    """Return the array with nulls wherever the mask is true."""
    return pc.if_else(where, pa.nulls(1, array.type)[0], array)
