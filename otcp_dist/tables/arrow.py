"""Small questions about Arrow arrays, and changes to them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools


def from_numpy(values: Array, valid: Bools | None = None) -> pa.Array:
    return pa.array(values, mask=None if valid is None else ~valid)


def from_strings(texts: Sequence[str]) -> pa.Array:
    return pa.array(texts, pa.string())


def to_numpy(array: pa.Array) -> Array:
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def is_list(kind: pa.DataType) -> bool:
    """Say whether a type is one of Arrow's list types."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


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
    return pc.if_else(where, None, array)


def flags(mask: pa.Array) -> Bools:
    """Convert a mask to NumPy, taking null for false."""
    converted: Bools = mask.fill_null(False).to_numpy(zero_copy_only=False)
    return converted
