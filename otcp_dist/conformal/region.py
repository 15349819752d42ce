"""A calibrated region of score vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.adapt import Adapter
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.base import Predictor
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.geometry.ordering import Shape, Volumes
from otcp_dist.conformal.inputs import as_keys, as_matrix, require_finite
from otcp_dist.conformal.region_assessment import RegionAssessment, RegionCases
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys

_PREFIXES = ("", "s_", "y_", "rank_")
_BATCH_NUMBERS = 2**17
"""A batch of this many scores stays in the CPU's cache."""
_NEIGHBORS_BATCH_ROWS = 256
"""Each row is a transport problem of its own, so small batches are needed to keep all cores busy."""


@dataclass(frozen=True)
class Volume:
    value: float
    stderr: float
    """Zero for a closed form."""
    log_value: float
    """Finite even where `value` is beyond the range of a float."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Region(Predictor[RegionCases]):
    """The scores that are covered with at least the stated confidence.

    This is optimal-transport conformal prediction (Thurin, Nadjahi and Boyer, arXiv:2501.18991). Scores are
    (n, d): `y - prediction`, or ready scores. Every method takes `groups=` if the region was calibrated by
    group, and `features=` if it adapts.
    """

    shape: Shape
    """The nested regions that all rows share. A threshold picks one of them."""
    adapter: Adapter | None = None
    """Gives each row its own origin and units, from its features."""
    feature_names: tuple[str, ...] = ()
    volumes: Volumes | None = None
    """Each group's, at the default level and in standardised units, once measured."""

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
        self, scores: Any, confidence_level: float | None = None, *, groups: Any = None, features: Any = None
    ) -> Bools:
        """Return which scores lie in the region."""
        matrix = self._scores(scores)
        keys = self._group_keys(groups, len(matrix))
        return self._in_batches(lambda c: self.assess(c, confidence_level).member, matrix, keys, features)

    def p_value(self, scores: Any, *, groups: Any = None, features: Any = None) -> Floats:
        """Return p-values: a score is covered at level `c` exactly when its own is above `1 - c`."""
        matrix = self._scores(scores)
        keys = self._group_keys(groups, len(matrix))
        return self._in_batches(lambda cases: self.assess(cases).p_value, matrix, keys, features)

    def rank(self, scores: Any, *, features: Any = None) -> Floats:
        """Return (n, d) ranks: points of the unit ball whose radius is close to uniform."""
        matrix = self._scores(scores)
        keys = Keys.single(len(matrix))
        return self._in_batches(lambda c: self.assess(c).rank.astype(np.float64), matrix, keys, features)

    def quantile(self, ranks: Any, *, features: Any = None) -> Floats:
        """Return scores that have these ranks, up to the grid's resolution."""
        ranks = require_finite(as_matrix(ranks, "ranks", self.names, _PREFIXES), "ranks")
        if (np.linalg.norm(ranks, axis=1) > 1 + 1e-6).any():
            raise InputError("Ranks lie in the unit ball, and some of these do not. Scale them down.")
        if self.adapter is None:
            return self.shape.ranks.quantile(ranks)
        frame = self.adapter.frame(self._features(features, len(ranks)))
        return frame.restore(frame.localise(self.shape.ranks).quantile(ranks))

    def bounds(
        self,
        prediction: Any = None,
        confidence_level: float | None = None,
        *,
        groups: Any = None,
        features: Any = None,
    ) -> tuple[Floats, Floats]:
        """Return a lower and an upper bound for each output, which enclose `prediction + region`.

        They are (n, d). With no argument that has rows, they are the (d,) bounds of the region itself.
        """
        lower, upper = self.assess(self._pending(prediction, groups, features), confidence_level).bounds
        if prediction is None and groups is None and features is None:
            return lower[0], upper[0]
        return lower, upper

    def sizes(
        self, confidence_level: float | None = None, *, groups: Any = None, features: Any = None
    ) -> Floats:
        """Return the volume of each row's region."""
        return np.array(self.assess(self._pending(None, groups, features), confidence_level).size)

    def volume(self, confidence_level: float | None = None, *, group: Any = None) -> Volume:
        """Return the region's volume."""
        if self.adapter is not None:
            raise InputError("This region's volume depends on the row. Call sizes(features=...).")
        if self.groups.grouped and group is None:
            raise InputError("Each group has its own region here. Pass group=.")
        code = self.groups.of_rows(self._group_keys([group], 1))
        volumes = self.shape.volumes(self.thresholds(confidence_level)[code])
        log = float(volumes.logs[0])
        value = math.exp(log) if log < 709 else math.inf  # The largest float is about e to the 709.8.
        return Volume(value, value * float(volumes.errors[0]), log)

    def assess(self, cases: RegionCases, confidence: float | None = None) -> RegionAssessment:
        return RegionAssessment(self, cases, confidence)

    def volumes_at(self, confidence: float | None) -> Volumes:
        """Return each group's volume, in standardised units."""
        if self.volumes is not None and confidence in (None, self.confidence):
            return self.volumes
        return self.shape.volumes(self.thresholds(confidence))

    def measured(self, confidence: float | None = None) -> Self:
        return replace(super().measured(confidence), volumes=self.volumes_at(confidence))

    def with_order_statistics(self, order_statistics: OrderStatistics) -> Self:
        return replace(self, order_statistics=order_statistics, volumes=None)

    def _scores(self, scores: Any) -> Floats:
        return as_matrix(scores, "scores", self.names, _PREFIXES)

    def _features(self, features: Any, rows: int | None) -> Floats:
        if self.adapter is None:
            return np.empty((1 if rows is None else rows, 0))
        if features is None:
            raise InputError("This region adapts to each row. Pass features=, as at calibration.")
        matrix = as_matrix(features, "features", self.feature_names or self.adapter.width)
        if rows not in (None, len(matrix)):
            raise InputError(f"There are {rows:,} rows, but features for {len(matrix):,}.")
        return matrix

    def _in_batches(
        self, function: Callable[[RegionCases], Array], scores: Floats, groups: Keys, features: Any
    ) -> Array:
        inputs = self._features(features, len(scores))

        def on(rows: slice) -> Array:
            if not np.isfinite(scores[rows]).all():
                require_finite(scores, "scores")
            keys = Keys(groups.names, groups.codes[rows])
            return function(RegionCases.of_scores(scores[rows], keys, inputs[rows]))

        if isinstance(self.adapter, Neighbors):
            return in_batches(on, len(scores), _NEIGHBORS_BATCH_ROWS)
        return in_batches(on, len(scores), _BATCH_NUMBERS // len(self.names))

    def _pending(self, prediction: Any, groups: Any, features: Any) -> RegionCases:
        """Return rows with no true values: as many as the arguments have, or else one."""
        rows = None
        if prediction is not None:
            prediction = as_matrix(prediction, "predictions", self.names, ("", "pred_"))
            rows = len(require_finite(prediction, "predictions"))
        elif groups is not None:
            groups = as_keys(groups, "groups").to_arrow()
            rows = len(groups)
        inputs = self._features(features, rows)
        zeros = zeros_view((len(inputs), len(self.names)))
        keys = self._group_keys(groups, len(inputs))
        return RegionCases(keys, zeros, zeros if prediction is None else prediction, inputs)
