"""Hashes of positions, blocks and times: the only source of chance in a split or a sample."""

import numpy as np

from otcp_dist.arrays import Array, Ints
from otcp_dist.kernels.compiled import inlined, kernel

LAST_HASH = 2**64 - 1

ROW_SEED = 0x6D6F6E69746F72
"""For hashes that have nothing to do with a split. Stored histories depend on it."""


def hashed(numbers: Array, seed: int) -> Ints:
    """Shuffle 64-bit numbers: each gets a hash of its own, and the hashes are spread evenly."""
    return _hashed(np.ascontiguousarray(numbers).view(np.uint64), seed)


def even_sample(positions: Ints, share: float) -> Ints:
    """Return the indices of about this share of the rows. A row is in or out whichever batch it is in."""
    if share >= 1:
        return np.arange(len(positions))
    return np.flatnonzero(hashed(positions, ROW_SEED) < np.uint64(share * 2.0**64))


@inlined
def _splitmix(number: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014), which is one to one."""
    number = (number + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@kernel("u8[::1]", "i8")
def _hashed(numbers: Array, seed: int) -> Array:
    result, offset = np.empty(len(numbers), np.uint64), _splitmix(np.uint64(seed))
    for i in range(len(numbers)):
        result[i] = _splitmix(numbers[i] + offset)
    return result
