"""Small questions about Arrow arrays, and changes to them."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Bools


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
    if array.type == pa.uuid():  # Spark does not read this type, and Polars shows its bytes.
        return pa.array([each and str(each) for each in array.to_pylist()], pa.string())
    if isinstance(array.type, pa.JsonType):
        return decoded(array.storage)
    return array.cast(pa.string()) if is_text(array.type) else array


def blanked(array: pa.Array, where: pa.Array) -> pa.Array:
    """Return the array with nulls wherever the mask is true."""
    return pc.if_else(where, None, array) if pc.any(where).as_py() else array


def trimmed(text: pa.Array) -> pa.Array:
    """Return text without the spaces around it, and with nulls where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    return blanked(text, pc.equal(text, ""))


def flags(mask: pa.Array) -> Bools:
    """Convert a mask to NumPy, taking null for false."""
    converted: Bools = mask.fill_null(False).to_numpy(zero_copy_only=False)
    return converted


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all these. Where Arrow knows none, it is text."""
    plain = {decoded(pa.nulls(0, kind)).type for kind in kinds}
    try:
        common = pa.unify_schemas(
            [pa.schema([("value", kind)]) for kind in plain], promote_options="permissive"
        )
    except pa.ArrowException:
        return pa.string()
    kind = common.field(0).type
    # Arrow chooses the finest unit, and nanoseconds end in 2262.
    return pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) and len(plain) > 1 else kind
