"""An inner ball as part of an ordering, so that most rows are known to be covered by distance alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.transport.kernels import norms

_PROBES = 4096
"""Enough to find any hollow that would add more than a few thousandths to the region."""


@dataclass(frozen=True)
class InnerBall:
    """Caps the values of the scores near the centre, where nearly all are under the cap already.

    A score in the ball is then in any region from `level` up, and the rank map need not be applied to it.
    """

    distance: float
    """The ball's radius, among whitened points."""
    level: float
    """No score in the ball has a value above this."""

    @classmethod
    def fit(cls, values_of: Callable[[View], Floats], view: View, values: Floats, confidence: float) -> Self:
        """Take a level a little under the threshold's, and the largest ball that seems to lie within it.

        Fit rows avoid the hollows of a region, so probes in all directions look for those.
        """
        ranks, rng = view.map, np.random.default_rng(0)
        # A quarter of the tail lower, the level is under the threshold but for rare draws of few rows.
        level = np.quantile(values, confidence - min(confidence, 1 - confidence) / 4, method="lower")
        reach = view.distances[values > level].min(initial=view.distances.max())
        size = (len(ranks.whitening.scale), _PROBES)
        draw = rng.exponential if ranks.simplex else rng.normal
        directions = draw(size=size).astype(np.float32)
        directions /= norms(directions, ranks.simplex)
        distances = reach * np.arange(_PROBES) / _PROBES
        probes = View(ranks, ranks.whitening.invert(directions * distances))
        return cls(float(distances[values_of(probes) > level].min(initial=reach)), float(level))

    def cap(self, view: View, values: Floats) -> Floats:
        return np.where(self._holds(view), np.minimum(values, np.float32(self.level)), values)

    def settles(self, view: View, limits: Floats) -> Bools:
        """Return which scores are within their limits whatever their uncapped values."""
        return self._holds(view) & (np.float32(self.level) <= limits)

    def _holds(self, view: View) -> Bools:
        return view.distances < np.float32(self.distance)
