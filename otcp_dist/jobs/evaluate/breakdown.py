"""Coverage by the values of a column: exact while they are few, and by fifths of a sample beyond that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.errors import InputError
from otcp_dist.monitoring.tally import Tally
from otcp_dist.tables.arrow import distinct_text, to_numpy
from otcp_dist.tables.values import NO_VALUE

MAX_VALUES = 100_000
_MOST_NUMBERS = 60
_PARTS = 5


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def as_numbers(column: pa.Array) -> Floats:
    return to_numpy(column.cast(pa.float64(), safe=False))


def tally_names(names: Array, codes: Ints, covered: Bools, size: Floats) -> Tally:
    """Tally rows by `names[code]`. Names may repeat, and those with no rows are left out."""
    keys, places = np.unique(names, return_inverse=True)
    weights = {"rows": None, "covered": covered, "size": size}
    by_code = {name: np.bincount(codes, each, len(names)) for name, each in weights.items()}
    tally = Tally(keys, {name: np.bincount(places, sums, len(keys)) for name, sums in by_code.items()})
    return tally.take(tally.sums["rows"] > 0)


def tally_fifths(values: Floats, covered: Bools, size: Floats) -> Tally:
    """Tally rows by fifths of a number, in rising order."""
    missing = np.isnan(values)
    present = values[~missing] if not missing.all() else np.zeros(1)
    edges = np.unique(np.quantile(present, np.arange(_PARTS) / _PARTS, method="lower"))
    codes = np.where(missing, len(edges), np.searchsorted(edges, values, "right") - 1)
    names = [f"{low:.4g} to {high:.4g}" for low, high in zip(edges, [*edges[1:], present.max()], strict=True)]
    tally = tally_names(np.arange(len(edges) + 1), codes, covered, size)
    return Tally(np.array([*names, NO_VALUE])[tally.keys], tally.sums)


@dataclass(frozen=True)
class Breakdown:
    """A column's tally, or None once a numeric column has shown more than `most` values."""

    column: str
    most: int
    tally: Tally | None

    @classmethod
    def of(cls, column: str, values: pa.Array, covered: Bools, size: Floats) -> Self:
        most = _MOST_NUMBERS if is_numeric(values.type) else MAX_VALUES
        # A glance at the first rows usually saves spelling out every number.
        if most == _MOST_NUMBERS and len(np.unique(as_numbers(values[: 20 * most]))) > most:
            return cls(column, most, None)
        texts, codes = distinct_text(values)
        # Objects, because a fixed width would make every key as long as the longest.
        names = np.array([NO_VALUE if text is None else text for text in texts.to_pylist()], object)
        return cls(column, most, tally_names(names, codes, covered, size))._checked()

    def __add__(self, other: Self) -> Self:
        both = None if self.tally is None or other.tally is None else self.tally + other.tally
        return type(self)(self.column, self.most, both)._checked()

    def _checked(self) -> Self:
        if self.tally is None or len(self.tally) <= self.most:
            return self
        if self.most == MAX_VALUES:
            raise InputError(f"--by {self.column} has over {MAX_VALUES:,} values. Choose a coarser column.")
        return type(self)(self.column, self.most, None)

    def in_order(self) -> Tally | None:
        if self.tally is None or self.most == MAX_VALUES:
            return self.tally
        return self.tally.take(
            np.argsort([np.inf if key == NO_VALUE else float(key) for key in self.tally.keys])
        )
