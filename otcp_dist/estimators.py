"""Wrappers with scikit-learn's and MAPIE's verbs, for a model that is already fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from otcp_dist.api.labels import fit_label_sets
from otcp_dist.api.regions import fit_region
from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.inputs import as_matrix
from otcp_dist.conformal.region import Region
from otcp_dist.errors import InputError
from otcp_dist.tables.names import Columns


class _Wrapper(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        estimator: Any,
        confidence_level: float,
        method: str,
        solver: str,
        smoothing: str | float,
        seed: int,
    ) -> None:
        self.estimator, self.confidence_level = estimator, confidence_level
        self.method, self.solver, self.smoothing, self.seed = method, solver, smoothing, seed

    def __sklearn_clone__(self) -> Self:
        # The default would clone the wrapped model too, and so undo its fit.
        return type(self)(**self.get_params(deep=False))

    def predict(self, X: Any) -> Any:
        """Return the wrapped model's own predictions."""
        return self.estimator.predict(_in_memory(X))

    def _options(self, X: Any) -> dict[str, Any]:
        """Note the names of the inputs, and return the settings of the fit."""
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(list(X.columns), dtype=object)
        return {name: getattr(self, name) for name in ("method", "solver", "smoothing", "seed")}

    def _require(self, attribute: str) -> None:
        if not hasattr(self, attribute):
            raise NotFittedError("Call conformalize(X, y) first, on rows that the model was not trained on.")


@dataclass(frozen=True, eq=False)
class PredictionRegions:
    """One joint region for each row: `prediction + region`."""

    prediction: Floats = field(repr=False)
    """(n, d)"""
    region: Region
    confidence_level: float
    _context: dict[str, Any] = field(repr=False)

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
        return self.region.bounds(self.prediction, self.confidence_level, **self._context)

    def sizes(self) -> Floats:
        """Return each region's volume."""
        return np.broadcast_to(self.region.sizes(self.confidence_level, **self._context), len(self)).copy()

    def _scores(self, y: Any) -> Floats:
        return _residuals(as_matrix(_in_memory(y), "true values", self.region.names), self.prediction)


class OTConformalRegressor(_Wrapper):
    """Joint prediction regions for a fitted regressor or pipeline, of one output or many.

    `adapt` lets the regions follow the input: True for the predictions and every numeric column of X, or
    the names of some columns. The other parameters are those of `otcp calibrate`.

    >>> from sklearn.linear_model import LinearRegression
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 3000, 2))
    >>> model = LinearRegression().fit(X[:500], (X + noise)[:500])
    >>> wrapper = OTConformalRegressor(model).conformalize(X[500:], (X + noise)[500:])
    >>> wrapper.predict_region([[1, 1], [1, 1]]).contains([[1.5, 0.5], [6, 6]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        estimator: Any,
        confidence_level: float = 0.9,
        *,
        method: str = "otcp",
        solver: str = "exact",
        smoothing: str | float = "auto",
        adapt: bool | str | Sequence[str] = False,
        seed: int = 0,
    ) -> None:
        super().__init__(estimator, confidence_level, method, solver, smoothing, seed)
        self.adapt = adapt

    def conformalize(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Calibrate on rows that the model was not trained on. The columns of y are in the model's order."""
        X, y = _in_memory(X), _in_memory(y)
        prediction = self._predict_matrix(X)
        scores = _residuals(as_matrix(y, "true values", prediction.shape[1]), prediction)
        names = getattr(y, "columns", [y.name] if getattr(y, "name", None) else None)
        self.region_ = fit_region(
            pd.DataFrame(scores, columns=names),
            self.confidence_level,
            groups=_in_memory(groups),
            features=self._features(X, prediction),
            **self._options(X),
        )
        return self

    def predict_region(
        self, X: Any, confidence_level: float | None = None, *, groups: Any = None
    ) -> PredictionRegions:
        """Return each row's joint region, at any level."""
        self._require("region_")
        X = _in_memory(X)
        prediction = self._predict_matrix(X)
        context = {"groups": _in_memory(groups), "features": self._features(X, prediction)}
        level = self.confidence_level if confidence_level is None else confidence_level
        return PredictionRegions(prediction, self.region_, level, context)

    def predict_interval(
        self, X: Any, confidence_level: float | None = None, *, groups: Any = None
    ) -> tuple[Any, Any]:
        """Return (n, d) predictions and (n, d, 2) intervals that hold all outputs at once.

        For a pandas X both are DataFrames with its index, and the columns `lower_NAME` and `upper_NAME`.
        """
        regions = self.predict_region(X, confidence_level, groups=groups)
        intervals = np.stack(regions.bounds(), axis=-1)
        if not isinstance(X, pd.DataFrame):
            return regions.prediction, intervals
        names = self.region_.names
        columns = [f"{side}_{name}" for name in names for side in ("lower", "upper")]
        return (
            pd.DataFrame(regions.prediction, X.index, list(names)),
            pd.DataFrame(intervals.reshape(len(X), -1), X.index, columns),
        )

    def _predict_matrix(self, X: Any) -> Floats:
        prediction = np.asarray(self.estimator.predict(X), dtype=np.float64)
        return prediction.reshape(len(prediction), -1)

    def _features(self, X: Any, prediction: Floats) -> pd.DataFrame | None:
        if not self.adapt:
            return None
        frame = pd.DataFrame(
            {str(name): np.asarray(X[name]) for name in X.columns} if hasattr(X, "columns") else X
        )
        frame = frame.rename(columns=str)
        if self.adapt is True:
            predictions = {f"prediction {place}": column for place, column in enumerate(prediction.T)}
            return frame.select_dtypes("number").assign(**predictions)
        patterns = [self.adapt] if isinstance(self.adapt, str) else list(map(str, self.adapt))
        return frame[[column for _, column in Columns(frame.columns, "X").select(patterns, "adapt")]]


class OTConformalClassifier(_Wrapper):
    """Label sets for a fitted classifier or pipeline that has `predict_proba`.

    The parameters are those of `otcp calibrate`.
    """

    def __init__(
        self,
        estimator: Any,
        confidence_level: float = 0.9,
        *,
        method: str = "otcp",
        solver: str = "exact",
        smoothing: str | float = "auto",
        allow_empty: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(estimator, confidence_level, method, solver, smoothing, seed)
        self.allow_empty = allow_empty

    def conformalize(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Calibrate on rows that the model was not trained on. `groups="label"` covers each class alike."""
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                "The model has no predict_proba. Wrap it in CalibratedClassifierCV, and fit that."
            )
        X, labels = _in_memory(X), np.asarray(_in_memory(y))
        self.label_sets_ = fit_label_sets(
            self.estimator.predict_proba(X),
            labels[:, 0] if labels.shape[1:] == (1,) else labels,
            self.confidence_level,
            classes=list(self.estimator.classes_),
            groups=_in_memory(groups),
            allow_empty=self.allow_empty,
            **self._options(X),
        )
        self.classes_ = np.asarray(self.estimator.classes_)
        return self

    def predict_set(
        self, X: Any, confidence_level: float | None = None, *, groups: Any = None
    ) -> tuple[Any, Any]:
        """Return the likeliest labels, and an (n, K) mask of each row's set in the order of `classes_`.

        For a pandas X they are a Series and a DataFrame with its index, and a column for each class.
        """
        self._require("label_sets_")
        probabilities = np.asarray(self.estimator.predict_proba(_in_memory(X)))
        level = self.confidence_level if confidence_level is None else confidence_level
        sets = self.label_sets_.predict_set(probabilities, level, groups=_in_memory(groups))
        likeliest = self.classes_[probabilities.argmax(axis=1)]
        if not isinstance(X, pd.DataFrame):
            return likeliest, sets
        return pd.Series(likeliest, X.index), pd.DataFrame(sets, X.index, self.classes_)


def _in_memory(data: Any) -> Any:
    """Compute a Dask collection, and convert Arrow, which most models do not take."""
    if hasattr(type(data), "compute"):
        return data.compute()
    return data.to_pandas() if type(data).__module__.startswith("pyarrow") else data


def _residuals(y: Floats, prediction: Floats) -> Floats:
    if len(y) != len(prediction):
        raise InputError(f"X has {len(prediction):,} rows, but y has {len(y):,}. Give one for each row.")
    return y - prediction
