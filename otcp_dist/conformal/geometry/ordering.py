"""What a method gives: an order on scores, whose lower sets are the nested regions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.ranks import RankMap, View, bisect

_MEASURED = 16
"""The most thresholds whose volumes are each measured. Log volume is nearly linear in log threshold."""
_SHARES = 513
"""Knots of the contours: one for each 0.2% of the rows."""
_LEEWAY = 1 / 3
"""A quantile is left alone if its level is off by less than this share of the tail."""
_MAX_STRETCH = 8.0
"""The most that a quantile is moved along its ray, either way."""
_TINY = 1e-30
"""Stands in for a threshold of zero in a logarithm."""


@dataclass(frozen=True)
class Volumes:
    """The volume of the region at each of some thresholds."""

    logs: Floats
    """Infinite only for an unbounded region."""
    errors: Floats
    """Standard errors, as shares of the volumes."""

    @classmethod
    def exact(cls, logs: Floats) -> Self:
        return cls(logs, np.zeros(len(logs)))

    @classmethod
    def of_boxes(cls, lower: Floats, upper: Floats) -> Self:
        """Measure boxes by their (k, d) corners."""
        # Halves cannot overflow. A box with no width counts as the thinnest that floats can hold.
        half_widths = np.maximum(upper / 2 - lower / 2, np.finfo(np.float64).smallest_subnormal)
        return cls.exact((np.log(half_widths) + np.log(2)).sum(axis=1))

    @classmethod
    def at_most(cls, lower: Floats, upper: Floats) -> Self:
        """For regions that cannot be measured: their boxes' volumes, with an error as large as those."""
        return cls(cls.of_boxes(lower, upper).logs, np.ones(len(lower)))


class Ordering(ABC):
    """Gives each score a value. The region at a threshold is every score whose value is at most that.

    The value is the nonconformity score of split conformal prediction. Any function will do for coverage, so
    long as it never saw the threshold rows; a good one makes the regions small.
    """

    @abstractmethod
    def values(self, view: View) -> Floats:
        """Return a float32 for each score, never negative. The same score gets the same bits in any batch."""

    def within(self, view: View, limits: Floats) -> Bools:
        """Return which values are at most their limits: one for each score, or one for all."""
        return self.values(view) <= limits

    @abstractmethod
    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return (k, d) corners of boxes that enclose all scores with a value up to each threshold."""

    @abstractmethod
    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        """Measure the regions at some thresholds that lie close together."""


def values_where_allowed(ordering: Ordering, ranks: RankMap, scores: Floats) -> Floats:
    """Return the values of drawn scores. On the simplex, a negative score is in no region."""
    values = ordering.values(View(ranks, scores))
    if ranks.simplex:
        values[(scores < 0).any(axis=1)] = np.inf
    return values


@dataclass(frozen=True)
class Shape:
    """A family of nested regions: all that is fitted, before any threshold is known."""

    method: str
    """The method that was asked for, or that `auto` chose."""
    ranks: RankMap
    """Every method has one, for `rank`, `quantile` and the diagnosis of drift."""
    ordering: Ordering
    contours: Curve | None = None
    """The value that each share of the fit rows is within. If set, `quantile` keeps near these regions."""

    def values(self, scores: Floats) -> Floats:
        return self.ordering.values(View(self.ranks, scores))

    def bounds(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the (k, d) corners of the regions' boxes."""
        lower, upper = self.ordering.bounds(self.ranks, np.asarray(thresholds, np.float64))
        if self.ranks.simplex:
            return np.maximum(lower, 0), np.maximum(upper, 0)
        return lower, upper

    def with_contours(self, scores: Floats) -> Self:
        """Note the values of these fit rows."""
        heights = np.quantile(self.values(scores).astype(np.float64), np.linspace(0, 1, _SHARES))
        return replace(self, contours=Curve(0.0, 1.0, heights))

    def quantile(self, ranks: Floats) -> Floats:
        """Return (n, d) scores with these ranks, which lie near the edge of the region of their radius.

        With many outputs a few hundred grid points cannot follow the scores' shape, and the score with a
        given rank may be where no real one is. It is then cut to that region's bounds and moved to its edge.
        """
        scores = self.ranks.quantile(ranks)
        if self.contours is None:
            return scores
        shares = np.linalg.norm(ranks, ord=1 if self.ranks.simplex else 2, axis=1).astype(np.float32)
        levels = self.contours.inverse(self.values(scores))
        astray = np.flatnonzero(abs(levels - shares) > _LEEWAY * (1 - shares))
        targets = self.contours(shares[astray])
        centre = self.ranks.whitening.centre
        offsets = scores[astray] - centre
        # Just inside the bounds, since they are widened for rounding.
        lower, upper = self.bounds(0.999 * targets)

        def stretched(factors: Floats) -> Floats:
            return np.clip(centre + offsets * factors[:, None], lower, upper)

        limits = np.full(len(astray), _MAX_STRETCH)
        factors = bisect(lambda factors: self.values(stretched(factors)) <= targets, 1 / limits, limits)
        scores[astray] = stretched(factors)
        return scores

    def volumes(self, thresholds: Floats) -> Volumes:
        """Measure the regions at any thresholds. Of many, a few are measured and the rest interpolated."""
        knots = np.unique(thresholds)
        if len(knots) > _MEASURED:
            knots = np.unique(np.geomspace(max(knots[0], _TINY), knots[-1], _MEASURED))
        found = [self.ordering.volumes(self.ranks, np.array([knot])) for knot in knots]
        wanted, known = np.log(np.maximum(thresholds, _TINY)), np.log(np.maximum(knots, _TINY))
        return Volumes(
            np.interp(wanted, known, [volumes.logs[0] for volumes in found]),
            np.interp(wanted, known, [volumes.errors[0] for volumes in found]),
        )
