"""What the bands say of some paths."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.bands import components
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.shape import Outline, Reach
from otcp_dist.conformal.base import Assessment
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.lazy import lazy

if TYPE_CHECKING:
    from otcp_dist.conformal.bands.predictor import BandPredictor

Bounds = tuple[Floats, Floats]


class BandAssessment(Assessment[Paths]):
    """`value`, `member`, `covered` and `size` are those of the whole path's band, over the steps so far."""

    predictor: BandPredictor

    @lazy
    def outline(self) -> Outline:
        return Outline(self.predictor.shape, self.cases)

    # How unusual the true values are. NaN is a step with no true value.

    @lazy
    def value(self) -> Floats:
        worst: Floats = np.fmax.reduce(self._path_values, axis=1, initial=0)
        return worst

    @lazy
    def _path_values(self) -> Floats:
        return _single(self.outline.path.values(self.cases.truth))

    @lazy
    def values_by_step(self) -> Floats:
        return _single(self.outline.steps.values(self.cases.truth))

    @lazy
    def values_by_length(self) -> Floats:
        """(n, H), for the total up to each step."""
        return _single(self.outline.totals.values(self.cases.truth.cumsum(axis=1)))

    # What is covered

    @lazy
    def step_covered(self) -> Bools:
        """(n, H). False where there is no true value."""
        return self.values_by_step <= self._step_thresholds

    @lazy
    def covered(self) -> Bools:
        """The path's band is widened wherever a step's own would stick out of it."""
        missed = (self._path_values > self.threshold) & ~self.step_covered
        return np.asarray(~missed.any(axis=1))

    @lazy
    def total_covered(self) -> Bools:
        total = self.cases.at_last_step(self.cases.truth.cumsum(axis=1))
        return _single(self._total_reach.values(total)) <= self._total_thresholds

    @property
    def steps(self) -> Ints:
        return self.cases.known_steps

    @property
    def steps_covered(self) -> Ints:
        counts: Ints = np.count_nonzero(self.step_covered, axis=1).astype(np.int32)
        return counts

    # The bands

    @lazy
    def step_bounds(self) -> Bounds:
        lower, upper = self.outline.steps.bounds(self._step_thresholds.astype(float))
        return self.predictor.shape.within_limits(lower), self.predictor.shape.within_limits(upper)

    @lazy
    def bounds(self) -> Bounds:
        lower, upper = map(self.predictor.shape.within_limits, self.outline.path.bounds(self.threshold))
        return np.minimum(lower, self.step_bounds[0]), np.maximum(upper, self.step_bounds[1])

    @lazy
    def total_bounds(self) -> Bounds:
        """One pair for each path."""
        lower, upper = self._total_reach.bounds(self._total_thresholds)
        shape, steps = self.predictor.shape, self.cases.length.astype(float)
        return shape.within_limits(lower, steps), shape.within_limits(upper, steps)

    @lazy
    def size(self) -> Floats:
        """The band's mean width over the path's steps."""
        lower, upper = self.bounds
        widths: Floats = np.where(self.cases.within, upper - lower, 0).sum(axis=1) / self.cases.length
        return widths

    # Directions

    @lazy
    def components(self) -> Floats:
        """(n, k) principal components of the errors, in units of their scales."""
        return components.project(components.standard_errors(self.outline), self.predictor.axes)

    @lazy
    def rank(self) -> Floats:
        return View(self.predictor.ranks, self.components).ranks

    @lazy
    def _step_thresholds(self) -> Floats:
        return self.predictor.step_statistics.thresholds(self.confidence or self.predictor.confidence)

    @lazy
    def _total_thresholds(self) -> Floats:
        by_length = self.predictor.total_statistics.thresholds(self.confidence or self.predictor.confidence)
        return by_length[self.cases.length - 1]

    @lazy
    def _total_reach(self) -> Reach:
        return Reach(*map(self.cases.at_last_step, vars(self.outline.totals).values()))


def _single(values: Floats) -> Floats:
    """Thresholds are float32. The absolute value turns the -0 of an exact forecast into 0."""
    return abs(np.minimum(values, 1e30).astype(np.float32))
