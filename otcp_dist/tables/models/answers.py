"""Calling a model, and checking that it gave a row of numbers for each row. Faults are the model's."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.errors import InputError

Kind: TypeAlias = Literal["prediction", "probability", "logit"]


def model_answer(
    call: Callable[[Any], Any],
    inputs: Any,
    rows: int,
    width: int | None = None,
    who: str = "The model",
    kind: Kind = "prediction",
) -> Floats:
    """Return `call(inputs)` as a finite (rows, width) matrix. `who` names the model in messages.

    >>> model_answer(lambda x: [2 * each for each in x], [1, 2], rows=2).tolist()
    [[2.0], [4.0]]
    """
    matrix = as_matrix(called(call, inputs, who), rows, width, who, kind)
    bad = unusable_rows(matrix, kind)
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{who} gives {unusable_value(matrix[row])} for row {row + 1:,}. Fix the model or the row."
        )
    return matrix


def called(call: Callable[[Any], Any], inputs: Any, who: str) -> Any:
    """Return the model's answer as it is, or say in one line what it raised."""
    try:
        return call(inputs)
    except (Exception, SystemExit) as error:  # This is the user's code, which may raise anything.
        raise InputError(f"{who} failed ({reason(error)}). Check the model and its inputs.") from error


def as_matrix(answer: Any, rows: int, width: int | None, who: str, kind: Kind) -> Floats:
    """Return an answer as a (rows, width) matrix, which may not be finite. Nothing is ever reshaped to fit.

    One probability or logit for two classes is that of the second.
    """
    if isinstance(answer, tuple):
        raise InputError(
            f"{who} returns a tuple of {len(answer)} things. Return one array with a row for each row and a "
            "column for each output, as numpy.column_stack makes."
        )
    if kind != "prediction" and isinstance(answer, list) and answer and np.ndim(answer[0]) == 2:
        answer = _chance_of_each_label(answer)
    matrix = _as_numbers(answer, who)
    shape = matrix.shape
    if matrix.ndim < 2:
        # For one row, many models drop the axis of rows.
        matrix = matrix.reshape(1, -1) if rows == 1 else matrix.reshape(-1, 1)
    elif matrix.ndim == 3 and 1 in shape[1:]:
        matrix = matrix.reshape(len(matrix), shape[1] * shape[2])
    if matrix.ndim != 2 or len(matrix) != rows:
        raise InputError(
            f"{who} returns shape {shape} for {rows:,} rows. Return a row for each row, and a column for "
            "each output."
        )
    if kind != "prediction" and (matrix.shape[1], width) == (1, 2):
        first = 1 - matrix if kind == "probability" else np.zeros_like(matrix)
        matrix = np.hstack([first, matrix])
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"{who} gives {matrix.shape[1]} values for each row, not {width}. It must give one for each "
            "output or class."
        )
    return matrix


def unusable_rows(matrix: Floats, kind: Kind) -> Bools:
    """Mark the rows that are not finite. A logit of minus infinity is a probability of zero, and may stay."""
    if kind == "logit":
        return np.asarray(~np.isfinite(matrix.max(axis=1)))
    return np.asarray(~np.isfinite(matrix).all(axis=1))


def unusable_value(row: Floats) -> str:
    return "NaN" if np.isnan(row).any() else "an infinite value"


def reason(error: BaseException) -> str:
    """Describe an error of the user's code in one short line."""
    words = " ".join(str(error).split())[:200].rstrip(".")
    return f"{type(error).__name__}: {words}".removesuffix(": ")


def _chance_of_each_label(answers: list[Any]) -> Floats:
    """Stack scikit-learn's answer for several labels: (n, 2) for each, or (n, 1) if it was never seen."""
    return np.column_stack([each[:, 1] if each.shape[1] > 1 else 0 * each[:, 0] for each in answers])


def _as_numbers(answer: Any, who: str) -> Floats:
    try:
        if answer is None or np.iscomplexobj(answer):
            raise TypeError("not real numbers")
        if hasattr(answer, "iloc"):  # pandas.NA does not convert by itself.
            answer = answer.to_numpy(np.float64, na_value=np.nan)
        if isinstance(answer, np.ma.MaskedArray):
            answer = np.ma.filled(answer.astype(np.float64), np.nan)
        return np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{who} returns a {type(answer).__name__}, not an array of numbers ({reason(error)}). Return a "
            "row of numbers for each row."
        ) from error
