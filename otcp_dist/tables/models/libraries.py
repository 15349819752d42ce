"""How each library says what a model takes and gives. Nothing is imported that the model has not imported."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from otcp_dist.keys import as_text
from otcp_dist.tables.models.answers import Kind

_RAW_SCORES: dict[str | None, dict[str, Any]] = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}
"""The arguments with which each library's `predict` gives logits."""


def library_of(estimator: Any) -> str | None:
    """Return the boosting library that a model's class comes from, if any."""
    packages = (base.__module__.partition(".")[0] for base in type(estimator).__mro__)
    return next((package for package in packages if package in _RAW_SCORES), None)


def is_booster(estimator: Any) -> bool:
    """Whether this is XGBoost's or LightGBM's own model, not their scikit-learn wrapper."""
    return library_of(estimator) is not None and type(estimator).__name__ == "Booster"


def input_names(estimator: Any) -> list[str]:
    """Return the names that a model was fitted with, in order; none if it was fitted on a bare matrix."""
    library = library_of(estimator)
    if library == "catboost":
        names = estimator.feature_names_
    elif is_booster(estimator):
        names = estimator.feature_name() if library == "lightgbm" else estimator.feature_names
    else:
        names = getattr(estimator, "feature_names_in_", None)
    found = [] if names is None else [str(name) for name in names]
    # LightGBM and CatBoost make names up.
    numbered = all(re.fullmatch(f"(Column_)?{place}", name) for place, name in enumerate(found))
    return [] if library and numbered else found


def input_count(estimator: Any) -> int | None:
    """Return how many columns a model was fitted on, if it says."""
    if library_of(estimator) == "catboost":
        return len(estimator.feature_names_)
    if is_booster(estimator):
        return int(
            estimator.num_feature() if library_of(estimator) == "lightgbm" else estimator.num_features()
        )
    return getattr(estimator, "n_features_in_", None)


def takes_documents(estimator: Any) -> bool:
    """Whether a model starts with a text vectorizer, which takes one column and not a table."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if hasattr(estimator, "steps"):
        return takes_documents(estimator.steps[0][1])
    if hasattr(estimator, "transformer_list"):
        return takes_documents(estimator.transformer_list[0][1])
    return hasattr(estimator, "build_analyzer")


def is_multilabel(estimator: Any) -> bool:
    """Whether a classifier gives each label a probability of its own, so that a row may have several."""
    estimator = _last_step(estimator)
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and classes and isinstance(classes[0], np.ndarray):
        return True
    is_network = getattr(estimator, "out_activation_", None) == "logistic" and estimator.n_outputs_ > 1
    return bool(is_network or getattr(estimator, "multilabel_", False))


def class_names(estimator: Any) -> tuple[str, ...]:
    """Return a classifier's classes in its own order, or none for any other model."""
    classes = getattr(estimator, "classes_", None)
    if is_booster(estimator):
        classes = range(_booster_classes(estimator))
    elif classes is not None and is_multilabel(estimator):
        classes = range(len(classes))
    return () if classes is None or not len(classes) else tuple(as_text(list(classes)).to_pylist())


def _booster_classes(booster: Any) -> int:
    if library_of(booster) == "lightgbm":
        model = booster.dump_model(num_iteration=1)
        objective, classes = model.get("objective", ""), model["num_class"]
    else:
        learner = json.loads(booster.save_config())["learner"]
        objective, classes = learner["objective"]["name"], int(learner["learner_model_param"]["num_class"])
    if objective.startswith("binary"):
        return 2
    return classes if classes > 1 else 0


def method_for(estimator: Any, kind: Kind) -> Callable[[Any], Any] | None:
    """Return the function from inputs to this kind of answer, if the model has one."""
    library = library_of(_last_step(estimator))
    if is_booster(estimator) and library == "xgboost":
        return _xgboost_method(estimator, kind)
    if kind == "logit" and library:
        return partial(estimator.predict, **_RAW_SCORES[library])
    name = {"prediction": "predict", "probability": "predict_proba", "logit": "decision_function"}[kind]
    if hasattr(estimator, name):
        method: Callable[[Any], Any] = getattr(estimator, name)
        return method
    if hasattr(estimator, "classes_"):
        return None
    # A function, a booster or a network has one answer, and the user says what kind it is.
    return getattr(estimator, "predict", estimator if callable(estimator) else None)


def _xgboost_method(booster: Any, kind: Kind) -> Callable[[Any], Any] | None:
    import xgboost

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if kind == "probability" and objective in ("multi:softmax", "binary:logitraw", "binary:hinge"):
        return None

    def predict(inputs: Any) -> Any:
        return booster.predict(
            xgboost.DMatrix(inputs, enable_categorical=True), output_margin=kind == "logit"
        )

    return predict


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator
