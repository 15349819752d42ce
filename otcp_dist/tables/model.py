"""A model in the loop: it is loaded once in each process, and known to the store by a fingerprint."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.models import libraries
from otcp_dist.tables.models.answers import Kind, as_matrix, called, reason, unusable_rows, unusable_value
from otcp_dist.tables.models.columns import find_features, require_same_order
from otcp_dist.tables.models.fingerprint import is_same_model
from otcp_dist.tables.models.fitted import Examples, Input, fitted_inputs
from otcp_dist.tables.models.loading import Address, load, load_verified
from otcp_dist.tables.names import class_key, listing
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values

_EXAMPLE_ROWS = 2_048
_METHODS = {"prediction": "predict", "probability": "predict_proba", "logit": "decision_function"}


@dataclass(frozen=True)
class Model:
    """The `--model` of a job: where to find it, and what it takes and gives. It travels without the model."""

    source: Address
    fingerprint: str
    features: tuple[str, ...]
    """The table's columns that it takes, in its own order."""
    inputs: tuple[Input, ...] = field(compare=False)
    """What it expects of each of them."""
    classes: tuple[str, ...]
    """Empty for a regression, and for a function."""
    multilabel: bool
    """Whether a row may have several of the classes."""
    has_probabilities: bool
    has_logits: bool

    @property
    def address(self) -> str:
        return self.source.name

    def answers(self, values: Values, kind: Kind, width: int | None, names: Sequence[str] = ()) -> Floats:
        """Run the model on a batch, and return an (n, width) matrix. Rows that were rejected hold zeros.

        If the model answers with a data frame that has these `names` as columns, they are put in that order.
        """
        from otcp_dist.tables.models.inputs import input_frame

        frame = input_frame(values, self.features, self.inputs)
        # A row with an unreadable cell must not make the model fail for the whole batch.
        usable = values.valid
        if not usable.any():
            return np.zeros((len(frame), width or 1))
        answer = partial(self._answer, kind, width, names, f"{values.batch.where(0)} onwards: the model")
        matrix = answer(frame if usable.all() else frame[usable].reset_index(drop=True))
        if 1 < len(matrix) == matrix.shape[1]:  # Only another number of rows shows which way round it is.
            answer(frame[usable].iloc[[0] * (len(matrix) + 1)].reset_index(drop=True))
        if not usable.all():
            found, matrix = matrix, np.zeros((len(frame), matrix.shape[1]))
            matrix[usable] = found
        bad = unusable_rows(matrix, kind)
        values.reject(
            bad, lambda row: f"the model gives {unusable_value(matrix[row])}", "Fix the model or the row"
        )
        return np.where(bad[:, None], 0, matrix) if bad.any() else matrix

    def _answer(self, kind: Kind, width: int | None, names: Sequence[str], who: str, frame: Any) -> Floats:
        estimator = load_verified(self.source, self.fingerprint)
        method = libraries.method_for(estimator, kind)
        if method is None:
            raise InputError(f"--model {self.address} has no {_METHODS[kind]}. Give a model that has.")
        answer = called(method, self._as_taken(estimator, frame), who)
        if hasattr(answer, "iloc"):
            answer = _aligned(answer, names if self.multilabel or not self.classes else self.classes)
        if kind != "prediction" or not names:
            return as_matrix(answer, len(frame), width, who, kind)
        matrix = as_matrix(answer, len(frame), None, who, kind)
        if matrix.shape[1] != width:
            raise InputError(
                f"--model gives {matrix.shape[1]} values for each row, not the {width} of {listing(names)}. "
                "Name its outputs with --target, in the model's order."
            )
        return matrix

    def _as_taken(self, estimator: Any, frame: Any) -> Any:
        fitted = libraries.input_names(estimator)
        if libraries.takes_documents(estimator):
            return frame[0]
        if fitted or libraries.input_count(estimator) is None:
            return frame.set_axis(fitted or self.features, axis=1)
        # scikit-learn warns when given names that it was not fitted with. Only a frame holds categories.
        return frame if any(each.form == "category" for each in self.inputs) else frame.to_numpy()


def _aligned(answer: Any, names: Sequence[str]) -> Any:
    """Go by a pandas answer's own labels: a function may have sorted the rows, or named the outputs."""
    if answer.index.dtype.kind == "i" and np.array_equal(np.sort(answer.index), np.arange(len(answer))):
        answer = answer.sort_index()
    # pandas numbers the columns that were given no names.
    columns = [column for column in getattr(answer, "columns", ()) if isinstance(column, str)]
    places = {class_key(column): place for place, column in enumerate(columns)}
    for prefix in ("", "y_", "pred_", "p_", "logit_"):
        keys = [class_key(prefix + name) for name in names]
        if keys and sorted(keys) == sorted(places) and len(keys) == answer.shape[1]:
            return answer.iloc[:, [places[key] for key in keys]]
    return answer


def open_model(table: Table, settings: ColumnSettings, remembered: Sequence[str] = ()) -> Model | None:
    """Load the model that the settings name, if any, and find its features in the table."""
    if settings.model is None:
        if settings.features:
            raise InputError("--features names the inputs of --model. Add --model, or use --adapt instead.")
        return None
    source = Address.parse(settings.model)
    estimator, fingerprint = load(source)
    if not any(hasattr(estimator, name) for name in (*_METHODS.values(), "__call__")):
        raise InputError(
            f"--model {settings.model} has no predict method. Give a fitted model or a function."
        )
    try:
        features = find_features(table.columns, settings.features, remembered, estimator)
        classes = libraries.class_names(estimator)
        # A booster's probability may be wanted as a number. A table with targets and no label says so.
        has_label = settings.label or table.columns.find("label")
        has_targets = settings.target or table.columns.find("y") or table.columns.matching("y_*")
        if libraries.is_booster(estimator) and has_targets and not (has_label or remembered):
            classes = ()
        model = Model(
            source,
            fingerprint,
            features,
            inputs=fitted_inputs(estimator, len(features), _examples(table, features)),
            classes=classes,
            multilabel=libraries.is_multilabel(estimator),
            has_probabilities=libraries.method_for(estimator, "probability") is not None,
            has_logits=libraries.method_for(estimator, "logit") is not None,
        )
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"--model {settings.model} cannot be used ({reason(error)}). Is it fitted?"
        ) from error
    model = _with_known_booleans(model, table)
    if not (remembered or model.classes or settings.label or settings.tags):
        _check_order(model, table, settings.target or ("y_*",))
    return model


def _with_known_booleans(model: Model, table: Table) -> Model:
    """CatBoost tells True from "True", and a CSV file does not. So it is asked whether it knows the text."""
    piece = table.partitions[0].pieces[0]
    for index, name in enumerate(model.features):
        if model.inputs[index].form == "token" and piece.content(name) == "boolean":
            as_text = replace(
                model, inputs=(*model.inputs[:index], Input("text"), *model.inputs[index + 1 :])
            )
            values = _first_rows(table, model.features)
            kind: Kind = "probability" if model.classes else "prediction"
            written = as_text.answers(values, kind, None)
            values.batch.columns[name] = pa.repeat("(never seen)", values.batch.rows)
            if not np.array_equal(written, as_text.answers(values, kind, None)):
                model = as_text
    return model


def _check_order(model: Model, table: Table, patterns: Sequence[str]) -> None:
    """A model does not record the names of its outputs, and a glob of targets follows the table's order."""
    targets = table.columns.matching(patterns[0]) if len(patterns) == 1 else []
    if len(targets) < 2:
        return
    stems, columns = zip(*targets, strict=True)
    values = _first_rows(table, list(dict.fromkeys([*model.features, *columns])))
    if set(columns) <= values.batch.columns.keys():
        answers = model.answers(values, "prediction", len(columns), stems)
        truths = np.column_stack([values.numbers(column) for column in columns])
        require_same_order(answers[values.valid], truths[values.valid], columns)


def bind_model(
    table: Table, settings: ColumnSettings, fingerprint: str | None, features: Sequence[str]
) -> Model | None:
    """Like `open_model`, but refuse any model other than the one that a version was calibrated with."""
    if settings.model and fingerprint:
        _, found = load(Address.parse(settings.model))
        if not is_same_model(found, fingerprint):
            raise InputError(
                f"--model {settings.model} is not the model that this version was calibrated with: its "
                "fingerprint differs. Pass that model, or calibrate again."
            )
    return open_model(table, settings, features)


def _first_rows(table: Table, columns: Sequence[str]) -> Values:
    partition = table.partitions[0]
    return Values(next(partition.batches(columns, _EXAMPLE_ROWS)), partition.spelling, skip_invalid=True)


def _examples(table: Table, features: Sequence[str]) -> Examples:
    """The table is read only if some example is asked for."""
    first_rows = cache(partial(_first_rows, table, features))
    return lambda index: set(first_rows().keys(features[index]).names)
