"""Coverage by the values of a column: exact while they are few, and by fifths of a sample beyond that."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.errors import InputError
from otcp_dist.keys import NO_VALUE, Keys
from otcp_dist.monitoring.tally import Tally

MAX_VALUES = 100_000
_MOST_NUMBERS = 60
_PARTS = 5

Outcomes = dict[str, Array]
"""Each row's `covered`, `size` and `width`."""


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def as_numbers(column: pa.Array) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False))


def tally_names(names: Array, codes: Ints, outcomes: Outcomes) -> Tally:
    """Tally rows by `names[code]`. Names may repeat, and those with no rows are left out."""
    keys, places = np.unique(names, return_inverse=True)
    weights = {"rows": None, **outcomes}
    by_code = {name: np.bincount(codes, each, len(names)) for name, each in weights.items()}
    tally = Tally(keys, {name: np.bincount(places, sums, len(keys)) for name, sums in by_code.items()})
    return tally.take(tally.sums["rows"] > 0)


def tally_fifths(values: Floats, outcomes: Outcomes) -> Tally:
    """Tally rows by fifths of a number, in rising order."""
    missing = np.isnan(values)
    present = values[~missing] if not missing.all() else np.zeros(1)
    edges = np.unique(np.quantile(present, np.arange(_PARTS) / _PARTS, method="lower"))
    codes = np.where(missing, len(edges), np.searchsorted(edges, values, "right") - 1)
    names = [f"{low:.4g} to {high:.4g}" for low, high in zip(edges, [*edges[1:], present.max()], strict=True)]
    tally = tally_names(np.arange(len(edges) + 1), codes, outcomes)
    return Tally(np.array([*names, NO_VALUE])[tally.keys], tally.sums)


@dataclass(frozen=True)
class Breakdown:
    column: str
    numeric: bool
    asked_for: bool
    """Whether --by names the column."""
    tally: Tally | None
    """None once the column has shown too many values."""

    @classmethod
    def of(cls, column: str, values: pa.Array, outcomes: Outcomes, asked_for: bool) -> Self:
        empty = cls(column, is_numeric(values.type), asked_for, None)
        if not asked_for and pa.types.is_floating(values.type):  # A volume goes by fifths, however few rows.
            return empty
        # A glance at the first rows usually saves spelling out every number.
        if empty.numeric and len(np.unique(as_numbers(values[: 20 * _MOST_NUMBERS]))) > _MOST_NUMBERS:
            return empty
        keys = Keys.of(values)
        # Objects, because a fixed width would make every key as long as the longest.
        return empty._with(tally_names(np.array(keys.names, object), keys.codes, outcomes))

    def __add__(self, other: Self) -> Self:
        if self.tally is None or other.tally is None:
            return replace(self, tally=None)
        return self._with(self.tally + other.tally)

    def _with(self, tally: Tally) -> Self:
        if len(tally) <= (_MOST_NUMBERS if self.numeric else MAX_VALUES):
            return replace(self, tally=tally)
        if self.asked_for and not self.numeric:
            raise InputError(f"--by {self.column} has over {MAX_VALUES:,} values. Choose a coarser column.")
        return replace(self, tally=None)

    def in_order(self) -> Tally | None:
        if self.tally is None or not self.numeric:
            return self.tally
        return self.tally.take(
            np.argsort([np.inf if key == NO_VALUE else float(key) for key in self.tally.keys])
        )
