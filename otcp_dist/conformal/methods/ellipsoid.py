"""Method `ellipsoid`: by Mahalanobis distance from the mean."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.ordering import Ordering, Shape, Volumes
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.volume import log_ball_volume
from otcp_dist.conformal.geometry.whitening import Whitening, by_covariance
from otcp_dist.transport.far import FAR


@dataclass(frozen=True)
class Ellipsoid(Ordering):
    """The ellipsoids of Johnstone and Cox (2021), from a covariance that leaves out wild rows."""

    whitening: Whitening
    """A score's value is its distance under this."""

    def values(self, view: View) -> Floats:
        return self.whitening.distances(view.scores)

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        return self.whitening.ball_bounds(thresholds)

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        outputs = len(self.whitening.scale)
        if thresholds.max() > FAR:  # So far out, the region is no longer an ellipsoid.
            return Volumes.at_most(*self.bounds(ranks, thresholds))
        log_radii = np.log(thresholds.astype(np.float64) + 1e-300)  # Tied rows can make a threshold zero.
        return Volumes.exact(self.whitening.log_volume + log_ball_volume(outputs) + outputs * log_radii)


def fit(problem: Problem) -> Shape:
    return Shape("ellipsoid", problem.rank_map(), Ellipsoid(by_covariance(problem.scores)))
