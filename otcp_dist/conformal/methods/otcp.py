"""Method `otcp`: centre-outward, by the radius of the transport rank."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.tuning import farthest_threshold, fit_envelope
from otcp_dist.conformal.geometry.boxed import Boxed
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.ranks import FOLLOWED_OUTPUTS, RankMap, View
from otcp_dist.conformal.geometry.splices import Splice, fit_splices
from otcp_dist.conformal.geometry.whitening import is_flat
from otcp_dist.conformal.methods import box, ellipsoid
from otcp_dist.transport.kernels import norms

_DRAWS = 8192
"""With these, two settings' sizes are compared to about a percent."""
_CONTOUR_ROWS = 8192
"""These place a contour to within half a percent of the rows."""
_MAX_LOG_WEIGHT = 60
"""Thousands of such weights still add up within float32."""


def fit(problem: Problem) -> Shape:
    """Tune the map and its envelope, and box in the result. Where a map can add nothing, leave it out."""
    if problem.outputs == 1:
        # On a line, transport is a sort, and its regions are intervals between the fit rows' quantiles.
        return replace(box.fit(problem), method="otcp")
    if problem.rows < folds.MIN_ROWS and not problem.simplex:
        return replace(ellipsoid.fit(problem), method="otcp")

    confidence = problem.settings.confidence
    if not problem.simplex and is_flat(problem.whitening, problem.scores):
        # Tuning would only shave a sliver that has no width to speak of, at the other outputs' cost.
        ranks, envelope = problem.rank_map(), Envelope.of_distance()
    else:
        ranks, envelope = fit_envelope(problem, partial(_draws, problem))
    view = View(ranks, problem.scores)
    splices: tuple[Splice, ...] = ()
    if not problem.simplex:  # There the whitening does not depend on the level.
        splices = fit_splices(view.scores, envelope.values(view), problem.whitening, confidence)
    shape = Shape("otcp", ranks, Boxed.fit(envelope, view, confidence, splices))
    if problem.outputs > FOLLOWED_OUTPUTS or ranks.quantile_shares is not None:
        return shape.with_contours(view.scores[:_CONTOUR_ROWS])
    return shape


@dataclass(frozen=True)
class _Draws:
    """Weighted points to measure regions by. All settings get the same, so most of their noise cancels."""

    points: Floats
    weights: Floats

    def place(self, ranks: RankMap) -> tuple[Floats, Floats]:
        return norms(ranks.transport(self.points), ranks.simplex), norms(self.points, ranks.simplex)

    def log_size(self, values: Floats, thresholds: Floats) -> float:
        sizes = (values <= thresholds[:, None]).astype(np.float32) @ self.weights
        return float(np.log(sizes + np.finfo(np.float32).tiny).mean())


def _draws(problem: Problem, fold: int, distances: Floats) -> _Draws:
    confidence = problem.settings.confidence
    # Gaussians spill past their ball, so one a little beyond the plain distance's region serves wider ones.
    radius = 1.4 * float(np.quantile(distances, confidence))
    drawn = Proposal.in_ball(radius, problem.outputs, problem.simplex).draw(
        _DRAWS, np.random.default_rng(fold)
    )
    near = norms(drawn.points, problem.simplex) <= 2 * farthest_threshold(distances, confidence)
    weights = np.exp(np.minimum(drawn.log_weights - np.median(drawn.log_weights), _MAX_LOG_WEIGHT))
    return _Draws(np.ascontiguousarray(drawn.points[:, near]), weights[near].astype(np.float32))
