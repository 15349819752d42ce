"""A batch's predictions, scores and features, as checked matrices.

Nearly every batch is clean, and one sum shows it: a NaN or an infinity anywhere makes the sum one too.
Only then are rows looked at.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.errors import InputError
from otcp_dist.tables.arrow import decoded, from_numpy, is_text
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import class_key, listing
from otcp_dist.tables.values import Values
from otcp_dist.tasks.layout import Layout

_ROUNDING = 1e-6


def read_task(values: Values, layout: Layout) -> dict[str, Any]:
    """Return the fields of `Rows` that depend on the task."""
    # One file of many may have no true values yet.
    has_truth = any(name in values.batch.columns for name in layout.truths)
    pending = np.zeros(values.batch.rows, dtype=bool)
    with np.errstate(invalid="ignore", over="ignore"):
        if layout.task == "classification":
            label: Ints = np.full(len(pending), -1, dtype=np.int32)
            label = values.labels(layout.truths[0], layout.names) if has_truth else label
            return {"prediction": _probabilities(values, layout), "label": label, "known": label >= 0}
        columns = list(filter(None, layout.predictions))
        prediction = _stack(values, columns) if columns else None
        if prediction is not None and not has_truth:
            _require_finite(values, prediction, columns)
            scores = np.zeros_like(prediction) if layout.has_truth else None
            return {"prediction": prediction, "scores": scores, "known": pending}
        scores, known = _scores(values, layout.truths, prediction, columns)
        return {"prediction": prediction, "scores": scores, "known": known}


def read_features(values: Values, columns: Sequence[str]) -> Floats:
    """Return the --adapt columns. They may have gaps."""
    features = _stack(values, columns, "--adapt takes numbers: encode the column, give it to --group")
    if np.isinf(features).any():
        for name, column in zip(columns, features.T, strict=True):
            _reject(values, np.isinf(column), f"{name} is infinite")
    return features


def _stack(values: Values, columns: Sequence[str], advice: str = "Fix the row") -> Floats:
    matrix = np.empty((values.batch.rows, len(columns)), order="F")
    for index, name in enumerate(columns):
        matrix[:, index] = values.numbers(name, advice)
    return matrix


def _reject(values: Values, rows: Bools, problem: str) -> None:
    values.reject(rows, lambda _: problem)


def _require_finite(values: Values, matrix: Floats, columns: Sequence[str]) -> None:
    if not np.isfinite(matrix.sum()):
        for name, column in zip(columns, matrix.T, strict=True):
            _reject(values, np.isinf(column), f"{name} is infinite")
            _reject(values, np.isnan(column), f"{name} is missing")


def _scores(
    values: Values, truths: Sequence[str], prediction: Floats | None, columns: Sequence[str]
) -> tuple[Floats, Bools]:
    scores = np.empty((values.batch.rows, len(truths)), order="F")
    observed = [values.numbers(name) for name in truths]
    for index, truth in enumerate(observed):
        np.subtract(truth, 0 if prediction is None else prediction[:, index], scores[:, index], dtype=float)
    known = np.ones(len(scores), dtype=bool)
    if np.isfinite(scores.sum()):
        return scores, known
    if prediction is not None:
        _require_finite(values, prediction, columns)
    for name, truth, score in zip(truths, observed, scores.T, strict=True):
        _reject(values, np.isinf(truth), f"{name} is infinite")
        _reject(values, np.isinf(score), f"{name} is too far from its prediction to subtract")
        known &= ~np.isnan(truth)
    scores[~known] = 0
    return scores, known


def _probabilities(values: Values, layout: Layout) -> Floats:
    columns = list(filter(None, layout.predictions))
    matrix = _stack(values, columns)
    if not (matrix.min() >= 0 and matrix.max() <= 1):
        _require_finite(values, matrix, columns)
        for name, column in zip(columns, matrix.T, strict=True):
            _require_probabilities(values, name, column)
        np.clip(matrix, 0, 1, out=matrix)
    if len(columns) < len(layout.names):
        return np.array([matrix[:, 0] if name else 1 - matrix[:, 0] for name in layout.predictions]).T
    totals = matrix.sum(axis=1)
    # Wide enough for probabilities that were rounded to two decimals, whose errors mostly cancel.
    tolerance = min(0.011 + 0.015 * np.sqrt(len(columns)), 0.005 * len(columns) + _ROUNDING, 0.2)
    values.reject(
        np.abs(totals - 1) > tolerance,
        lambda row: f"the probabilities ({listing(columns, 4)}) add up to {totals[row]:.4g}, not 1",
        "Give a column for every class, normalise them",
    )
    return matrix


def _require_probabilities(values: Values, name: str, column: Array) -> None:
    values.reject(
        (column < -_ROUNDING) | (column > 1 + _ROUNDING),
        lambda row: f"{name} is {column[row]:.6g}, not between 0 and 1",
        "Give probabilities, not logits or percentages",
    )


def add_predictions(values: Values, layout: Layout, model: Model) -> None:
    """Run the model on the batch, and add its answers as the layout's prediction columns."""
    classify, batch = layout.task == "classification", values.batch
    features = [_model_input(values, name) for name in model.features]
    answer = model.predict(features, classify, f"{batch.where(0)} onwards")
    if answer.shape[1] != len(layout.names):
        raise InputError(
            f"--model gives {answer.shape[1]} values for each row, not the {len(layout.names)} of "
            f"{listing(layout.names)}. Name its outputs with --target, in the model's order."
        )
    if classify and model.classes != layout.names:
        order = [class_key(name) for name in model.classes]
        answer = answer[:, [order.index(class_key(name)) for name in layout.names]]
    for name, column in zip(filter(None, layout.predictions), answer.T, strict=True):
        batch.columns[name] = from_numpy(column)


def _model_input(values: Values, name: str) -> Any:
    array = decoded(values.column(name))
    if is_text(array.type) and name in values.batch.piece.numeric:
        return from_numpy(values.numbers(name))
    return array
