"""What the two wrappers share: training on part of the rows, cloning, levels, and calling the model."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.validation import validate_data

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.labels.inputs import shape_of
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.settings.fit import MIN_FIT_ROWS
from otcp_dist.tables.models.answers import Kind, model_answer

Levels: TypeAlias = float | Sequence[float]


class _InputTypeError(InputError, TypeError):
    """scikit-learn's callers expect a model's TypeError to stay one."""


class ConformalWrapper(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A model with split conformal prediction on top. `estimator_` is the model that predicts."""

    estimator: Any
    confidence_level: Levels
    conformalize_size: float
    method: str
    solver: str
    smoothing: str | float
    seed: int

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Train a clone of the model on some of the rows, and conformalize on the others."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        by_row = groups is not None and not isinstance(groups, str)
        X, y, row_groups = indexable(in_memory(X), in_memory(y), in_memory(groups) if by_row else None)
        self._forget()
        validate_data(self, X, skip_check_array=True)
        training, held_out = self._split(y)
        model = clone(self.estimator, safe=False)
        level = max(self._levels(None))
        needed = rows_needed(level) + MIN_FIT_ROWS
        if len(held_out) < needed:
            # As a plain estimator it can still work. Only its sets or regions would have no guarantee.
            model.fit(X, y)
            self._shortfall = (
                f"Confidence {level} needs {needed:,} rows to conformalize on, and fit could spare "
                f"{len(held_out):,}. Add rows, raise conformalize_size, or lower confidence_level."
            )
            warnings.warn(f"{self._shortfall} Only predict will work.", stacklevel=2)
        else:
            model.fit(_safe_indexing(X, training), _safe_indexing(y, training))
            groups = _safe_indexing(row_groups, held_out) if by_row else groups
            self._calibrate(model, _safe_indexing(X, held_out), _safe_indexing(y, held_out), groups)
        self._adopt(model)
        self._trained = True
        return self

    def conformalize(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Calibrate on rows that the model never saw. After `fit`, it is the one that `fit` trained."""
        model = self.estimator_ if hasattr(self, "_trained") else self.estimator
        X = in_memory(X)
        self._calibrate(model, X, in_memory(y), in_memory(groups))
        validate_data(self, X, skip_check_array=True)
        self._adopt(model)
        return self

    def predict(self, X: Any) -> Any:
        """Return the model's own predictions."""
        return self._model.predict(in_memory(X))

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone would undo the model's fit. A copy keeps it, and shares nothing.
        return type(self)(**copy.deepcopy(self.get_params(deep=False)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            of_model = get_tags(self.estimator)
            tags.input_tags = of_model.input_tags
            tags.input_tags.pairwise = False  # Rows are split, and the columns of a kernel matrix are not.
            tags.target_tags.multi_output = of_model.target_tags.multi_output
            tags.target_tags.single_output = of_model.target_tags.single_output
            tags.classifier_tags = tags.classifier_tags and (of_model.classifier_tags or tags.classifier_tags)
        return tags

    @abstractmethod
    def _calibrate(self, model: Any, X: Any, y: Any, groups: Any) -> None:
        """Set the attribute that holds the region or the sets."""

    @property
    def _model(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    def _adopt(self, model: Any) -> None:
        self.estimator_ = model

    def _forget(self) -> None:
        """Drop all that an earlier `fit` or `conformalize` left."""
        for name in [name for name in vars(self) if name.endswith("_") or name in ("_trained", "_shortfall")]:
            delattr(self, name)

    def _split(self, y: Any) -> tuple[Ints, Ints]:
        """Return the rows to train on, and those to conformalize on."""
        if not 0 < self.conformalize_size < 1:
            raise InputError(f"conformalize_size must be between 0 and 1; got {self.conformalize_size}.")
        order = np.random.default_rng(self.seed).permutation(row_count(y))
        held_out = round(self.conformalize_size * len(order))
        return np.sort(order[held_out:]), np.sort(order[:held_out])

    def _options(self) -> dict[str, Any]:
        """The settings of the calibration. Its level is the highest, so that it can serve them all."""
        options = {name: getattr(self, name) for name in ("method", "solver", "smoothing", "seed")}
        return options | {"confidence_level": max(self._levels(None))}

    def _levels(self, asked: Levels | None) -> list[float]:
        given = self.confidence_level if asked is None else asked
        levels = np.atleast_1d(given)
        if (
            levels.dtype.kind != "f"
            or levels.ndim > 1
            or not len(levels)
            or not (abs(levels - 0.5) < 0.5).all()
        ):
            raise InputError(
                f"confidence_level must be between 0 and 1, such as 0.9, or a list of those; got {given!r}."
            )
        return [float(str(level)) for level in levels]

    def _has_axis_of_levels(self, asked: Levels | None) -> bool:
        return np.ndim(self.confidence_level if asked is None else asked) > 0

    def _require(self, attribute: str) -> None:
        if hasattr(self, attribute):
            return
        if hasattr(self, "_shortfall"):
            raise InputError(self._shortfall)
        raise NotFittedError(
            "Call fit(X, y) first; or, if the model is fitted, conformalize(X, y) on rows that it never saw."
        )


def answer_of(call: Callable[[Any], Any], X: Any, width: int | None, kind: Kind) -> Floats:
    """Return a model's finite (n, width) answer. If it gives none, one line says what it did."""
    try:
        return model_answer(call, X, row_count(X), width, kind=kind)
    except InputError as error:
        if isinstance(error.__cause__, NotFittedError):
            raise not_fitted() from None
        if isinstance(error.__cause__, TypeError):
            raise _InputTypeError(str(error)) from error.__cause__
        raise


def not_fitted() -> NotFittedError:
    return NotFittedError(
        "The model is not fitted. Fit it before conformalize, or call the wrapper's fit(X, y)."
    )


def row_count(data: Any) -> int:
    shape = shape_of(data) or np.shape(data)
    if not shape:
        raise InputError(f"Expected one entry for each row, not a {type(data).__name__}.")
    return shape[0]


def require_same_rows(X: Any, y: Any) -> None:
    if row_count(X) != row_count(y):
        raise InputError(f"X has {row_count(X):,} rows, but y has {row_count(y):,}. Give one for each row.")


def in_memory(data: Any) -> Any:
    """Compute a Dask collection, and convert Arrow, which most models do not take."""
    if hasattr(type(data), "compute"):
        return data.compute()
    return data.to_pandas() if type(data).__module__.startswith("pyarrow") else data
