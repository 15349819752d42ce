"""Arrays and data frames that a caller passes, as checked matrices and keys."""

from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys


def column_names(values: Any) -> list[str]:
    """Return the names that a data frame or an Arrow table gives its columns. An array has none."""
    return [str(column) for column in getattr(values, "column_names", getattr(values, "columns", ()))]


def as_matrix(
    values: Any, what: str, names: tuple[str, ...] | int, prefixes: tuple[str, ...] = ("",)
) -> Floats:
    """Return an array or data frame as (n, d) float64. Columns that carry the names are matched by them."""
    width = names if isinstance(names, int) else len(names)
    columns = column_names(values)
    try:
        matrix = _as_floats(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be a table of numbers: {error}.") from None
    if not isinstance(names, int) and columns:
        matrix = matrix[:, _places(columns, names, prefixes, what)]
    if matrix.ndim == 1 and (width == 1 or len(matrix) == width):
        matrix = matrix.reshape(-1, width)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise InputError(f"The {what} must have the shape (rows, {width}); got {matrix.shape}.")
    return matrix


def as_keys(values: Any, what: str, rows: int | None = None) -> Keys:
    """Spell groups or labels as a table's are. There must be one for each of `rows`, if that is given."""
    if isinstance(values, str):
        raise InputError(f"The {what} must have one entry for each row, not the one text {values[:40]!r}.")
    try:
        keys = Keys.of(_as_vector(values))
    except (pa.ArrowException, TypeError):
        raise InputError(
            f"The {what} must be one column of texts or numbers, with one for each row."
        ) from None
    if rows is not None and len(keys) != rows:
        raise InputError(f"There are {rows:,} rows, but {len(keys):,} {what}. Give one for each row.")
    return keys


def require_finite(matrix: Floats, what: str) -> Floats:
    if not np.isfinite(matrix).all():
        row = int(np.argmin(np.isfinite(matrix).all(axis=1)))
        raise InputError(
            f"Row {row + 1:,} of the {what} has a missing or infinite value. Fix or drop the row."
        )
    return matrix


def _as_floats(values: Any) -> Floats:
    """Every kind of missing value becomes NaN, as it does in a table."""
    if np.ma.isMaskedArray(values):
        return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
    try:
        return np.asarray(values, np.float64)
    except TypeError:  # NumPy does not know pandas's NA.
        import pandas as pd

        objects = np.asarray(values, object)
        return np.where(pd.isna(objects), np.nan, objects).astype(np.float64)


def _as_vector(values: Any) -> Any:
    """Take a matrix or a data frame of one column for that column."""
    if isinstance(values, list) and values and isinstance(values[0], list | tuple | np.ndarray):
        values = np.array(values, object)
    if tuple(getattr(values, "shape", ()))[1:] != (1,):
        return values
    if hasattr(values, "columns"):
        return values[getattr(values, "column_names", values.columns)[0]]
    return np.asarray(values)[:, 0]


def _places(columns: list[str], names: tuple[str, ...], prefixes: tuple[str, ...], what: str) -> list[int]:
    missing = {prefix: [name for name in names if prefix + name not in columns] for prefix in prefixes}
    prefix = min(prefixes, key=lambda prefix: len(missing[prefix]))
    if not missing[prefix]:
        return [columns.index(prefix + name) for name in names]
    if any(all(name.isdecimal() for name in either) for either in (columns, names)):
        return list(range(len(columns)))  # One side has no names to go by.
    raise InputError(
        f"The {what} lack {', '.join(missing[prefix])}. Name the columns so, or pass a plain array."
    )
