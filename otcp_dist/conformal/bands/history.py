"""What past forecasts say about each series: how large its errors and its inputs usually are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.bands.paths import Paths


@dataclass(frozen=True, eq=False)
class History:
    """Sums over the steps that have true values. Each row belongs to a series."""

    series: Ints
    """The series' hashes. They are distinct and sorted, unless there is a row for each of some paths."""
    error: Floats
    absolute_error: Floats
    peaks: Floats
    """(series, 2) sums over paths of the furthest error below the forecast, and above it."""
    paths: Floats
    sizes: Floats
    """(series, inputs) sums of the absolute values of `Paths.inputs`."""
    counts: Floats
    """(series, inputs) terms in those sums. The forecast has no gaps, so the first counts the errors too."""

    @classmethod
    def of_each(cls, paths: Paths) -> Self:
        """Return a row for each path."""
        known = ~np.isnan(paths.error)
        error = np.where(known, paths.error, 0)
        sizes, counts = [], []
        for values in paths.inputs():
            present = known & ~np.isnan(values)
            sizes.append(np.where(present, abs(values), 0).sum(axis=1))
            counts.append(present.sum(axis=1, dtype=float))
        return cls(
            series=paths.series,
            error=error.sum(axis=1),
            absolute_error=abs(error).sum(axis=1),
            peaks=np.column_stack([-error.min(axis=1, initial=0), error.max(axis=1, initial=0)]),
            paths=np.minimum(counts[0], 1),
            sizes=np.column_stack(sizes),
            counts=np.column_stack(counts),
        )

    @classmethod
    def of(cls, paths: Paths) -> Self:
        """Return a row for each series that has some true value."""
        each = cls.of_each(paths)
        return each.take(np.flatnonzero(each.steps))._by_series()

    def __add__(self, other: Self) -> Self:
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, both))._by_series()

    @property
    def steps(self) -> Floats:
        return self.counts[:, 0]

    @property
    def mean_error(self) -> Floats:
        return self.error / np.maximum(self.steps, 1)

    @property
    def mean_absolute_error(self) -> Floats:
        return self.absolute_error / np.maximum(self.steps, 1)

    @property
    def mean_sizes(self) -> Floats:
        return self.sizes / np.maximum(self.counts, 1)

    def rounded(self) -> Self:
        """Keep seven digits, so that the order in which partitions were added up leaves no trace."""
        parts = map(np.frexp, self._sums)
        return type(self)(self.series, *(np.ldexp(m.astype(np.float32), e, dtype=float) for m, e in parts))

    def without_features(self) -> Self:
        return replace(self, sizes=self.sizes[:, :1], counts=self.counts[:, :1])

    def take(self, rows: Ints) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def of_series(self, series: Ints) -> Self:
        """Return a row for each of these series. An unseen one's sums are zero."""
        found = type(self)(series, *(np.zeros((len(series), *sums.shape[1:])) for sums in self._sums))
        if not len(self.series):
            return found
        places = np.minimum(np.searchsorted(self.series, series), len(self.series) - 1)
        seen = self.series[places] == series
        return found.with_rows(seen, self.take(places[seen]))

    def with_rows(self, rows: Bools, others: Self) -> Self:
        sums = [each.copy() for each in self._sums]
        for mine, theirs in zip(sums, others._sums, strict=True):
            mine[rows] = theirs
        return type(self)(self.series, *sums)

    def without(self, own: Self) -> Self:
        """Subtract row by row, so that a fit path's scale does not know the path's own errors."""
        left = type(self)(self.series, *(a - b for a, b in zip(self._sums, own._sums, strict=True)))
        # A sum that holds nothing else must come out as zero, though it was rounded.
        return replace(
            left,
            absolute_error=left.absolute_error * (left.absolute_error > 1e-6 * self.absolute_error),
            peaks=np.maximum(left.peaks, 0),
            sizes=left.sizes * (left.sizes > 1e-6 * self.sizes),
        )

    @property
    def _sums(self) -> list[Floats]:
        return [self.error, self.absolute_error, self.peaks, self.paths, self.sizes, self.counts]

    def _by_series(self) -> Self:
        order = np.argsort(self.series, kind="stable")
        series, starts = np.unique(self.series[order], return_index=True)
        return type(self)(series, *(np.add.reduceat(sums[order], starts) for sums in self._sums))
