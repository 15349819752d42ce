"""Hashes that identify a row by its contents, wherever it stands in whichever file."""

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Ints
from otcp_dist.kernels.compiled import kernel
from otcp_dist.keys import as_text
from otcp_dist.runtime.hashing import ROW_SEED, hashed
from otcp_dist.tables.arrow import to_numpy
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


def identities(rows: Rows, layout: Layout) -> tuple[Ints, Ints]:
    """Return each row's hash without its true values, and with them."""
    before: list[Array] = [_id_numbers(rows.id)] if layout.id else []
    before += [] if rows.time is None else [rows.time]
    predicted, truths = layout.task.contents(rows.cases)
    seen = _absorb(np.zeros(len(rows), np.uint64), before + predicted)
    judged = _absorb(seen, truths)
    # Ready scores have nothing but their true values to be told apart by.
    return (seen if predicted else judged), judged


def _absorb(hashes: Ints, columns: list[Array]) -> Ints:
    for column in columns:
        hashes = hashed(hashes ^ column.view(np.uint64), ROW_SEED)
    return hashes


def _id_numbers(ids: pa.Array) -> Array:
    if pa.types.is_integer(ids.type) and not ids.null_count:
        return to_numpy(ids).astype(np.int64, copy=False)
    raw = pa.types.is_string(ids.type) or pa.types.is_binary(ids.type)
    text = ids if raw else ids.cast(pa.binary()) if "binary" in str(ids.type) else as_text(ids)
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return _hash_text(np.frombuffer(data or b"", np.uint8), ends)


@kernel("u1[::1]", "i4[::1]")
def _hash_text(data: Array, offsets: Array) -> Array:
    result = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(result)):
        fnv = np.uint64(0xCBF29CE484222325)
        for place in range(offsets[i], offsets[i + 1]):
            fnv = (fnv ^ np.uint64(data[place])) * np.uint64(0x100000001B3)
        result[i] = fnv
    return result
