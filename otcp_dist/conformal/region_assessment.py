"""What a region says of some rows: membership, ranks, sizes and bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.adapt.neighbors import local_log_volumes
from otcp_dist.conformal.base import Assessment, by_group
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.conformal.interior import Interior
from otcp_dist.conformal.limits import Limits
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.lazy import lazy

if TYPE_CHECKING:
    from otcp_dist.conformal.region import Region


class RegionAssessment(Assessment[RegionCases]):
    """Each row's region is the shared shape, at its group's threshold, moved and stretched by its frame."""

    predictor: Region

    @lazy
    def frame(self) -> Frame | None:
        return self.cases.frame(self.predictor.framing)

    @lazy
    def standardised(self) -> Floats:
        """The scores in each row's own deviations."""
        scores = self.cases.scores
        if self.predictor.shape.ranks.simplex and (scores < 0).any():
            raise InputError(
                "A score is negative, but these were taken as never negative (lower is better). "
                "If they are signed, calibrate with --reference ball."
            )
        return scores if self.frame is None else self.frame.standardise(scores)

    @lazy
    def view(self) -> View:
        """The scores as the shared shape sees them."""
        ranks = self.predictor.shape.ranks
        if self.frame is None:
            return View(ranks, self.standardised)
        return View(self.frame.localise(ranks), self.frame.decorrelate(self.standardised))

    @lazy
    def value(self) -> Floats:
        region = self.predictor
        values = region.shape.ordering.values(self.view)
        return values if region.boxes is None else np.maximum(values, region.boxes.gauge(self.standardised))

    @lazy
    def member(self) -> Bools:
        if "value" in vars(self):
            return self.value <= self.threshold
        # Membership alone is quicker to decide than the value.
        region = self.predictor
        inside = region.shape.ordering.within(self.view, self.threshold)
        if region.boxes is not None:
            inside &= region.boxes.gauge(self.standardised) <= self.threshold
        return inside

    @lazy
    def rank(self) -> Floats:
        return self.view.ranks

    @lazy
    def size(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.broadcast_to(np.exp(self.log_size), len(self.cases))

    @lazy
    def width(self) -> Floats:
        return np.broadcast_to(np.exp(self.log_size / len(self.predictor.names)), len(self.cases))

    @lazy
    def log_size(self) -> Floats:
        """A single one, if all rows have the same, is left to broadcast."""
        region, frame = self.predictor, self.frame
        if frame is not None and frame.potentials is not None:
            thresholds = region.thresholds(self.confidence)[self.group]
            logs = local_log_volumes(region.shape, frame.potentials, thresholds)
        else:
            logs = by_group(region.volumes_at(self.confidence).logs, self.group)
        if frame is not None:
            logs = logs + frame.log_volumes
        if region.limits is None or region.interior is None:
            return logs
        with np.errstate(divide="ignore"):
            return logs + np.log(self._share_within(region.limits, region.interior))

    def _share_within(self, limits: Limits, interior: Interior) -> Floats:
        """Return the share of each row's region that the limits leave."""
        (lower, upper), (lowest, highest) = self._uncut_bounds, limits.corners
        shares = np.array(((lower <= highest) & (upper >= lowest)).all(axis=1), np.float64)
        cut = np.flatnonzero(((lower < lowest) | (upper > highest)).any(axis=1) & (shares > 0))
        box: list[Floats] = [corner - self.cases.prediction[cut] for corner in limits.corners]
        correlations = None
        if self.frame is not None:
            frame = self.frame.take(cut)
            box, correlations = [frame.standardise(corner) for corner in box], frame.correlations
        region = self.predictor
        stretch = interior.stretch(
            *region.shape.bounds(region.thresholds(self.confidence).astype(np.float64))
        )
        shares[cut] = interior.share_within(box[0], box[1], stretch[self.group[cut]], correlations)
        return shares

    @lazy
    def bounds(self) -> tuple[Floats, Floats]:
        """The (n, d) corners of a box around `prediction + region`."""
        lower, upper = self._uncut_bounds
        limits = self.predictor.limits
        return (lower, upper) if limits is None else (limits.cut(lower), limits.cut(upper))

    @lazy
    def _uncut_bounds(self) -> tuple[Floats, Floats]:
        lower, upper = self.predictor.corners(self.confidence)
        return self._around_prediction(lower), self._around_prediction(upper)

    def _around_prediction(self, corners: Floats) -> Floats:
        corners = by_group(corners, self.group)
        if self.frame is None:
            return self.cases.prediction + corners
        corners = self.frame.restore(corners)
        corners += self.cases.prediction
        return corners
