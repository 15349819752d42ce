"""What a method gives: an order on scores, whose lower sets are the nested regions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.geometry.ranks import RankMap, View


@dataclass(frozen=True)
class Volumes:
    """The volume of the region at each of some thresholds."""

    logs: Floats
    errors: Floats
    """Standard errors, as shares of the volumes."""

    @classmethod
    def exact(cls, logs: Floats) -> "Volumes":
        return cls(logs, np.zeros(len(logs)))


class Ordering(ABC):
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


@dataclass(frozen=True)
class Shape:
    """An ordering, with the rank map that it sees scores through."""

    method: str
    ranks: RankMap
    ordering: Ordering

    def values(self, scores: Floats) -> Floats:
        return self.ordering.values(View(self.ranks, scores))

    def volumes(self, thresholds: Floats) -> Volumes:
        """Measure the regions at any thresholds; between 16 of them, the logs are interpolated."""
        knots = np.unique(thresholds)
        if len(knots) > 16:
            knots = np.unique(np.geomspace(max(knots[0], 1e-30), knots[-1], 16))
        found = [self.ordering.volumes(self.ranks, np.array([knot])) for knot in knots]
        at, known = np.log(np.maximum(thresholds, 1e-30)), np.log(np.maximum(knots, 1e-30))
        return Volumes(
            np.interp(at, known, [volumes.logs[0] for volumes in found]),
            np.interp(at, known, [volumes.errors[0] for volumes in found]),
        )
