"""Exact order statistics of more values than fit in memory.

A value and its group make one integer key that sorts as they do. A histogram keeps, for each bin of keys, the
largest key and the count. That largest key is an exact order statistic. If a threshold falls inside a bin,
another pass summarises that bin alone, more finely. A good guess at the threshold spares that pass, as keys
near the guess are not binned.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics

_ONE_PASS_ROWS = 2**21
_NOWHERE = (0, -1)
_WIDEST_FOCUS = 2**20


@dataclass(frozen=True)
class Histogram:
    """Mergeable: the sum does not depend on how the values were divided."""

    keys: Ints
    counts: Ints
    shift: int
    """Keys that agree but for this many low bits share a bin."""
    budget: int
    focus: tuple[int, int] = _NOWHERE
    """The first and last of the keys that get a bin each."""

    def __add__(self, other: Self) -> Self:
        keys = np.concatenate([self.keys, other.keys])
        order = np.argsort(keys, kind="stable")
        totals = np.concatenate([self.counts, other.counts])[order].cumsum()
        return self.binned(keys[order], totals, max(self.shift, other.shift), self.budget, self.focus)

    @classmethod
    def binned(cls, keys: Array, totals: Ints, shift: int, budget: int, focus: tuple[int, int]) -> Self:
        """Bin sorted keys, with their running counts, as finely as the budget allows."""
        changes = keys[1:] ^ keys[:-1]
        if len(keys) > budget:
            shift = max(shift, int(np.partition(changes, -budget)[-budget]).bit_length())
        ends = np.append(changes >= 1 << shift, True)
        near = slice(
            max(np.searchsorted(keys, focus[0]) - 1, 0),
            min(np.searchsorted(keys, focus[1], "right"), len(changes)),
        )
        ends[near] = changes[near] > 0
        last = np.flatnonzero(ends[: len(keys)])
        return cls(keys[last], np.diff(totals[last], prepend=0), shift, budget, focus)

    def settles(self, order_statistics: OrderStatistics, confidence: float) -> bool:
        """Whether every group's threshold is the largest key of a bin, or in a bin of equal keys."""
        chosen = order_statistics.places_at(confidence)
        in_focus = (self.focus[0] <= self.keys[chosen]) & (self.keys[chosen] <= self.focus[1])
        return self.shift == 0 or bool(
            (in_focus | (order_statistics.counts[chosen] == order_statistics.targets(confidence))).all()
        )

    def order_statistics(self, groups: int) -> OrderStatistics:
        values = (self.keys & 0xFFFF_FFFF).astype(np.uint32).view(np.float32)
        return OrderStatistics(
            values, self.counts.cumsum(), np.searchsorted(self.keys >> 32, np.arange(groups + 1))
        )


@dataclass(frozen=True)
class Binning:
    """What one pass keeps."""

    budget: int
    windows: tuple[Ints, Ints] | None = None
    """For each group, the keys above the first and up to the second."""
    focus: tuple[int, int] = _NOWHERE

    def __call__(self, values: Floats, groups: Ints) -> Histogram:
        # Floats that are not negative sort as their bits do. The cap keeps a threshold finite.
        keys = abs(np.minimum(values, np.float32(1e30))).view(np.int32)
        if groups.any():  # Without groups, the shorter keys sort twice as fast.
            keys = keys | (groups.astype(np.int64) << 32)
        if self.windows is not None:
            keys = keys[(keys > self.windows[0][groups]) & (keys <= self.windows[1][groups])]
        keys.sort()
        histogram = Histogram.binned(keys, np.arange(1, len(keys) + 1), 0, self.budget, self.focus)
        return replace(histogram, keys=histogram.keys.astype(np.int64))

    def nothing(self) -> Histogram:
        """Return the histogram of no values."""
        return self(np.empty(0, np.float32), np.empty(0, np.int32))


def select(
    scan: Callable[[Binning], Histogram],
    rows: int,
    groups: int,
    confidence: float,
    check: Callable[[OrderStatistics], None],
    alike: Callable[[], Floats] | None = None,
) -> OrderStatistics:
    """Return order statistics with each group's exact threshold.

    `scan` sums a binning's histograms over all threshold rows, of which there are at most `rows`.
    `check` must raise if a group has too few rows for the level.
    `alike` gives values much like the threshold rows'. They change how long this takes, not the thresholds.
    """
    budget = _ONE_PASS_ROWS if rows <= _ONE_PASS_ROWS else max(2**14, 128 * groups)
    guess = groups == 1 and rows > _ONE_PASS_ROWS
    histogram = scan(Binning(budget, focus=_focus(alike(), confidence) if alike and guess else _NOWHERE))
    order_statistics = histogram.order_statistics(groups)
    check(order_statistics)
    while not histogram.settles(order_statistics, confidence):
        chosen = order_statistics.places_at(confidence)
        finer = scan(Binning(budget, (np.append(-1, histogram.keys)[chosen], histogram.keys[chosen])))
        places = np.searchsorted(others := np.delete(histogram.keys, chosen), finer.keys)
        counts = np.insert(np.delete(histogram.counts, chosen), places, finer.counts)
        histogram = Histogram(np.insert(others, places, finer.keys), counts, finer.shift, budget)
        order_statistics = histogram.order_statistics(groups)
    return order_statistics.thinned(confidence)


def _focus(values: Floats, confidence: float) -> tuple[int, int]:
    margin = 5 * np.sqrt(confidence * (1 - confidence) / len(values))
    levels = np.clip([confidence - margin, confidence, confidence + margin], 0, 1)
    low, middle, high = np.quantile(values, levels, method="nearest").view(np.int32).tolist()
    return max(low, middle - _WIDEST_FOCUS // 2), min(high, middle + _WIDEST_FOCUS // 2)
