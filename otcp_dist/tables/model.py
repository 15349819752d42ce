"""A model in the loop: it is loaded once in each process, and known to the store by a fingerprint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.models import libraries
from otcp_dist.tables.models.answers import Kind, as_matrix, called, reason, unusable_rows, unusable_value
from otcp_dist.tables.models.fitted import Examples, Input, fitted_inputs
from otcp_dist.tables.models.loading import Address, is_same_model, load, load_verified
from otcp_dist.tables.names import Columns, class_key, listing
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values

_EXAMPLE_ROWS = 2_048
_FEWEST_EXAMPLES = 30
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
            answer = _aligned(answer, names)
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
    places = {class_key(str(column)): place for place, column in enumerate(getattr(answer, "columns", ()))}
    for prefix in ("", "y_", "pred_", "p_", "logit_"):
        keys = [class_key(prefix + name) for name in names]
        if keys and set(keys) == set(places):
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
        features = _features(table.columns, settings.features, remembered, estimator)
        classes = libraries.class_names(estimator)
        # A booster does not say whether its probability is wanted as a class or as a number. The table does.
        if libraries.is_booster(estimator) and not settings.label and table.columns.find("label") is None:
            classes = () if table.columns.matching("y*") and not remembered else classes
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
    if not (remembered or model.classes):
        _check_order(model, table, settings.target or ("y_*",))
    return model


def _check_order(model: Model, table: Table, patterns: Sequence[str]) -> None:
    """Refuse a calibration in which each of some outputs plainly predicts another target than its own.

    A model does not record the names of its outputs, and a glob follows the table's order.
    """
    targets = [found for pattern in patterns if "*" in pattern for found in table.columns.matching(pattern)]
    if len(targets) < 2 or len(patterns) > 1:
        return
    from scipy.optimize import linear_sum_assignment

    stems, columns = zip(*targets, strict=True)
    values = _first_rows(table, list(dict.fromkeys([*model.features, *columns])))
    if not set(columns) <= values.batch.columns.keys():
        return
    answers = model.answers(values, "prediction", len(columns), stems)
    truths = np.column_stack([values.numbers(column) for column in columns]).astype(np.float64)
    usable = np.isfinite(truths).all(axis=1) & values.valid
    if usable.sum() < _FEWEST_EXAMPLES:
        return
    errors = np.array([np.median(np.abs(truths - each[:, None])[usable], axis=0) for each in answers.T])
    _, best = linear_sum_assignment(errors)
    moved = np.flatnonzero(best != np.arange(len(best)))
    if len(moved) and (errors[moved, best[moved]] < errors[best[moved], best[moved]] / 2).all():
        raise InputError(
            f"--model seems to give its outputs in another order than the table's ({listing(columns)}). "
            f"List them in the model's order: --target {','.join(columns[place] for place in best)}"
        )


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


def _features(
    columns: Columns, given: Sequence[str], remembered: Sequence[str], estimator: Any
) -> tuple[str, ...]:
    fitted, count = libraries.input_names(estimator), libraries.input_count(estimator)
    if given:
        chosen = [column for _, column in columns.select(given, "--features")]
    elif remembered or fitted:
        chosen = [columns.require(name, "--model needs it.") for name in remembered or fitted]
    else:
        raise InputError("--model does not record the names of its inputs. List them with --features.")
    # A glob follows the table's order, which need not be the model's.
    among = Columns(chosen, "--features")
    for order in (fitted, remembered):
        if len(order) == len(chosen) and all(map(among.find, order)):
            return tuple(among.require(name, "") for name in order)
    # Other names than the model's are taken in the order listed, unless that would move one of its own.
    is_listed = len(given or remembered) == len(chosen) == len(fitted)
    moved = [name for name, own in zip(fitted, chosen, strict=False) if among.find(name) not in (None, own)]
    if (fitted and (moved or not is_listed)) or count not in (None, len(chosen)):
        takes = listing(fitted) or f"{count} columns"
        raise InputError(f"--model takes {takes}, not {listing(chosen)}. Check --features.")
    return tuple(chosen)


def _first_rows(table: Table, columns: Sequence[str]) -> Values:
    partition = table.partitions[0]
    return Values(next(partition.batches(columns, _EXAMPLE_ROWS)), partition.spelling, skip_invalid=True)


def _examples(table: Table, features: Sequence[str]) -> Examples:
    """The table is read only if some example is asked for."""
    first_rows = cache(partial(_first_rows, table, features))
    return lambda index: set(first_rows().keys(features[index]).names)
