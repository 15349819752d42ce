"""A calibrated region of score vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.conformal.adapt import Adapter
from otcp_dist.conformal.adapt.coding import Coding
from otcp_dist.conformal.adapt.framing import Framing
from otcp_dist.conformal.adapt.group_scales import GroupScales
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.base import Predictor, ThresholdRows, calibrated_together
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.conformal.geometry.ordering import Shape, Volumes
from otcp_dist.conformal.inputs import as_matrix, require_finite
from otcp_dist.conformal.interior import Interior
from otcp_dist.conformal.limits import Limits
from otcp_dist.conformal.region_assessment import RegionAssessment
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.conformal.region_inputs import cases_of
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics
from otcp_dist.errors import InputError
from otcp_dist.lazy import lazy

_PREFIXES = ("", "s_", "y_", "rank_")
_BATCH_NUMBERS = 2**17
"""A batch of this many scores and features stays in the CPU's cache."""
_NEIGHBORS_BATCH_ROWS = 256
"""Each row is a transport problem of its own, so small batches are needed to keep all cores busy."""
_REMEMBERED_LEVELS = 32


@dataclass(frozen=True)
class Volume:
    value: float
    stderr: float
    """Zero for a closed form."""
    log_value: float
    """Finite even where `value` is beyond the range of a float."""
    width: float
    """The d-th root of the volume: the side of a cube as large. It is finite where `log_value` is."""

    @classmethod
    def of(cls, log: float, relative_error: float, outputs: int) -> Self:
        value = math.exp(log) if log < 709 else math.inf  # The largest float is about e to the 709.8.
        return cls(value, value * relative_error if relative_error else 0.0, log, math.exp(log / outputs))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Region(Predictor[RegionCases]):
    """The scores that are covered with at least the stated confidence.

    This is optimal-transport conformal prediction (Thurin, Nadjahi and Boyer, arXiv:2501.18991). Scores are
    (n, d): `y - prediction`, or ready scores. Every method takes `groups=` if the region was calibrated by
    group. With `prediction=`, and `features=` if it follows any, each row gets a region of its own. With
    neither, all rows get the plain region.
    """

    shape: Shape
    """The nested regions that all rows share. A threshold picks one of them."""
    volumes: Volumes | None = None
    """Each group's, at the default level and in the shape's units, once measured."""
    limits: Limits | None = None
    interior: Interior | None = None
    """Measures what the limits cut from a region. None if there are no limits."""

    # The frame
    group_scales: GroupScales | None = None
    coding: Coding | None = None
    adapter: Adapter | None = None
    """Gives each row its own centre, scales and correlation, from its inputs."""
    boxes: NestedBoxes | None = None
    """Where rows differ in correlation, these cut each region in its own deviations, and are its bounds."""
    mean_log_volume: float = 0.0
    """The fit rows' mean of `Frame.log_volumes`."""
    plain: "Region | None" = None
    """The region that follows no input, with thresholds of its own. None if this is that region."""

    # The adapter's inputs
    follows_prediction: bool = False
    feature_names: tuple[str, ...] = ()
    text_features: tuple[str, ...] = ()
    predicted_features: dict[str, int] = field(default_factory=dict)
    """The named features that are predictions, each with its output."""

    def __repr__(self) -> str:
        return (
            f"Region(method={self.method!r}, outputs={list(self.names)}, confidence={self.confidence}, "
            f"threshold_rows={self.threshold_rows})"
        )

    @property
    def method(self) -> str:
        return self.shape.method

    @property
    def dimension(self) -> int:
        return len(self.names)

    def contains(
        self,
        scores: Any,
        confidence_level: float | None = None,
        *,
        prediction: Any = None,
        groups: Any = None,
        features: Any = None,
    ) -> Bools:
        """Return which scores lie in the region."""
        self._require_groups(groups)
        region = self._for(prediction, features)

        def members(cases: RegionCases) -> Bools:
            inside = region.assess(cases, confidence_level).member
            return (
                inside
                if region.limits is None
                else inside & region.limits.allow(cases.prediction, cases.scores)
            )

        return region._in_batches(members, scores, prediction, groups, features)

    def p_value(
        self, scores: Any, *, prediction: Any = None, groups: Any = None, features: Any = None
    ) -> Floats:
        """Return p-values: a score is covered at level `c` exactly when its own is above `1 - c`."""
        self._require_groups(groups)
        region = self._for(prediction, features)

        def p_values(cases: RegionCases) -> Floats:
            found = region.assess(cases).p_value
            return (
                found
                if region.limits is None
                else found * region.limits.allow(cases.prediction, cases.scores)
            )

        return region._in_batches(p_values, scores, prediction, groups, features)

    def rank(
        self, scores: Any, *, prediction: Any = None, groups: Any = None, features: Any = None
    ) -> Floats:
        """Return (n, d) ranks: points of the unit ball whose radius is close to uniform."""
        region = self._for(prediction, features)
        return region._in_batches(
            lambda cases: region.assess(cases).rank.astype(np.float64), scores, prediction, groups, features
        )

    def quantile(
        self, ranks: Any, *, prediction: Any = None, groups: Any = None, features: Any = None
    ) -> Floats:
        """Return scores that have these ranks, up to the grid's resolution."""
        ranks = require_finite(as_matrix(ranks, "ranks", self.names, _PREFIXES), "ranks")
        if (np.einsum("nd,nd->n", ranks, ranks) > 1 + 2e-6).any():
            raise InputError("Ranks lie in the unit ball, and some of these do not. Scale them down.")
        region = self._for(prediction, features)
        frame = cases_of(region, ranks, prediction, groups, features).frame(region.framing)
        if frame is None:
            return region.shape.quantile(ranks)
        return frame.from_shape(
            replace(region.shape, ranks=frame.localise(region.shape.ranks)).quantile(ranks)
        )

    def bounds(
        self,
        prediction: Any = None,
        confidence_level: float | None = None,
        *,
        groups: Any = None,
        features: Any = None,
    ) -> tuple[Floats, Floats]:
        """Return a lower and an upper bound for each output, which enclose `prediction + region`.

        They are (n, d). With no argument that has rows, they are the (d,) bounds of the plain region itself.
        """
        lower, upper = self._describe(confidence_level, prediction, groups, features).bounds
        if prediction is None and groups is None and features is None:
            return lower[0], upper[0]
        return lower, upper

    def sizes(
        self,
        confidence_level: float | None = None,
        *,
        prediction: Any = None,
        groups: Any = None,
        features: Any = None,
    ) -> Floats:
        """Return the volume of each row's region."""
        return np.array(self._describe(confidence_level, prediction, groups, features).size)

    def widths(
        self,
        confidence_level: float | None = None,
        *,
        prediction: Any = None,
        groups: Any = None,
        features: Any = None,
    ) -> Floats:
        """Return the d-th root of each row's volume, which is finite even where the volume overflows."""
        return np.array(self._describe(confidence_level, prediction, groups, features).width)

    def volume(
        self,
        confidence_level: float | None = None,
        *,
        prediction: Any = None,
        group: Any = None,
        features: Any = None,
    ) -> Volume:
        """Return the volume of the plain region, or of one row's."""
        if self.adapter is not None and self.plain is None and features is None:
            raise InputError("This region's volume depends on the row. Call sizes(features=...).")
        if self.groups.grouped and group is None:
            raise InputError("Each group has its own region here. Pass group=.")
        found = self._describe(
            confidence_level, prediction, [group] if self.groups.grouped else None, features
        )
        if len(found.cases) != 1:
            raise InputError(f"volume() is for one row, and these are {len(found.cases):,}. Call sizes().")
        error = found.predictor.volumes_at(confidence_level).errors[found.group[0]]
        return Volume.of(float(found.log_size[0]), float(error), self.dimension)

    def typical_volume(self) -> Volume:
        """Return the geometric mean of the volumes that rows like the calibration's get, before limits."""
        volumes, rows = self.volumes_at(None), self.order_statistics.rows
        log = np.average(volumes.logs, weights=rows) + self.mean_log_volume
        return Volume.of(float(log), float(np.average(volumes.errors, weights=rows)), self.dimension)

    def assess(self, cases: RegionCases, confidence: float | None = None) -> RegionAssessment:
        return RegionAssessment(self, cases, confidence)

    def calibrated(self, rows: ThresholdRows[RegionCases]) -> Self:
        if self.plain is None:
            return super().calibrated(rows)
        plain = replace(self.plain, groups=self.groups, confidence=self.confidence)
        both: list[Region] = [self, plain]
        framed, plain = calibrated_together(both, rows)
        return cast(Self, replace(framed, plain=plain))

    def measured(self, confidence: float | None = None) -> Self:
        region = replace(super().measured(confidence), volumes=self.volumes_at(confidence))
        if self.plain is None or self.plain.confidence == region.confidence:
            return region
        return replace(region, plain=replace(self.plain, confidence=region.confidence, volumes=None))

    def with_order_statistics(self, order_statistics: OrderStatistics) -> Self:
        return replace(self, order_statistics=order_statistics, volumes=None)

    @lazy
    def framing(self) -> Framing:
        return Framing(self.group_scales, self.coding, self.adapter)

    def volumes_at(self, confidence: float | None) -> Volumes:
        """Return each group's volume, in the shape's units."""
        if self.volumes is not None and confidence in (None, self.confidence):
            return self.volumes
        volumes: Volumes = self._remembered(self.shape.volumes, confidence)
        return volumes

    def corners(self, confidence: float | None) -> tuple[Floats, Floats]:
        """Return the corners of each group's box, in a row's own deviations."""
        corners: tuple[Floats, Floats] = self._remembered(self.corners_at, confidence)
        return corners

    def corners_at(self, thresholds: Floats) -> tuple[Floats, Floats]:
        return (self.boxes or self.shape).bounds(thresholds.astype(np.float64))

    def _remembered(self, of_thresholds: Callable[[Floats], Any], confidence: float | None) -> Any:
        """A program asks for few levels, over and over."""
        key = of_thresholds.__name__, self.confidence if confidence is None else confidence
        found = self._memory.get(key)
        if found is None:
            found = of_thresholds(self.thresholds(confidence))
            if len(self._memory) >= _REMEMBERED_LEVELS:
                self._memory.clear()
            self._memory[key] = found
        return found

    @lazy
    def _memory(self) -> dict[tuple[str, float], Any]:
        return {}

    def _for(self, prediction: Any, features: Any) -> "Region":
        """Return the region that these arguments ask for. Errors alone cannot be held to a limit."""
        region = self
        if self.plain is not None and prediction is None and (features is None or not self.feature_names):
            region = self.plain
        return region._unlimited if prediction is None else region

    @lazy
    def _unlimited(self) -> "Region":
        return replace(self, limits=None)

    def _require_groups(self, groups: Any) -> None:
        if self.groups.grouped and groups is None:
            raise InputError("Each group has its own threshold here. Pass groups=, with one for each row.")

    def _describe(
        self, confidence: float | None, prediction: Any, groups: Any, features: Any
    ) -> RegionAssessment:
        self._require_groups(groups)
        region = self._for(prediction, features)
        return region.assess(cases_of(region, None, prediction, groups, features), confidence)

    def _in_batches(
        self,
        function: Callable[[RegionCases], Array],
        scores: Any,
        prediction: Any,
        groups: Any,
        features: Any,
    ) -> Array:
        matrix = as_matrix(scores, "scores", self.names, _PREFIXES)
        cases = cases_of(self, matrix, prediction, groups, features)

        def on(rows: slice) -> Array:
            if not np.isfinite(matrix[rows]).all():
                require_finite(matrix, "scores")
            return function(cases.sliced(rows))

        if isinstance(self.adapter, Neighbors):
            return in_batches(on, len(matrix), _NEIGHBORS_BATCH_ROWS)
        numbers = len(self.names) + cases.features.shape[1]
        return in_batches(on, len(matrix), _BATCH_NUMBERS // numbers)
