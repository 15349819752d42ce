"""Method `otcp`: centre-outward, by the radius of the transport rank."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.fence import Fenced
from otcp_dist.conformal.ordering import Shape
from otcp_dist.conformal.problem import Problem
from otcp_dist.conformal.ranks import RankMap, View
from otcp_dist.conformal.tuning import farthest_threshold, fit_envelope
from otcp_dist.conformal.volume import Proposal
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
    return Shape("otcp", ranks, Fenced.fit(envelope, View(ranks, problem.scores), confidence))
