"""The threshold rows' order statistics, which serve every confidence level and every p-value."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.kernels.compiled import kernel
from otcp_dist.lazy import lazy

TOLERANCE = 1e-6
"""Thresholds are raised by this share, so that another CPU's last bit cannot drop a block of tied rows."""

_ALL_KEPT = 2**14
"""Up to this many values are stored whole: 200 kB."""
_LEVELS_REMEMBERED = 64
_INFINITY_BITS = 0x7F80_0000
_OCTAVE = 1 << 23
"""Doubling a float32 adds this to its bits, read as an integer."""


def threshold_position(rows: int, confidence: float, new_row: int = 1) -> int:
    """Return which of the sorted values (from 1) covers with at least this confidence.

    The row that is to be covered counts as `new_row` more values, all above the others.

    >>> threshold_position(19, 0.9), threshold_position(99, 0.55)
    (18, 55)
    """
    return math.ceil((rows + new_row) * _as_typed(confidence))


@lru_cache(maxsize=256)
def rows_needed(confidence: float) -> int:
    """Return the fewest threshold rows that give a finite region.

    >>> rows_needed(0.9)
    9
    """
    level = _as_typed(confidence)
    return math.ceil(level / (1 - level))


def _as_typed(confidence: float) -> Fraction:
    """A level means the decimal that was typed. In floats, 100 * 0.55 would round up to 56."""
    return Fraction(str(confidence))


@dataclass(frozen=True)
class OrderStatistics:
    """For each group, rising values of threshold rows. Every one of them is an exact order statistic."""

    values: Floats
    counts: Ints
    """The weight of the rows, over this and all earlier groups, up to and including each value."""
    starts: Ints
    """Where each group's values begin, and where the last one's end."""
    row_weight: int = 1
    """What a row weighs in `counts`. Under conformal risk control, it shares this among several values."""
    blocks: int | None = None
    """How many blocks the rows lie in, if whole blocks are exchangeable and single rows are not.

    A new row then brings a whole unseen block with it (Lee, Barber and Willett, arXiv:2306.06342).
    """
    pooled: bool = False
    """The last group has no rows of its own, and holds those of all the others together."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.float32), np.empty(0, np.int64), np.zeros(2, np.int64))

    @lazy
    def rows(self) -> Ints:
        """Threshold rows in each group."""
        return self._weights // self.row_weight

    @lazy
    def units(self) -> Ints:
        """Each group's sample size: its rows, or else its blocks. That limits the level that it can serve."""
        return self.rows if self.blocks is None else np.minimum(self.rows, self.blocks)

    @lazy
    def fewest_units(self) -> int:
        return int(self.units.min())

    def thresholds(self, confidence: float) -> Floats:
        """Return each group's threshold, read-only. The groups must have enough rows for the level."""
        found = self._by_level.get(confidence)
        if found is None:
            found = self._raised[self.places_at(confidence)]
            found.flags.writeable = False
            if len(self._by_level) < _LEVELS_REMEMBERED:
                self._by_level[confidence] = found
        return found

    def places_at(self, confidence: float) -> Ints:
        """Return where in `values` each group's threshold is."""
        return np.searchsorted(self.counts, self.targets(confidence))

    def targets(self, confidence: float) -> Ints:
        """Return each group's threshold position, counted as `counts` are."""
        _, first, which = np.unique(self._weights, return_index=True, return_inverse=True)
        distinct = zip(self._weights[first].tolist(), self._new_row[first].tolist(), strict=True)
        positions = np.array([threshold_position(weight, confidence, new) for weight, new in distinct])
        targets: Ints = self._before[:-1] + positions[which]
        return targets

    def p_values(self, values: Floats, groups: Ints) -> Floats:
        """A value is within the threshold at level `c` exactly when its p-value is above `1 - c`."""
        return _p_values(values, groups, *self._search_index)

    def fixed_at(self, thresholds: Floats) -> Self:
        """Return these rows as if all of each group's had one value."""
        return replace(
            self, values=thresholds, counts=self._before[1:], starts=np.arange(len(thresholds) + 1)
        )

    def with_pooled_group(self) -> Self:
        """Add a last group that holds every row. Where values were thinned, its thresholds round up."""
        order = np.argsort(self.values, kind="stable")
        values, totals = self.values[order], np.diff(self.counts, prepend=0)[order].cumsum()
        last_of_ties = np.append(values[1:] > values[:-1], True)
        return replace(
            self,
            values=np.append(self.values, values[last_of_ties]),
            counts=np.append(self.counts, self.counts[-1] + totals[last_of_ties]),
            starts=np.append(self.starts, len(self.values) + np.count_nonzero(last_of_ties)),
            pooled=True,
        )

    def thinned(self, confidence: float) -> Self:
        """Keep the values of this level, of evenly spaced levels, and of the far tail. Others round up."""
        if len(self.values) <= _ALL_KEPT:
            return self
        steps = self._levels_kept()
        weights, new_row = self._weights[:, None], self._new_row[:, None]
        even = -(-(weights + new_row) * np.arange(1, steps + 1) // steps)
        from_the_top = np.geomspace(1, 1 + weights.max() / 100, steps // 10).astype(np.int64)
        tail = weights + 1 - np.unique(from_the_top)
        positions = np.clip(np.hstack([even, tail]), 1, weights) + self._before[:-1, None]
        keep = np.union1d(np.searchsorted(self.counts, positions.ravel()), self.places_at(confidence))
        starts = np.searchsorted(keep, self.starts)
        return replace(self, values=self.values[keep], counts=self.counts[keep], starts=starts)

    def _levels_kept(self) -> int:
        """The more groups, the fewer levels for each, so that a version stays small."""
        if len(self.rows) <= 10:
            return 10_000
        return 1000 if len(self.rows) <= 200 else 100

    @lazy
    def _by_level(self) -> dict[float, Floats]:
        return {}

    @lazy
    def _before(self) -> Ints:
        """The weight of all groups before each, and then of all."""
        return np.append(0, self.counts)[self.starts]

    @lazy
    def _weights(self) -> Ints:
        return np.diff(self._before)

    @lazy
    def _new_row(self) -> Ints:
        """What the row that is to be covered weighs in each group: one row, or else a mean block."""
        return self.row_weight * np.maximum(self.rows // np.maximum(self.units, 1), 1)

    @property
    def _raised(self) -> Floats:
        return self.values * np.float32(1 + TOLERANCE)

    @lazy
    def _search_index(self) -> tuple[Ints, Floats, Ints, Ints, int]:
        """The values as integers, the p-value up to each, and each group's guide to where a search starts."""
        groups = np.arange(len(self.rows))
        # A last value that nothing exceeds stops every search within its group.
        bits = np.insert(self._raised, self.starts[1:], np.inf).view(np.int32).astype(np.int64)
        owners = np.repeat(groups, np.diff(self.starts) + 1)
        below = np.insert(self.counts, self.starts[:-1], self._before[:-1]) - self._before[owners]
        total = (self._weights + self._new_row)[owners]
        # On a tie with the level, one form equals `1 - 0.9` in floats and the other equals `0.1`.
        p_values = np.minimum(1 - below / total, (total - below) / total)
        # The guide divides the 12 octaves below each group's 99th percentile, and the 4 above, evenly.
        depth = min(int(4 * len(bits) / len(groups)).bit_length(), 16)
        shift = (16 * _OCTAVE).bit_length() - 1 - depth
        typical = np.searchsorted(self.counts, self._before[:-1] + np.ceil(0.99 * self._weights))
        origins = bits[typical + groups] - 12 * _OCTAVE
        edges = np.clip(origins[:, None] + (np.arange(2**depth) << shift), 0, _INFINITY_BITS)
        edges[:, 0] = 0
        guide = np.searchsorted(bits + (owners << 32), edges + (groups[:, None] << 32)).astype(np.int32)
        return bits.astype(np.int32), p_values, guide, origins, shift


@kernel("f4[::1]", "i4[:]", "i4[::1]", "f8[::1]", "i4[:, ::1]", "i8[::1]", "i8")
def _p_values(
    values: Array, groups: Array, bits: Array, p_values: Array, guide: Array, origins: Array, shift: int
) -> Array:
    result, keys, last = np.empty(len(values)), values.view(np.int32), guide.shape[1] - 1
    for i in range(len(keys)):
        key, group = min(keys[i] & 0x7FFF_FFFF, _INFINITY_BITS), np.uint32(groups[i])
        place = np.uint32(guide[group, np.uint32(min(max(key - origins[group], 0) >> shift, last))])
        # Most searches end within two steps, and these cannot be mispredicted.
        place += np.uint32(bits[place] < key)
        place += np.uint32(bits[place] < key)
        while bits[place] < key:
            place += np.uint32(1)
        result[i] = p_values[place]
    return result
