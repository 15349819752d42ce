"""The stretch of time that a table's rows come from, which a mistyped date must not lengthen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Ints

_DAY = 86_400 * 10**6
_STRAY_SHARE = 0.01
"""More rows than this beyond a gap are a second period of data, not typing errors."""
_LEAST_GAP_DAYS = 7
_GAPS = 10
"""Stray rows lie this many usual gaps, and at least a week, away from all others."""


@dataclass(frozen=True)
class Days:
    """For each day that has rows, in order: how many, and their first and last time."""

    rows: Ints
    first: Ints
    last: Ints

    @classmethod
    def of(cls, times: Ints) -> Self:
        ordered = np.sort(times)
        return cls._merged(np.ones(len(ordered), np.int64), ordered, ordered)

    def __add__(self, other: Self) -> Self:
        first = np.append(self.first, other.first)
        order = np.argsort(first)
        rows, last = np.append(self.rows, other.rows), np.append(self.last, other.last)
        return self._merged(rows[order], first[order], last[order])

    @property
    def time_range(self) -> tuple[int, int] | None:
        """The first and the last time, without stray rows."""
        usual = self._usual()
        return (int(self.first[usual][0]), int(self.last[usual][-1])) if len(self.rows) else None

    @property
    def stray_rows(self) -> int:
        return int(self.rows.sum() - self.rows[self._usual()].sum())

    def _usual(self) -> slice:
        """Return the days that are left when a few far rows are taken off each end."""
        if len(self.rows) < 2:
            return slice(None)
        gaps = np.diff(self.first // _DAY)
        usual_gap = np.quantile(gaps, 0.5, method="lower") if len(gaps) > 1 else 0
        far = gaps > max(_LEAST_GAP_DAYS, _GAPS * usual_gap)
        few = max(1, _STRAY_SHARE * self.rows.sum())
        before = self.rows.cumsum()[:-1]
        after = self.rows.sum() - before
        early, late = (
            np.flatnonzero(far & (before <= few) & (before < after)),
            np.flatnonzero(far & (after <= few)),
        )
        return slice(early[-1] + 1 if len(early) else 0, late[0] + 1 if len(late) else None)

    @classmethod
    def _merged(cls, rows: Ints, first: Ints, last: Ints) -> Self:
        """Join entries of one day. They must be in the order of `first`."""
        if not len(rows):
            return cls(rows, first, last)
        days = first // _DAY
        starts = np.flatnonzero(np.append(True, days[1:] > days[:-1]))
        return cls(np.add.reduceat(rows, starts), first[starts], np.maximum.reduceat(last, starts))
