"""Hashes that identify a row by its contents, wherever it stands in whichever file."""

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Ints
from otcp_dist.jobs.calibrate.split import keys
from otcp_dist.kernels.compiled import kernel
from otcp_dist.tables.arrow import as_text, to_numpy
from otcp_dist.tasks.rows import Rows

_SEED = 0x6D6F6E69746F72
"""Stored histories depend on it. It is far from the seeds that split a table."""


def identities(rows: Rows, has_id: bool) -> tuple[Ints, Ints]:
    """Return each row's hash without its true values, and with them."""
    before: list[Array] = [_id_numbers(rows.id)] if has_id else []
    before += [] if rows.time is None else [rows.time]
    before += [] if rows.prediction is None else list(rows.prediction.T)
    truths = [np.asarray(rows.label, np.int64)] if rows.scores is None else list(rows.scores.T)
    seen = _absorb(np.zeros(len(rows), np.uint64), before)
    judged = _absorb(seen, truths)
    # Ready scores have nothing but their true values to be told apart by.
    return (judged if rows.prediction is None else seen), judged


def sample(positions: Ints, share: float) -> Ints:
    """Return the indices of about this share of the rows. A row is in or out whichever batch it is in."""
    if share >= 1:
        return np.arange(len(positions))
    return np.flatnonzero(keys(positions, _SEED) < np.uint64(share * 2.0**64))


def _absorb(hashes: Ints, columns: list[Array]) -> Ints:
    for column in columns:
        hashes = keys(hashes ^ column.view(np.uint64), _SEED)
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
