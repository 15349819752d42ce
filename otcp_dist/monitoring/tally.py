"""Sums by key. Tallies merge, so no result depends on how the rows were divided."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Ints


def encode(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and each row's index into them.

    >>> encode(np.array([7, 5, 7]))
    (array([5, 7]), array([1, 0, 1]))
    """
    lowest, highest = (int(keys.min()), int(keys.max())) if len(keys) else (0, 1)
    if lowest == highest:
        return keys[:1], np.zeros(len(keys), np.int64)
    if highest - lowest > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    # Counting is several times faster than sorting.
    offsets = keys - lowest
    present = np.bincount(offsets) > 0
    return np.flatnonzero(present) + lowest, (np.cumsum(present) - 1)[offsets]


def count(codes: Ints, size: int, columns: Ints, width: int) -> Ints:
    """Return how many rows have each code and column, as (size, width)."""
    return np.bincount(codes * width + columns, minlength=size * width).reshape(size, width)


def finite(value: float) -> float | None:
    """Round away the last digits of a sum, which depend on its order. JSON has no infinity."""
    return float(f"{value:.9g}") if np.isfinite(value) else None


@dataclass(frozen=True)
class Tally:
    """Each array has one entry a key, along its first axis."""

    keys: Array
    sums: dict[str, Array]

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, which: Bools | Ints) -> Self:
        return type(self)(self.keys[which], {name: array[which] for name, array in self.sums.items()})

    def __add__(self, other: Self) -> Self:
        keys = np.union1d(self.keys, other.keys)
        mine, theirs = np.searchsorted(keys, self.keys), np.searchsorted(keys, other.keys)
        sums = {}
        for name, left in self.sums.items():
            right = other.sums[name]
            sums[name] = np.zeros((len(keys), *left.shape[1:]), np.result_type(left, right))
            sums[name][mine] = left
            sums[name][theirs] += right
        return type(self)(keys, sums)
