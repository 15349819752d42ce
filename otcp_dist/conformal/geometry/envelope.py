"""The order of method `otcp`: the rank's radius, held within an envelope of whitened distance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.kernels.compiled import kernel

_TIE_BREAK = 2.0**-7
"""This much of the distance always counts, so that the rows of one cell do not tie."""


@dataclass(frozen=True)
class Envelope:
    """Orders by `min(tail(radius), tail(distance) / share)`, where a tail is a share of the fit rows.

    The radius alone is the order of Thurin, Nadjahi and Boyer (arXiv:2501.18991), whose regions may be
    unbounded. Here the value is in units of distance, so it never saturates, and no score in a region is
    farther out than its threshold.
    """

    share: float
    """The larger it is, the more the distance decides and the less the radius."""
    equivalent: Curve
    """For a radius, the distance whose tail is `share` times the radius's."""

    @classmethod
    def fit(cls, ranks: RankMap, sorted_distances: Floats, share: float) -> Self:
        """`sorted_distances` are the fit rows'."""
        rows = len(sorted_distances)
        places = (1 - share * (1 - ranks.shares.heights)) * (rows + 1)
        heights = np.interp(places, np.arange(rows + 1), np.append(0, sorted_distances))
        return cls(share, replace(ranks.shares, heights=heights))

    @classmethod
    def of_distance(cls) -> Self:
        """Order by the distance alone."""
        return cls(2.0, Curve(0.0, 1.0, np.zeros(2)))

    def combine(self, radii: Floats, distances: Floats) -> Floats:
        return _combine(self.equivalent(radii), distances)

    def values(self, view: View) -> Floats:
        return self.combine(view.radii, view.distances)

    def units(self, ranks: RankMap) -> Whitening:
        return ranks.whitening

    def proposal(self, ranks: RankMap, threshold: float) -> Proposal:
        return Proposal.in_ball(threshold, len(ranks.whitening.scale), ranks.simplex)


@kernel("f4[::1]", "f4[::1]")
def _combine(equivalents: Array, distances: Array) -> Array:
    values = np.empty(len(distances), np.float32)
    for i in range(len(values)):
        excess = max(equivalents[i] - distances[i], np.float32(0))
        values[i] = distances[i] + np.float32(1 - _TIE_BREAK) * excess
    return values
