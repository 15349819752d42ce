"""Records of arrays that have one entry for each row, and so can be cut and joined as a table is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Ints


@dataclass(frozen=True, eq=False)
class Columnar:
    """Each field is a NumPy or Arrow array with the rows along its first axis, or another such record.

    A dictionary of arrays is cut entry by entry. Any other field, such as None, is the same for all rows.
    """

    def take(self, which: Array) -> Self:
        """Return the rows of a mask, or those at some indices."""
        indices = np.flatnonzero(which) if which.dtype == bool else which
        return replace(self, **{each.name: _take(getattr(self, each.name), indices) for each in fields(self)})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Join one or more batches of the same table."""
        if len(parts) == 1:
            return parts[0]
        names = [each.name for each in fields(parts[0])]
        return replace(parts[0], **{name: _join([getattr(part, name) for part in parts]) for name in names})


def zeros_view(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return read-only zeros that take no memory, and cost nothing to cut."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _take(column: Any, indices: Ints) -> Any:
    if isinstance(column, np.ndarray):
        if column.size and column.strides[0] == 0:
            return np.broadcast_to(column[0], (len(indices), *column.shape[1:]))
        # Taking along the last axis keeps each column of a matrix contiguous.
        return column.T.take(indices, axis=-1).T
    if isinstance(column, Columnar | pa.Array):
        return column.take(indices)
    if isinstance(column, dict):
        return {name: _take(each, indices) for name, each in column.items()}
    return column


def _join(columns: list[Any]) -> Any:
    first = columns[0]
    if isinstance(first, np.ndarray):
        return np.asfortranarray(np.concatenate([column.T for column in columns], axis=-1).T)
    if isinstance(first, Columnar):
        return first.concat(columns)
    if isinstance(first, pa.Array):
        return pa.concat_arrays(columns)
    if isinstance(first, dict):
        return {name: _join([column[name] for column in columns]) for name in first}
    return first
