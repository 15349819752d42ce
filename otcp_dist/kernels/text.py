"""Hashes of text. Stored histories find their rows by them, and stored versions their series."""

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Ints
from otcp_dist.kernels.compiled import kernel


def text_hashes(text: pa.Array) -> Ints:
    """Return the 64-bit FNV-1a hash of each string.

    >>> hex(text_hashes(pa.array(["skipped", "a"])[1:])[0])
    '0xaf63dc4c8601ec8c'
    """
    text = text.cast(pa.large_binary())
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return _fnv(np.frombuffer(data or b"", np.uint8), ends)


@kernel("u1[::1]", "i8[::1]")
def _fnv(data: Array, offsets: Ints) -> Ints:
    result = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(result)):
        fnv = np.uint64(0xCBF29CE484222325)
        for place in range(offsets[i], offsets[i + 1]):
            fnv = (fnv ^ np.uint64(data[place])) * np.uint64(0x100000001B3)
        result[i] = fnv
    return result
