"""Joint regions and intervals for a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from otcp_dist.api.regions import fit_region
from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.inputs import as_matrix, column_names
from otcp_dist.conformal.labels.inputs import shape_of
from otcp_dist.conformal.region import Region
from otcp_dist.estimators.base import ConformalWrapper, Levels, answer_of, in_memory, require_same_rows
from otcp_dist.settings.regression import AUTO, OFF
from otcp_dist.tables.names import Columns


@dataclass(frozen=True, eq=False)
class PredictionRegions:
    """One joint region for each row: `prediction + region`."""

    prediction: Floats = field(repr=False)
    """(n, d)"""
    region: Region
    confidence_level: float
    _context: dict[str, Any] = field(repr=False)
    """The rows' predictions, groups and features, as the region's methods take them."""

    def __len__(self) -> int:
        return len(self.prediction)

    def contains(self, y: Any) -> Bools:
        """Return whether each row's region holds its true values."""
        return self.region.contains(self._scores(y), self.confidence_level, **self._context)

    def p_value(self, y: Any) -> Floats:
        """Return the conformal p-value of each row's true values."""
        return self.region.p_value(self._scores(y), **self._context)

    def bounds(self) -> tuple[Floats, Floats]:
        """Return the (n, d) lower and upper corners of a box around each region."""
        return self.region.bounds(confidence_level=self.confidence_level, **self._context)

    def sizes(self) -> Floats:
        """Return each region's volume."""
        return np.broadcast_to(self.region.sizes(self.confidence_level, **self._context), len(self)).copy()

    def _scores(self, y: Any) -> Floats:
        truths = as_matrix(in_memory(y), "true values", self.region.names)
        require_same_rows(self.prediction, truths)
        return truths - self.prediction


class OTConformalRegressor(RegressorMixin, ConformalWrapper):  # type: ignore[misc]
    """Joint prediction regions for a regressor or pipeline, of one output or many.

    `conformalize` takes the model as it is. `fit` first trains a clone of it, on all but `conformalize_size`
    of the rows. `adapt` says what the regions follow: "auto" for the predictions, True for those and every
    numeric column of X, the names of some columns, or False for one region for all rows. The other parameters
    are those of `otcp calibrate`.

    >>> from sklearn.linear_model import LinearRegression
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 3000, 2))
    >>> wrapper = OTConformalRegressor(LinearRegression()).fit(X, X + noise)
    >>> wrapper.predict_region([[1, 1], [1, 1]]).contains([[1.5, 0.5], [6, 6]]).tolist()
    [True, False]
    """

    region_: Region

    def __init__(
        self,
        estimator: Any,
        confidence_level: Levels = 0.9,
        *,
        method: str = "otcp",
        solver: str = "exact",
        smoothing: str | float = "auto",
        adapt: bool | str | Sequence[str] = AUTO,
        conformalize_size: float = 0.3,
        seed: int = 0,
    ) -> None:
        self.estimator, self.confidence_level = estimator, confidence_level
        self.method, self.solver, self.smoothing, self.adapt = method, solver, smoothing, adapt
        self.conformalize_size, self.seed = conformalize_size, seed

    def predict_region(self, X: Any, confidence_level: Levels | None = None, *, groups: Any = None) -> Any:
        """Return each row's joint region, as `PredictionRegions`; for a list of levels, a list of those."""
        regions = self._regions(in_memory(X), confidence_level, groups)
        return regions if self._has_axis_of_levels(confidence_level) else regions[0]

    def predict_interval(
        self, X: Any, confidence_level: Levels | None = None, *, groups: Any = None
    ) -> tuple[Any, Any]:
        """Return (n, d) predictions and (n, d, 2) intervals that hold all outputs at once.

        For a pandas X both are DataFrames with its index, and the columns `lower_NAME` and `upper_NAME`. For
        a list of levels the intervals are an (n, d, 2, levels) array.
        """
        regions = self._regions(in_memory(X), confidence_level, groups)
        prediction, names = regions[0].prediction, self.region_.names
        intervals = [np.stack(each.bounds(), axis=-1) for each in regions]
        if isinstance(X, pd.DataFrame):
            prediction = pd.DataFrame(prediction, X.index, list(names))
        if self._has_axis_of_levels(confidence_level):
            return prediction, np.stack(intervals, axis=-1)
        if not isinstance(X, pd.DataFrame):
            return prediction, intervals[0]
        columns = [f"{side}_{name}" for name in names for side in ("lower", "upper")]
        return prediction, pd.DataFrame(intervals[0].reshape(len(X), len(columns)), X.index, columns)

    def _calibrate(self, model: Any, X: Any, y: Any, groups: Any) -> None:
        require_same_rows(X, y)
        outputs = (shape_of(y) or np.shape(y))[1:] or (1,)
        truths = as_matrix(y, "true values", outputs[0])
        prediction = answer_of(model.predict, X, outputs[0], "prediction")
        scores: Any = truths - prediction
        names = column_names(y) or [name for name in [getattr(y, "name", None)] if name]
        if names:
            scores = pd.DataFrame(scores, columns=names)
        options: dict[str, Any] = self._options() | {"groups": groups, "features": self._features(X)}
        if self.adapt is True or AUTO in self._adapt_words():
            options["prediction"] = prediction
        self.region_ = fit_region(scores, **options)

    def _regions(self, X: Any, confidence_level: Levels | None, groups: Any) -> list[PredictionRegions]:
        self._require("region_")
        prediction = answer_of(self.estimator_.predict, X, len(self.region_.names), "prediction")
        context = {"prediction": prediction, "groups": in_memory(groups), "features": self._features(X)}
        levels = self._levels(confidence_level)
        return [PredictionRegions(prediction, self.region_, level, context) for level in levels]

    def _adapt_words(self) -> list[str]:
        if self.adapt is None or isinstance(self.adapt, bool):
            return []
        return [self.adapt] if isinstance(self.adapt, str) else list(map(str, self.adapt))

    def _features(self, X: Any) -> pd.DataFrame | None:
        """Return the columns of X that the regions follow."""
        patterns = [word for word in self._adapt_words() if word not in (AUTO, OFF)]
        if not (patterns or self.adapt is True):
            return None
        if hasattr(X, "columns") and not isinstance(X, pd.DataFrame):
            X = {name: np.asarray(X[name]) for name in X.columns}
        frame = pd.DataFrame(X).rename(columns=str)
        if patterns:
            return frame[[column for _, column in Columns(frame.columns, "X").select(patterns, "adapt")]]
        numeric = frame.select_dtypes("number")
        return numeric if len(numeric.columns) else None
