"""What type each input had when a model was fitted.

A CSV file has no types, and Parquet forgets that integers were categories. The model remembers: an encoder
lists its categories, and so do XGBoost and LightGBM. A pipeline is followed for as long as its steps pass a
column on unchanged.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from otcp_dist.keys import as_text
from otcp_dist.tables.models.libraries import is_booster, library_of


@dataclass(frozen=True, eq=False)
class Input:
    """What a model expects of one column."""

    form: Literal["any", "number", "text", "token", "value", "category", "codes"] = "any"
    """`any`: as the file has it. `token`: text or an integer, which CatBoost hashes. `value`: one of
    `categories`, as a plain column. `category`: the same, as a pandas Categorical. `codes`: a Categorical
    whose categories the model did not keep."""
    categories: Any = None
    """A NumPy array or a list, in the model's order."""


Sources: TypeAlias = Sequence[int | None]
"""For each column that a step takes, which input it is. None for one that an earlier step computed."""
Found: TypeAlias = Iterator[tuple[int | None, Input]]
Examples: TypeAlias = Callable[[int], set[str]]
"""Returns some of an input's values in the table, spelled as keys."""

_INNER_MODELS = (
    "best_estimator_",
    "regressor_",
    "estimator_",
    "estimators_",
    "calibrated_classifiers_",
    "estimator",
)


def fitted_inputs(estimator: Any, count: int, examples: Examples) -> tuple[Input, ...]:
    """Return what the model expects of each of its inputs."""
    inputs = [Input()] * count
    for source, found in _Inspection(examples).of(estimator, range(count)):
        if source is not None and inputs[source].form not in ("category", "value"):
            inputs[source] = found
    return tuple(inputs)


@dataclass(frozen=True)
class _Inspection:
    examples: Examples

    def of(self, step: Any, sources: Sources) -> Found:
        """Yield what a step, and the steps inside it, expect of the columns that it takes."""
        library = library_of(step)
        if library == "xgboost":
            yield from zip(sources, _of_xgboost(step), strict=False)
        elif library == "lightgbm":
            yield from zip(sources, self._of_lightgbm(step, sources), strict=False)
        elif library == "catboost":
            yield from zip(sources, _of_catboost(step), strict=False)
        elif hasattr(step, "categories_"):
            yield from zip(sources, (Input("value", each) for each in step.categories_), strict=False)
        elif hasattr(step, "build_analyzer"):
            yield from ((source, Input("text")) for source in sources)
        elif hasattr(step, "steps"):
            for _, inner in step.steps:
                yield from self.of(inner, sources)
                sources = _passed_on(inner, sources)
        elif hasattr(step, "transformers_"):
            for _, inner, columns in step.transformers_:
                yield from self.of(inner, _selected(step, columns, sources))
        else:
            for inner in _inner_models(step):
                yield from self.of(inner, sources)

    def _of_lightgbm(self, model: Any, sources: Sources) -> list[Input]:
        """LightGBM keeps each categorical column's categories, in order, but not which column it is."""
        booster = model if is_booster(model) else model.booster_
        lists, inputs = booster.pandas_categorical or [], [Input("number")] * booster.num_feature()
        if not lists or len(sources) != len(inputs):
            return inputs
        ranges = booster.dump_model(num_iteration=1)["feature_infos"]
        keys = [set(as_text([str(each) for each in categories]).to_pylist()) for categories in lists]
        fits = np.empty((len(lists), len(inputs)))
        for column, (name, source) in enumerate(zip(booster.feature_name(), sources, strict=True)):
            examples = set() if source is None else self.examples(source)
            fits[:, column] = [_fit(each, ranges.get(name), examples) for each in keys]
        for categories, column in zip(lists, _best_in_order(fits), strict=True):
            inputs[column] = Input("category", categories)
        return inputs


def _fit(categories: set[str], fitted: dict[str, Any] | None, examples: set[str]) -> float:
    """Score the evidence that a column had these categories. `fitted` is None if it was constant."""
    # The table's own values weigh most, but a few new rows may hold no known category.
    score = 2.5 * len(examples & categories) / max(len(examples), 1)
    if fitted is None:
        return score
    # The booster saw the categories' codes, with -1 for a gap.
    if fitted["min_value"] < -1 or fitted["max_value"] >= len(categories) or fitted["max_value"] % 1:
        return -1e6
    return score + 2 * bool(fitted["values"]) + bool(fitted["max_value"] == len(categories) - 1)


def _best_in_order(fits: Any) -> list[int]:
    """Give each row a column, further right than the row before it has, so that the total is greatest.

    >>> _best_in_order(np.array([[1, 2, 0], [0, 5, 1]]))
    [0, 1]
    """
    totals = np.array(fits, float)
    for row in range(1, len(totals)):
        totals[row] += np.append(-np.inf, np.maximum.accumulate(totals[row - 1])[:-1])
    columns = [totals.shape[1]]
    for total in totals[::-1]:
        columns.append(int(total[: columns[-1]].argmax()))
    return columns[:0:-1]


def _of_xgboost(model: Any) -> list[Input]:
    booster = model if is_booster(model) else model.get_booster()
    # Categories are kept since XGBoost 3.1.
    kept = booster.get_categories(export_to_arrow=True) if hasattr(booster, "get_categories") else None
    lists = [] if kept is None or kept.empty() else [each for _, each in kept.to_arrow()]
    inputs = []
    for column, kind in enumerate(booster.feature_types or ["float"] * booster.num_features()):
        if kind != "c" or not booster.feature_names:
            inputs.append(Input("number"))
        elif lists and lists[column] is not None:
            inputs.append(Input("category", lists[column].to_numpy(zero_copy_only=False).copy()))
        else:
            inputs.append(Input("codes"))
    return inputs


def _of_catboost(model: Any) -> list[Input]:
    forms = dict.fromkeys(model.get_cat_feature_indices(), Input("token"))
    forms |= dict.fromkeys(model.get_text_feature_indices(), Input("text"))
    forms |= dict.fromkeys(model.get_embedding_feature_indices(), Input())
    return [forms.get(column, Input("number")) for column in range(len(model.feature_names_))]


def _inner_models(step: Any) -> list[Any]:
    """Return the fitted models to which a search, an ensemble or a union hands all of its columns."""
    if hasattr(step, "transformer_list"):
        return [inner for _, inner in step.transformer_list]
    if hasattr(step, "is_categorical_"):  # Histogram boosting has no public record of its categories.
        return [getattr(step, "_preprocessor", None)]
    if hasattr(step, "estimators_features_"):  # Bagging hands each model other columns.
        return []
    inner: list[Any] = []
    for name in _INNER_MODELS:
        found = getattr(step, name, None)
        inner += found[:16] if isinstance(found, list) else [found]
    # An ensemble also holds the unfitted model that it copied, which has no count of columns.
    return [each for each in inner if hasattr(each, "calibrators") or hasattr(each, "n_features_in_")]


def _selected(transformer: Any, columns: Any, sources: Sources) -> Sources:
    """Return the sources of the columns that one part of a ColumnTransformer takes."""
    import pandas as pd

    if len(sources) != transformer.n_features_in_:
        return []
    places = pd.Series(range(len(sources)), index=getattr(transformer, "feature_names_in_", None))
    ends = [columns.start, columns.stop] if isinstance(columns, slice) else np.atleast_1d(columns).tolist()
    chooser = places.loc if any(isinstance(each, str) for each in ends) else places.iloc
    return [
        sources[place] for place in np.atleast_1d(chooser[columns if isinstance(columns, slice) else ends])
    ]


def _passed_on(step: Any, sources: Sources) -> Sources:
    """Return the sources of the columns that a step hands on. Filling gaps keeps a column's type."""
    if step is None or step == "passthrough" or (hasattr(step, "func") and step.func is None):
        return sources
    if hasattr(step, "statistics_") and len(sources) == step.n_features_in_:
        names = getattr(step, "feature_names_in_", [f"x{place}" for place in range(len(sources))])
        by_name = dict(zip(names, sources, strict=True))
        return [by_name.get(name) for name in step.get_feature_names_out()]
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            sources = _passed_on(inner, sources)
        return sources
    if not hasattr(step, "transformers_"):
        return []
    handed_on: list[int | None] = []
    for name, inner, columns in step.transformers_:
        width = step.output_indices_[name].stop - step.output_indices_[name].start
        kept = _passed_on(inner, _selected(step, columns, sources)) if width else []
        handed_on += kept if len(kept) == width else [None] * width
    return handed_on
