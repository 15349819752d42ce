"""Sums and minima by key. Tallies merge, so no result depends on how the rows were divided."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Ints

EMPTY = np.iinfo(np.int64).max
"""The minimum of no values."""


def encode(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and each row's index into them.

    >>> encode(np.array([7, 5, 7]))
    (array([5, 7]), array([1, 0, 1]))
    """
    if not len(keys) or int(keys.max()) - int(keys.min()) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    # Counting is several times faster than sorting.
    offsets = keys - keys.min()
    present = np.bincount(offsets) > 0
    return np.flatnonzero(present) + keys.min(), (np.cumsum(present) - 1)[offsets]


def count(codes: Ints, size: int, columns: Ints, width: int) -> Ints:
    """Return how many rows have each code and column, as (size, width)."""
    return np.bincount(codes * width + columns, minlength=size * width).reshape(size, width)


def total(codes: Ints, size: int, values: Array) -> Array:
    """Return the sums of (n, d) values by code, as (size, d)."""
    return np.column_stack([np.bincount(codes, column, size) for column in values.T]).reshape(size, -1)


def least(codes: Ints, size: int, values: Ints) -> Ints:
    result = np.full(size, EMPTY)
    np.minimum.at(result, codes, values)
    return result


def finite(value: float) -> float | None:
    """Round away the last digits of a sum, which depend on its order. JSON has no infinity."""
    return float(f"{value:.9g}") if np.isfinite(value) else None


@dataclass(frozen=True)
class Tally:
    """Each array has one entry a key, along its first axis."""

    keys: Array
    sums: dict[str, Array]
    minima: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def numbers(self) -> int:
        return sum(array.size for array in (*self.sums.values(), *self.minima.values()))

    def take(self, which: Bools | Ints) -> Self:
        return type(self)(
            self.keys[which],
            {name: array[which] for name, array in self.sums.items()},
            {name: array[which] for name, array in self.minima.items()},
        )

    def __add__(self, other: Self) -> Self:
        keys = np.union1d(self.keys, other.keys)
        mine, theirs = np.searchsorted(keys, self.keys), np.searchsorted(keys, other.keys)

        def merge(left: Array, right: Array, combine: np.ufunc, start: int) -> Array:
            merged = np.full((len(keys), *left.shape[1:]), start, np.result_type(left, right))
            merged[mine] = left
            merged[theirs] = combine(merged[theirs], right)
            return merged

        return type(self)(
            keys,
            {name: merge(array, other.sums[name], np.add, 0) for name, array in self.sums.items()},
            {
                name: merge(array, other.minima[name], np.minimum, EMPTY)
                for name, array in self.minima.items()
            },
        )
