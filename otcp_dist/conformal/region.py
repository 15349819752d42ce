"""A calibrated region of score vectors."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.adapt import Adapter, Frame
from otcp_dist.conformal.adapt.neighbors import Neighbors, local_log_volumes
from otcp_dist.conformal.base import Assessment, Cases, Predictor, Wanted, as_matrix, require_finite
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.geometry.ordering import Shape, Volumes
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics
from otcp_dist.errors import InputError

_PREFIXES = ("", "s_", "y_", "rank_")


@dataclass(frozen=True)
class Volume:
    value: float
    stderr: float
    """Zero for a closed form."""
    log_value: float
    """Finite even where `value` is beyond the range of a float."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Region(Predictor):
    """The scores that are covered with at least the stated confidence.

    Scores are (n, d): `y - prediction`, or ready scores. Every method takes `groups=` if the region was
    calibrated by group, and `features=` if it adapts.
    """

    shape: Shape
    adapter: Adapter | None = None
    feature_names: tuple[str, ...] = ()
    volumes: Volumes | None = None
    """Each group's, at the default level and in standardised units, once measured."""

    def __repr__(self) -> str:
        return (
            f"Region(method={self.method!r}, outputs={list(self.names)}, confidence={self.confidence}, "
            f"threshold_rows={self.order_statistics.rows.sum()})"
        )

    @property
    def method(self) -> str:
        return self.shape.method

    def contains(
        self, scores: Any, confidence_level: float | None = None, *, groups: Any = None, features: Any = None
    ) -> Bools:
        """Return which scores lie in the region."""
        thresholds = self.thresholds(confidence_level)

        def members(cases: Cases) -> Bools:
            return self._judge(self._view(cases)[0], thresholds, cases.groups, Wanted()).member

        return self._apply(members, scores, groups, features)

    def p_value(self, scores: Any, *, groups: Any = None, features: Any = None) -> Floats:
        """Return p-values: a score is covered at level `c` exactly when its own is above `1 - c`."""
        return self._apply(
            lambda c: self.order_statistics.p_values(self.values(c), c.groups), scores, groups, features
        )

    def rank(self, scores: Any, *, features: Any = None) -> Floats:
        """Return (n, d) ranks: points of the unit ball whose radius is close to uniform."""
        return self._apply(lambda cases: self._view(cases)[0].ranks.astype(np.float64), scores, ..., features)

    def quantile(self, ranks: Any, *, features: Any = None) -> Floats:
        """Return scores that have these ranks, up to the grid's resolution."""
        ranks = require_finite(as_matrix(ranks, "ranks", self.names, _PREFIXES), "ranks")
        if (np.linalg.norm(ranks, axis=1) > 1 + 1e-6).any():
            raise InputError("Ranks lie in the unit ball, and some of these do not. Scale them down.")
        if (frame := self._frame(self._features(features, len(ranks)))) is None:
            return self.shape.ranks.quantile(ranks)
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
        found = self._describe(prediction, confidence_level, groups, features, Wanted(bounds=True))
        assert found.lower is not None
        assert found.upper is not None
        plain = prediction is None and groups is None and features is None
        return (found.lower[0], found.upper[0]) if plain else (found.lower, found.upper)

    def sizes(
        self, confidence_level: float | None = None, *, groups: Any = None, features: Any = None
    ) -> Floats:
        """Return the volume of each row's region."""
        return np.array(self._describe(None, confidence_level, groups, features, Wanted(size=True)).size)

    def volume(self, confidence_level: float | None = None, *, group: Any = None) -> Volume:
        """Return the region's volume."""
        if self.adapter is not None:
            raise InputError("This region's volume depends on the row. Call sizes(features=...).")
        if self.groups.grouped and group is None:
            raise InputError("Each group has its own region here. Pass group=.")
        volumes = self.shape.volumes(self.thresholds(confidence_level)[self._codes([group], 1)])
        log = float(volumes.logs[0])
        value = math.exp(log) if log < 709 else math.inf
        return Volume(value, value * float(volumes.errors[0]), log)

    def measured(self, confidence: float | None = None) -> Self:
        if self.volumes is not None and confidence in (None, self.confidence):
            return self
        return replace(super().measured(confidence), volumes=self.shape.volumes(self.thresholds(confidence)))

    def with_order_statistics(self, order_statistics: OrderStatistics) -> Self:
        return replace(self, order_statistics=order_statistics, volumes=None)

    def values(self, cases: Cases) -> Floats:
        return self.shape.ordering.values(self._view(cases)[0])

    def assess(self, cases: Cases, confidence: float | None, wanted: Wanted) -> Assessment:
        thresholds, rows = self.thresholds(confidence), len(cases.groups)
        if cases.scores is None:
            frame, unknown = self._frame(cases.features), np.zeros(rows, bool)
            found = Assessment(unknown, unknown, cases.groups)
        else:
            view, frame = self._view(cases)
            found = self._judge(view, thresholds, cases.groups, wanted)
        if wanted.size:
            found.size = np.broadcast_to(self._sizes(confidence, cases.groups, frame), rows)
        if wanted.bounds:
            found.lower, found.upper = self._bounds(thresholds, cases, frame)
        return found

    def _judge(self, view: View, thresholds: Floats, groups: Ints, wanted: Wanted) -> Assessment:
        ordering, limits = self.shape.ordering, by_group(thresholds, groups)
        if not (wanted.value or wanted.p_value or wanted.rank):
            member = ordering.within(view, limits)
            return Assessment(member, member, groups)
        values = ordering.values(view)
        member = values <= limits
        p_values = self.order_statistics.p_values(values, groups) if wanted.p_value else None
        return Assessment(member, member, groups, values, p_values, view.ranks if wanted.rank else None)

    def _sizes(self, confidence: float | None, groups: Ints, frame: Frame | None) -> Floats:
        if frame is not None and frame.potentials is not None:
            logs = local_log_volumes(self.shape, frame.potentials, self.thresholds(confidence)[groups])
        else:
            volumes = self.measured(confidence).volumes
            assert volumes is not None
            logs = by_group(volumes.logs, groups)
        with np.errstate(over="ignore"):
            return np.exp(logs if frame is None else logs + frame.log_volumes)

    def _bounds(self, thresholds: Floats, cases: Cases, frame: Frame | None) -> list[Floats]:
        bounds = []
        for corners in self.shape.ordering.bounds(self.shape.ranks, thresholds.astype(np.float64)):
            bound = by_group(np.maximum(corners, 0) if self.shape.ranks.simplex else corners, cases.groups)
            bound = bound if frame is None else frame.restore(bound)
            size = (len(cases.groups), len(self.names))
            bounds.append(
                np.broadcast_to(bound, size).copy() if cases.prediction is None else cases.prediction + bound
            )
        return bounds

    def _frame(self, features: Floats | None) -> Frame | None:
        return None if self.adapter is None or features is None else self.adapter.frame(features)

    def _view(self, cases: Cases) -> tuple[View, Frame | None]:
        assert cases.scores is not None
        if self.shape.ranks.simplex and (cases.scores < 0).any():
            raise InputError(
                "A score is negative, but these were taken as never negative (lower is better). "
                "If they are signed, calibrate with --reference ball."
            )
        if (frame := self._frame(cases.features)) is None:
            return View(self.shape.ranks, cases.scores), None
        return View(frame.localise(self.shape.ranks), frame.standardise(cases.scores)), frame

    def _features(self, features: Any, rows: int | None) -> Floats | None:
        if self.adapter is None:
            return None
        if features is None:
            raise InputError("This region adapts to each row. Pass features=, as at calibration.")
        matrix = as_matrix(features, "features", self.feature_names or self.adapter.width)
        if rows not in (None, len(matrix)):
            raise InputError(f"There are {rows:,} rows, but features for {len(matrix):,}.")
        return matrix

    def _apply(self, function: Callable[[Cases], Array], scores: Any, groups: Any, features: Any) -> Array:
        matrix = as_matrix(scores, "scores", self.names, _PREFIXES)
        codes = np.zeros(len(matrix), np.int32) if groups is ... else self._codes(groups, len(matrix))
        inputs = self._features(features, len(matrix))

        def on(rows: slice) -> Array:
            if not np.isfinite(matrix[rows]).all():
                require_finite(matrix, "scores")
            return function(
                Cases(codes[rows], matrix[rows], features=None if inputs is None else inputs[rows])
            )

        return in_batches(
            on, len(matrix), 256 if isinstance(self.adapter, Neighbors) else 2**17 // len(self.names)
        )

    def _describe(
        self,
        prediction: Any,
        confidence: float | None,
        groups: Iterable[Any] | None,
        features: Any,
        wanted: Wanted,
    ) -> Assessment:
        if prediction is not None:
            prediction = require_finite(
                as_matrix(prediction, "predictions", self.names, ("", "pred_")), "predictions"
            )
        groups = None if groups is None else list(groups)
        rows = next((len(given) for given in (prediction, groups) if given is not None), None)
        features = self._features(features, rows)
        codes = self._codes(groups, len(features) if features is not None else 1 if rows is None else rows)
        return self.assess(Cases(codes, prediction=prediction, features=features), confidence, wanted)


def by_group(table: Floats, groups: Ints) -> Floats:
    """Look up each row's entry; a single entry is left to broadcast."""
    return table if len(table) == 1 else table[groups]
