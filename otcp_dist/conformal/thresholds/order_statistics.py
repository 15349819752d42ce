"""The threshold rows' order statistics, which serve every confidence level and every p-value."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.kernels.compiled import kernel

TOLERANCE = 1e-6
"""Thresholds are raised by this share, so that another CPU's last bit cannot drop a block of tied rows."""

_MAX_KEPT = 2**14


def threshold_position(rows: int, confidence: float) -> int:
    """Return which of the sorted values (from 1) covers with at least this confidence.

    >>> threshold_position(19, 0.9), threshold_position(99, 0.55)
    (18, 55)
    """
    # The level means the decimal that was typed, not the nearest float.
    return math.ceil((rows + 1) * Fraction(str(confidence)))


def rows_needed(confidence: float) -> int:
    """Return the fewest threshold rows that give a finite region.

    >>> rows_needed(0.9)
    9
    """
    level = Fraction(str(confidence))
    return math.ceil(level / (1 - level))


@dataclass(frozen=True)
class OrderStatistics:
    """For each group, rising values of threshold rows. Every one is an exact order statistic."""

    values: Floats
    counts: Ints
    """Threshold rows, over this and all earlier groups, up to and including each value."""
    starts: Ints
    """Where each group's kept begin, and where the last one's end."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.float32), np.empty(0, np.int64), np.zeros(2, np.int64))

    @property
    def rows(self) -> Ints:
        """Threshold rows in each group."""
        return np.diff(self._before)

    def thresholds(self, confidence: float) -> Floats:
        """Return each group's threshold. The groups must have enough rows for the level."""
        return self._raised[self.places_at(confidence)]

    def places_at(self, confidence: float) -> Ints:
        return np.searchsorted(self.counts, self.targets(confidence))

    def targets(self, confidence: float) -> Ints:
        """Return each group's threshold position, counted as `counts` are."""
        sizes, which = np.unique(self.rows, return_inverse=True)
        positions = np.array([threshold_position(int(size), confidence) for size in sizes])
        targets: Ints = self._before[:-1] + positions[which]
        return targets

    def p_values(self, values: Floats, groups: Ints) -> Floats:
        """A value is within the threshold at level `c` exactly when its p-value is above `1 - c`."""
        return _p_values(values, groups, *self._index)

    def fixed_at(self, thresholds: Floats) -> Self:
        """Return these rows as if all of each group's had one value."""
        return type(self)(thresholds, self.rows.cumsum(), np.arange(len(thresholds) + 1))

    def thinned(self, confidence: float) -> Self:
        """Keep the kept of this level, of evenly spaced levels, and of the far tail. Others round up."""
        if len(self.values) <= _MAX_KEPT:
            return self
        groups, rows = len(self.rows), self.rows[:, None]
        steps = 10_000 if groups <= 10 else 1000 if groups <= 200 else 100
        even = -(-(rows + 1) * np.arange(1, steps + 1) // steps)
        tail = rows + 1 - np.unique(np.geomspace(1, 1 + rows.max() / 100, steps // 10).astype(np.int64))
        positions = np.clip(np.hstack([even, tail]), 1, rows) + self._before[:-1, None]
        keep = np.union1d(np.searchsorted(self.counts, positions.ravel()), self.places_at(confidence))
        return type(self)(self.values[keep], self.counts[keep], np.searchsorted(keep, self.starts))

    @property
    def _before(self) -> Ints:
        return np.append(0, self.counts)[self.starts]

    @property
    def _raised(self) -> Floats:
        return self.values * np.float32(1 + TOLERANCE)

    @cached_property
    def _index(self) -> tuple[Ints, Floats, Ints, Ints, int]:
        """The kept as integers, the p-value up to each, and each group's guide to where a search starts."""
        groups = np.arange(len(self.rows))
        # A last value that nothing exceeds stops every search within its group.
        kept = np.insert(self._raised, self.starts[1:], np.inf).view(np.int32).astype(np.int64)
        owners = np.repeat(groups, np.diff(self.starts) + 1)
        below = np.insert(self.counts, self.starts[:-1], self._before[:-1]) - self._before[owners]
        places = self.rows[owners] + 1
        # On a tie with the level, one form equals `1 - 0.9` in floats and the other equals `0.1`.
        p_values = np.minimum(1 - below / places, (places - below) / places)
        # The guide divides the 12 octaves below each group's 99th percentile, and the 4 above, evenly.
        bits = min(int(4 * len(kept) / len(groups)).bit_length(), 16)
        typical = np.searchsorted(self.counts, self._before[:-1] + np.ceil(0.99 * self.rows))
        origins = kept[typical + groups] - (12 << 23)
        edges = np.clip(origins[:, None] + (np.arange(2**bits) << (27 - bits)), 0, 0x7F80_0000)
        edges[:, 0] = 0
        guide = np.searchsorted(kept + (owners << 32), edges + (groups[:, None] << 32)).astype(np.int32)
        return kept.astype(np.int32), p_values, guide, origins, 27 - bits


@kernel("f4[::1]", "i4[:]", "i4[::1]", "f8[::1]", "i4[:, ::1]", "i8[::1]", "i8")
def _p_values(
    values: Array, groups: Array, kept: Array, p_values: Array, guide: Array, origins: Array, shift: int
) -> Array:
    result, keys, last = np.empty(len(values)), values.view(np.int32), guide.shape[1] - 1
    for i in range(len(keys)):
        key, group = min(keys[i] & 0x7FFF_FFFF, 0x7F80_0000), np.uint32(groups[i])
        place = np.uint32(guide[group, np.uint32(min(max(key - origins[group], 0) >> shift, last))])
        # Most searches end within two steps, and these cannot be mispredicted.
        place += np.uint32(kept[place] < key)
        place += np.uint32(kept[place] < key)
        while kept[place] < key:
            place += np.uint32(1)
        result[i] = p_values[place]
    return result
