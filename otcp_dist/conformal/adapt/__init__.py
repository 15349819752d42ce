"""Regions that follow the input: each row's scores are standardised before one shape is applied."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.ranks import RankMap


@dataclass(frozen=True)
class Frame:
    """Each row's own origin and units, and perhaps its own potential."""

    shift: Floats
    scale: Floats
    potentials: Floats | None = None

    def standardise(self, scores: Floats) -> Floats:
        return (scores - self.shift) / self.scale

    def restore(self, scores: Floats) -> Floats:
        return scores * self.scale + self.shift

    def localise(self, ranks: RankMap) -> RankMap:
        return ranks if self.potentials is None else ranks.with_potential(self.potentials)

    @property
    def log_volumes(self) -> Floats:
        logs: Floats = np.log(self.scale).sum(axis=1)
        return logs


class Adapter(Protocol):
    @property
    def width(self) -> int:
        """How many features it takes."""

    def frame(self, features: Floats) -> Frame:
        """Look at (n, f) features, which may hold NaN. A row's frame does not depend on the others."""
