"""Method `box`: an interval for each output, not centred on the prediction, calibrated jointly."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.conformal.geometry.ordering import Ordering, Shape, Volumes
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.whitening import spread


@dataclass(frozen=True)
class Box(Ordering):
    boxes: NestedBoxes

    def values(self, view: View) -> Floats:
        return self.boxes.gauge(view.scores)

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        return self.boxes.bounds(thresholds)

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        lower, upper = self.boxes.bounds(thresholds)
        widths = upper - (np.maximum(lower, 0) if ranks.simplex else lower)
        return Volumes.exact(np.log(widths + 1e-300).sum(axis=1))


def fit(problem: Problem) -> Shape:
    """Give each output its shortest interval, leaving out as many rows as the joint level allows."""
    scores, ordered = problem.scores, np.sort(problem.scores, axis=0)
    rows, each = len(scores), np.arange(problem.outputs)

    def corners(left_out: int) -> tuple[Floats, Floats]:
        widths = ordered[rows - 1 - left_out :] - ordered[: left_out + 1]
        first = np.zeros_like(each) if problem.simplex else widths.argmin(axis=0)
        return ordered[first, each], ordered[first + rows - 1 - left_out, each]

    def too_small(left_out: int) -> bool:
        lower, upper = corners(left_out)
        return bool(((lower <= scores) & (scores <= upper)).all(axis=1).mean() < problem.settings.confidence)

    lower, upper = corners(max(bisect_left(range(rows - 1), True, key=too_small) - 1, 1))
    centre = np.zeros(len(each)) if problem.simplex else np.clip(ordered[rows // 2], lower, upper)
    scale = spread(scores - centre, centre)
    sides = np.maximum(np.array([centre - lower, upper - centre]) / scale, 1e-2)
    fence = NestedBoxes(centre, scale, np.array([0.0, 1.0]), np.stack([0 * sides, sides], axis=1))
    return Shape("box", problem.rank_map(), Box(fence))
