"""A batch's columns as checked matrices of float64 in Fortran order, and arrays as columns again.

Nearly every batch is clean, and one sum shows it: a NaN or an infinity anywhere makes the sum one too.
Only then are rows looked at.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.conformal.base import Assessment
from otcp_dist.tables.values import Values
from otcp_dist.tasks.layout import Layout


def stack(values: Values, columns: Sequence[str], advice: str = "Fix the row") -> Floats:
    matrix = np.empty((values.batch.rows, len(columns)), order="F")
    for index, name in enumerate(columns):
        matrix[:, index] = values.numbers(name, advice)
    return matrix


def reject(values: Values, rows: Bools, problem: str) -> None:
    values.reject(rows, lambda _: problem)


def require_finite(values: Values, matrix: Floats, columns: Sequence[str]) -> None:
    if not np.isfinite(matrix.sum()):
        for name, column in zip(columns, matrix.T, strict=True):
            reject(values, np.isinf(column), f"{name} is infinite")
            reject(values, np.isnan(column), f"{name} is missing")


def has_truth(values: Values, layout: Layout) -> bool:
    """One file of many may have no true values yet."""
    return any(name in values.batch.columns for name in layout.truths)


def by_name(columns: Sequence[str | None], matrix: Floats) -> dict[str, Array]:
    """Return a matrix's columns under their names. Those that have none are left out."""
    return {name: column for name, column in zip(columns, matrix.T, strict=False) if name}


def add_predictions(values: Values, layout: Layout, answers: Floats) -> None:
    """Add a model's answers to the batch, as the layout's prediction columns."""
    for name, column in by_name(layout.predictions, answers).items():
        values.batch.columns[name] = pa.array(column)


def where_known(column: Array, known: Bools) -> pa.Array:
    """Return a column for the output, with nulls in the other rows."""
    return pa.array(column, mask=None if known.all() else ~known)


def outcome_columns(known: Bools, assessment: Assessment[Any]) -> dict[str, pa.Array]:
    """Return the output's `covered` and `p_value`."""
    p_value = assessment.p_value  # First, since membership then follows from the values at no cost.
    return {"covered": where_known(assessment.covered, known), "p_value": where_known(p_value, known)}
