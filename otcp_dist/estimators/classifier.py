"""Label sets and tag sets for a classifier."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from otcp_dist.api.labels import fit_label_sets, fit_tag_sets
from otcp_dist.arrays import Ints
from otcp_dist.conformal.inputs import column_names
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.conformal.labels.inputs import shape_of
from otcp_dist.conformal.tag_sets import TagSets
from otcp_dist.errors import InputError
from otcp_dist.estimators.base import (
    ConformalWrapper,
    Levels,
    answer_of,
    in_memory,
    not_fitted,
    require_same_rows,
)
from otcp_dist.tables.models.libraries import is_multilabel


class OTConformalClassifier(ClassifierMixin, ConformalWrapper):  # type: ignore[misc]
    """Label sets for a classifier or pipeline that has `predict_proba`, or else `decision_function`.

    `conformalize` takes the model as it is. `fit` first trains a clone of it, on all but `conformalize_size`
    of the rows. For a multi-label model the sets are of tags, under `guarantee`. `groups="label"` covers each
    class alike. The other parameters are those of `otcp calibrate`.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 3000, 1))
    >>> wrapper = OTConformalClassifier(LogisticRegression(), method="lac").fit(X, (X + noise)[:, 0] > 0)
    >>> wrapper.predict_set([[0.1], [3]])[1].tolist()
    [[True, True], [False, True]]
    """

    label_sets_: LabelSets | TagSets

    def __init__(
        self,
        estimator: Any,
        confidence_level: Levels = 0.9,
        *,
        method: str = "otcp",
        solver: str = "exact",
        smoothing: str | float = "auto",
        allow_empty: bool = False,
        guarantee: str = "all",
        conformalize_size: float = 0.3,
        seed: int = 0,
    ) -> None:
        self.estimator, self.confidence_level = estimator, confidence_level
        self.method, self.solver, self.smoothing = method, solver, smoothing
        self.allow_empty, self.guarantee = allow_empty, guarantee
        self.conformalize_size, self.seed = conformalize_size, seed

    def predict_set(
        self, X: Any, confidence_level: Levels | None = None, *, groups: Any = None
    ) -> tuple[Any, Any]:
        """Return the likeliest labels, and an (n, K) mask of each row's set in the order of `classes_`.

        For a pandas X they have its index, and the mask has a column for each class. For a list of levels the
        mask is an (n, K, levels) array. A multi-label model's likeliest labels are its (n, K) predictions.
        """
        self._require("label_sets_")
        X, groups, sets = in_memory(X), in_memory(groups), self.label_sets_
        outputs = _outputs(self.estimator_, X, len(sets.names))
        masks = [
            sets.predict_set(outputs, level, logits=sets.logits, groups=groups)
            for level in self._levels(confidence_level)
        ]
        is_frame = isinstance(X, pd.DataFrame)
        if isinstance(sets, TagSets):
            columns, likeliest = np.array(sets.names), self.predict(X)
            if is_frame:
                likeliest = pd.DataFrame(_dense(likeliest), X.index, columns)
        else:
            columns, likeliest = self.classes_, self.classes_[outputs.argmax(axis=1)]
            if is_frame:
                likeliest = pd.Series(likeliest, X.index)
        if self._has_axis_of_levels(confidence_level):
            return likeliest, np.stack(masks, axis=-1)
        return likeliest, pd.DataFrame(masks[0], X.index, columns) if is_frame else masks[0]

    @available_if(lambda self: hasattr(self._model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the model's own probabilities."""
        return self._model.predict_proba(in_memory(X))

    @available_if(lambda self: hasattr(self._model, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the model's own logits."""
        return self._model.decision_function(in_memory(X))

    def _calibrate(self, model: Any, X: Any, y: Any, groups: Any) -> None:
        if not (hasattr(model, "predict_proba") or hasattr(model, "decision_function")):
            raise InputError(
                "The model has no predict_proba or decision_function. Give a classifier that has."
            )
        require_same_rows(X, y)
        options: dict[str, Any] = self._options() | {"groups": groups, "guarantee": self.guarantee}
        options |= {"allow_empty": self.allow_empty, "logits": not hasattr(model, "predict_proba")}
        if is_multilabel(model) or (hasattr(y, "shape") and shape_of(y)[1:] not in ((), (1,))):
            outputs = _outputs(model, X, None)
            if hasattr(y, "shape") and len(y.shape) == 2 and not column_names(y):
                y = _dense(y).astype(np.float64)  # Integers other than 0 and 1 would pass for lists of tags.
            self.label_sets_ = fit_tag_sets(outputs, y, **options)
            return
        if not hasattr(model, "classes_"):
            raise not_fitted()
        classes = list(model.classes_)
        self.label_sets_ = fit_label_sets(_outputs(model, X, len(classes)), y, classes=classes, **options)

    def _adopt(self, model: Any) -> None:
        super()._adopt(model)
        classes = model.classes_
        # A multi-label model may have a list, with the classes of each of its outputs.
        self.classes_ = classes if is_multilabel(model) else np.asarray(classes)

    def _split(self, y: Any) -> tuple[Ints, Ints]:
        """The model is trained on at least one row of every class, or it would have no probability for it."""
        training, held_out = super()._split(y)
        if shape_of(y)[1:] not in ((), (1,)):
            return training, held_out
        codes, _ = pd.factorize(np.asarray(y).ravel())
        classes, firsts = np.unique(codes[held_out], return_index=True)
        moved = firsts[~np.isin(classes, codes[training])]
        return np.sort(np.append(training, held_out[moved])), np.delete(held_out, moved)


def _outputs(model: Any, X: Any, width: int | None) -> Any:
    if hasattr(model, "predict_proba"):
        return answer_of(model.predict_proba, X, width, "probability")
    return answer_of(model.decision_function, X, width, "logit")


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
