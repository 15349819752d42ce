"""What a region says of some rows: membership, ranks, sizes and bounds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.adapt.neighbors import local_log_volumes
from otcp_dist.conformal.base import Assessment, Cases, by_group
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy

if TYPE_CHECKING:
    from otcp_dist.conformal.region import Region


@dataclass(frozen=True, eq=False)
class RegionCases(Cases):
    """The rows of a regression, or of ready scores. Matrices are float64."""

    scores: Floats
    """(n, d) `y - prediction`, or the ready scores. Zero in rows whose true values have not arrived."""
    prediction: Floats
    """(n, d). Ready scores are their own errors, so their prediction is zero."""
    features: Floats
    """(n, f), with NaN for missing values. `f` is zero if the region does not adapt."""

    @classmethod
    def of_scores(cls, scores: Floats, group: Keys | None = None, features: Floats | None = None) -> Self:
        rows = len(scores)
        return cls(
            Keys.single(rows) if group is None else group,
            scores,
            zeros_view(scores.shape),
            np.empty((rows, 0)) if features is None else features,
        )

    def for_calibration(self) -> Self:
        return replace(self, prediction=zeros_view(self.scores.shape))


class RegionAssessment(Assessment[RegionCases]):
    """Each row's region is the shared shape, at its group's threshold, moved and scaled by its frame."""

    predictor: Region

    @lazy
    def frame(self) -> Frame | None:
        adapter = self.predictor.adapter
        return None if adapter is None else adapter.frame(self.cases.features)

    @lazy
    def view(self) -> View:
        """The scores as the shared shape sees them."""
        ranks, scores = self.predictor.shape.ranks, self.cases.scores
        if ranks.simplex and (scores < 0).any():
            raise InputError(
                "A score is negative, but these were taken as never negative (lower is better). "
                "If they are signed, calibrate with --reference ball."
            )
        if self.frame is None:
            return View(ranks, scores)
        return View(self.frame.localise(ranks), self.frame.standardise(scores))

    @lazy
    def value(self) -> Floats:
        return self.predictor.shape.ordering.values(self.view)

    @lazy
    def member(self) -> Bools:
        if "value" in vars(self):
            return self.value <= self.threshold
        # Membership alone is quicker to decide than the value.
        return self.predictor.shape.ordering.within(self.view, self.threshold)

    @lazy
    def rank(self) -> Floats:
        return self.view.ranks

    @lazy
    def size(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.broadcast_to(np.exp(self._log_size), len(self.cases))

    @lazy
    def width(self) -> Floats:
        return np.broadcast_to(np.exp(self._log_size / len(self.predictor.names)), len(self.cases))

    @lazy
    def bounds(self) -> tuple[Floats, Floats]:
        """The (n, d) corners of a box around `prediction + region`."""
        shape = self.predictor.shape
        thresholds = self.predictor.thresholds(self.confidence).astype(np.float64)
        lower, upper = shape.ordering.bounds(shape.ranks, thresholds)
        return self._around_prediction(lower), self._around_prediction(upper)

    def _around_prediction(self, corners: Floats) -> Floats:
        if self.predictor.shape.ranks.simplex:
            corners = np.maximum(corners, 0)
        corners = by_group(corners, self.group)
        if self.frame is not None:
            corners = self.frame.restore(corners)
        return self.cases.prediction + corners

    @lazy
    def _log_size(self) -> Floats:
        """A single one, if all rows have the same, is left to broadcast."""
        region, frame = self.predictor, self.frame
        if frame is not None and frame.potentials is not None:
            thresholds = region.thresholds(self.confidence)[self.group]
            logs = local_log_volumes(region.shape, frame.potentials, thresholds)
        else:
            logs = by_group(region.volumes_at(self.confidence).logs, self.group)
        return logs if frame is None else logs + frame.log_volumes
