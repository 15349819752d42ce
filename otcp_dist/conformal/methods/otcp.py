"""Method `otcp`: centre-outward, by the radius of the transport rank."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.tuning import farthest_threshold, fit_envelope
from otcp_dist.conformal.geometry.nested_boxes import Boxed
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.volume import Proposal
from otcp_dist.transport.kernels import norms


@dataclass(frozen=True)
class _Draws:
    """Every setting is measured on the same draws, so most of their noise cancels."""

    points: Floats
    weights: Floats

    def place(self, ranks: RankMap) -> tuple[Floats, Floats]:
        return norms(ranks.transport(self.points), ranks.simplex), norms(self.points, ranks.simplex)

    def log_size(self, values: Floats, thresholds: Floats) -> float:
        return float(np.log((values <= thresholds[:, None]).astype(np.float32) @ self.weights + 1e-37).mean())


def fit(problem: Problem) -> Shape:
    confidence = problem.settings.confidence

    def draws(fold: int, distances: Floats) -> _Draws:
        reach = farthest_threshold(distances, confidence)
        # Gaussians spill past their ball, so one fitted to the plain distance's region serves the wider ones.
        proposal = Proposal.in_ball(
            1.4 * float(np.quantile(distances, confidence)), problem.outputs, problem.simplex
        )
        drawn = proposal.draw(8192, np.random.default_rng(fold))
        near = norms(drawn.points, problem.simplex) <= 2 * reach
        weights = np.exp(np.minimum(drawn.log_weights - np.median(drawn.log_weights), 60))
        return _Draws(np.ascontiguousarray(drawn.points[:, near]), weights[near].astype(np.float32))

    ranks, envelope = fit_envelope(problem, draws)
    return Shape("otcp", ranks, Boxed.fit(envelope, View(ranks, problem.scores), confidence))
