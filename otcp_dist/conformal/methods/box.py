"""Method `box`: an interval for each output, not centred on the prediction, calibrated jointly."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.nested_boxes import RISE, NestedBoxes
from otcp_dist.conformal.geometry.ordering import Ordering, Shape, Volumes
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.whitening import by_covariance, by_scale, spread
from otcp_dist.transport import far

_PLENTY = 512
"""From this many fit rows on, their quantiles are never much worse than a centre and a scale."""
_THINNEST = 1e-3
"""The least side, as a share of the output's spread. An output that is mostly exact has no other."""
_MOST_LEFT_OUT = 0.8
"""The innermost intervals leave out this share of the rows. Smaller ones are those scaled down."""
_LUCK = 0.25
"""The shortest of many intervals is short partly by luck: by about this share over the root of the rows."""


@dataclass(frozen=True)
class Box(Ordering):
    """Regions that are boxes, and so are their own bounds.

    The intervals leave out equally many fit rows in each output. One threshold then calibrates them all at
    once, which allows for dependence between the outputs as Bonferroni's correction does not.
    """

    boxes: NestedBoxes

    def values(self, view: View) -> Floats:
        return self.boxes.gauge(view.scores)

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        return self.boxes.bounds(thresholds)

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        return _volumes(self.boxes, thresholds, ranks.simplex)


def fit(problem: Problem) -> Shape:
    scores, confidence, simplex = problem.scores, problem.settings.confidence, problem.simplex
    if problem.rows >= _PLENTY or _quantiles_help(scores, confidence, simplex):
        boxes = _shortest_boxes(scores, confidence, simplex)
    else:
        boxes = _scaled_boxes(scores, simplex)
    return Shape("box", problem.rank_map(), Box(boxes))


def _quantiles_help(scores: Floats, confidence: float, simplex: bool) -> bool:
    """Whether boxes from the rows' quantiles are smaller, on held-out rows, than plainly scaled ones."""
    log_sizes = np.zeros(2)
    turns = folds.turns(len(scores))
    for held in folds.folds(len(scores))[:turns]:
        rest = np.delete(scores, held, axis=0)
        for kind, boxes in enumerate(
            [_scaled_boxes(rest, simplex), _shortest_boxes(rest, confidence, simplex)]
        ):
            thresholds = folds.thresholds_near(boxes.gauge(scores[held]), confidence)
            log_sizes[kind] += _volumes(boxes, thresholds, simplex).logs.mean() / turns
    return folds.first_good_enough(log_sizes, len(scores)) == 1


def _volumes(boxes: NestedBoxes, thresholds: Floats, simplex: bool) -> Volumes:
    lower, upper = boxes.bounds(thresholds)
    return Volumes.of_boxes(np.maximum(lower, 0) if simplex else lower, upper)


def _scaled_boxes(scores: Floats, simplex: bool) -> NestedBoxes:
    """Few rows tell a centre and a scale, but no quantiles: every box is a multiple of one."""
    whitening = by_scale(scores) if simplex else by_covariance(scores)
    sides = np.ones((2, 2, scores.shape[1]))
    sides[:, 0] = _THINNEST / 2
    return NestedBoxes(whitening.centre, whitening.scale, np.array([0.0, 1.0]), sides)


def _shortest_boxes(scores: Floats, confidence: float, simplex: bool) -> NestedBoxes:
    """Fit the box for the level, then boxes around it and within it, so that other levels are served too."""
    ordered = np.sort(scores, axis=0)
    rows, outputs = ordered.shape
    own = _left_out_for(scores, ordered, confidence, simplex)
    counts = _left_out_counts(ordered, own)

    intervals = np.array([_nested_intervals(column, counts, own, simplex) for column in ordered.T])
    lower, upper = intervals.T

    centre = np.zeros(outputs) if simplex else lower[0] / 2 + upper[0] / 2
    scale = spread(scores - centre, centre)
    sides = np.array([-far.standardised(lower, centre, scale), far.standardised(upper, centre, scale)])
    sides = np.maximum(sides, 0)
    # Where the errors have a sharp edge, the fit rows stop short of it, and a little more costs little.
    sides += sides.sum(axis=0) / rows**0.75
    sides = np.maximum(sides, _THINNEST) * (1 + RISE * np.arange(len(counts)))[:, None]
    # A box's level is its width over that of the box for the confidence level.
    log_widths = np.log(sides.sum(axis=0)).mean(axis=1)
    levels = np.exp(log_widths - log_widths[counts.index(own)])
    # The box at level zero has some width too, since it is the region if most rows tie at the centre.
    from_zero = np.pad(sides, ((0, 0), (1, 0), (0, 0)), constant_values=_THINNEST / 2)
    return NestedBoxes(centre, scale, np.append(0, levels), from_zero).extended()


def _left_out_for(scores: Floats, ordered: Floats, confidence: float, simplex: bool) -> int:
    """Return the most rows that each output may leave out, if the box is to hold this share of them."""
    rows, outputs = scores.shape
    if outputs == 1:
        return max(int((1 - confidence) * rows), 1)

    def too_small(left_out: int) -> bool:
        ends = [_nested_intervals(column, [left_out], left_out, simplex)[0] for column in ordered.T]
        lower, upper = np.transpose(ends)
        return bool(((lower <= scores) & (scores <= upper)).all(axis=1).mean() < confidence)

    return max(bisect_left(range(rows - 1), True, key=too_small) - 1, 1)


def _left_out_counts(ordered: Floats, own: int) -> list[int]:
    """Return how many rows each box leaves out, innermost first: each about half as many as the last."""
    rows = len(ordered)
    most = int(_MOST_LEFT_OUT * rows)
    halvings = np.arange(-math.log2(rows) // 1, math.log2(rows))
    counts = {int(count) for count in own * 2**halvings if 1 <= count < most} | {own, most}
    # An output that is exact in most rows has no width until those rows run out, so a box is needed there.
    inexact = (ordered != ordered[rows // 2]).sum(axis=0)
    counts |= {int(count) for count in inexact if 1 <= count < rows // 2}
    return sorted(counts, reverse=True)


def _nested_intervals(
    column: Floats, counts: list[int], own: int, simplex: bool
) -> list[tuple[float, float]]:
    """Return the ends of an interval that leaves out each count of the sorted column.

    That of `own` is the shortest. Working away from it, each other is the shortest that nests with the last.
    """
    # For each count, how many of the rows left out are below the interval.
    below = dict.fromkeys(counts, 0)
    if not simplex:
        below[own] = _shortest(column, own, 0, own)
        place = counts.index(own)
        for wider, count in pairwise(counts[place::-1]):
            below[count] = _shortest(column, count, below[wider], below[wider] + count - wider)
        for narrower, count in pairwise(counts[place:]):
            least = max(below[narrower] - (narrower - count), 0)
            below[count] = _shortest(column, count, least, min(below[narrower], count))
    return [(column[below[count]], column[below[count] - count - 1]) for count in counts]


def _shortest(column: Floats, left_out: int, least: int, most: int) -> int:
    """Return how many rows, from `least` to `most`, lie below the shortest interval with so many out."""
    span = len(column) - 1 - left_out
    half_widths = column[least + span : most + span + 1] / 2 - column[least : most + 1] / 2
    # Of those that are as short but for luck, take the one with the most equal tails.
    short = least + np.flatnonzero(half_widths <= half_widths.min() * (1 + _LUCK / math.sqrt(len(column))))
    return int(short[abs(short - left_out / 2).argmin()])
