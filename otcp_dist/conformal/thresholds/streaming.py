"""Exact order statistics of more values than fit in memory.

A value and its group make one integer key that sorts as they do. A histogram keeps, for each bin of keys, the
largest key and the count. That largest key is an exact order statistic. If a threshold falls inside a bin,
another pass summarises that bin alone, more finely. A good guess at the threshold spares that pass, as keys
near the guess are not binned.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics, rows_needed

_ONE_PASS_ROWS = 2**21
"""Up to this many values are all kept, in 32 MB."""
_NOWHERE = (0, -1)
_WIDEST_FOCUS = 2**20
"""The most keys that get a bin each: an eighth of an octave of float32."""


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

    def settles(self, found: OrderStatistics, confidence: float) -> bool:
        """Whether every group's threshold is the largest key of a bin, or in a bin of equal keys."""
        if self.shift == 0:
            return True
        places = found.places_at(confidence)
        in_focus = (self.focus[0] <= self.keys[places]) & (self.keys[places] <= self.focus[1])
        return bool((in_focus | (found.counts[places] == found.targets(confidence))).all())

    def first_groups(self, groups: int) -> Self:
        end = np.searchsorted(self.keys >> 32, groups)
        return replace(self, keys=self.keys[:end], counts=self.counts[:end])

    def refined(self, places: Ints, finer: Self) -> Self:
        """Put finer bins in place of those at these places."""
        others = np.delete(self.keys, places)
        gaps = np.searchsorted(others, finer.keys)
        counts = np.insert(np.delete(self.counts, places), gaps, finer.counts)
        return type(self)(np.insert(others, gaps, finer.keys), counts, finer.shift, self.budget)

    def order_statistics(self, groups: int, like: OrderStatistics) -> OrderStatistics:
        values = (self.keys & 0xFFFF_FFFF).astype(np.uint32).view(np.float32)
        starts = np.searchsorted(self.keys >> 32, np.arange(groups + 1))
        return replace(like, values=values, counts=self.counts.cumsum(), starts=starts)


@dataclass(frozen=True)
class Binning:
    """What one pass keeps."""

    budget: int
    """About the most bins."""
    ranges: tuple[Ints, Ints] | None = None
    """For each group, only the keys above the first and up to the second."""
    focus: tuple[int, int] = _NOWHERE

    def __call__(self, values: Floats, groups: Ints, weights: Ints | None = None) -> Histogram:
        """Count some values. Without `weights`, each counts once."""
        # Floats that are not negative sort as their bits do. The cap keeps a threshold finite.
        keys = abs(np.minimum(values, np.float32(1e30))).view(np.int32)
        if groups.any():  # Without groups, the shorter keys sort twice as fast.
            keys = keys | (groups.astype(np.int64) << 32)
        if self.ranges is not None:
            inside = (keys > self.ranges[0][groups]) & (keys <= self.ranges[1][groups])
            keys, weights = keys[inside], None if weights is None else weights[inside]
        if weights is None:
            keys.sort()
            totals = np.arange(1, len(keys) + 1)
        else:
            order = np.argsort(keys)
            keys, totals = keys[order], weights[order].cumsum(dtype=np.int64)
        histogram = Histogram.binned(keys, totals, 0, self.budget, self.focus)
        return replace(histogram, keys=histogram.keys.astype(np.int64))

    def nothing(self) -> Histogram:
        """Return the histogram of no values."""
        return self(np.empty(0, np.float32), np.empty(0, np.int32))


Selection: TypeAlias = Generator[Binning, Histogram, OrderStatistics]
"""A search for thresholds. It yields what a pass should keep, and is sent that pass's histogram."""


def select(
    scan: Callable[[dict[int, Binning]], dict[int, Histogram]], selections: Sequence[Selection]
) -> list[OrderStatistics]:
    """Run several searches on the same passes over the threshold rows.

    `scan` gets a binning for each search that is not yet done, and sums each one's histograms over all rows.
    """
    binnings = {index: next(selection) for index, selection in enumerate(selections)}
    found: dict[int, OrderStatistics] = {}
    while binnings:
        for index, histogram in scan(binnings).items():
            try:
                binnings[index] = selections[index].send(histogram)
            except StopIteration as done:
                found[index] = done.value
                del binnings[index]
    return [found[index] for index in range(len(selections))]


def selection(
    rows: int,
    groups: int,
    confidence: float,
    check: Callable[[OrderStatistics], None],
    alike: Callable[[], Floats] | None = None,
    *,
    like: OrderStatistics | None = None,
    may_pool_last: bool = False,
) -> Selection:
    """Search for each group's exact threshold, among at most `rows` threshold rows.

    `check` must raise if a group has too few rows for the level.
    `alike` gives values much like the threshold rows'. They change how long this takes, not the thresholds.
    `like` says what a row weighs, and how many blocks there are.
    With `may_pool_last`, a last group that has too few rows takes those of all others together.
    """
    like = like or OrderStatistics.empty()
    budget = _ONE_PASS_ROWS if rows <= _ONE_PASS_ROWS else max(2**14, 128 * groups)
    focus = _NOWHERE
    if alike and groups == 1 and rows > _ONE_PASS_ROWS:
        focus = _focus(alike(), confidence)
    histogram = yield Binning(budget, focus=focus)
    found = histogram.order_statistics(groups, like)
    pool = may_pool_last and groups > 1 and found.rows[-1] < rows_needed(confidence)
    if pool:
        histogram = histogram.first_groups(groups - 1)
        found = histogram.order_statistics(groups - 1, like)
    check(found)
    while not histogram.settles(found, confidence):
        places = found.places_at(confidence)
        above, up_to = np.append(-1, histogram.keys)[places], histogram.keys[places]
        # One more range, an empty one, is for a last group that was left out.
        finer = yield Binning(budget, (np.append(above, 0), np.append(up_to, 0)))
        histogram = histogram.refined(places, finer)
        found = histogram.order_statistics(len(places), like)
    return (found.with_pooled_group() if pool else found).thinned(confidence)


def _focus(values: Floats, confidence: float) -> tuple[int, int]:
    """Return the keys within five standard errors of where these values put the threshold."""
    margin = 5 * np.sqrt(confidence * (1 - confidence) / len(values))
    levels = np.clip([confidence - margin, confidence, confidence + margin], 0, 1)
    low, middle, high = np.quantile(values, levels, method="nearest").view(np.int32).tolist()
    return max(low, middle - _WIDEST_FOCUS // 2), min(high, middle + _WIDEST_FOCUS // 2)
