"""What regions and label sets share: a threshold for each group, at any level."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics, rows_needed
from otcp_dist.errors import InputError


@dataclass(frozen=True)
class Cases:
    """Rows as arrays. What a task does not have, or does not know yet, is None."""

    groups: Ints
    """Places in `Groups.names`."""
    scores: Floats | None = None
    prediction: Floats | None = None
    """Predictions, or class probabilities."""
    label: Ints | None = None
    features: Floats | None = None


@dataclass(frozen=True)
class Wanted:
    """The costlier parts of an assessment."""

    p_value: bool = False
    rank: bool = False
    size: bool = False
    bounds: bool = False
    value: bool = False


@dataclass
class Assessment:
    """One entry a row. Without true values, `member` and `covered` mean nothing."""

    member: Bools
    """In the region, before any top label is added."""
    covered: Bools
    group: Ints
    value: Floats | None = None
    p_value: Floats | None = None
    rank: Floats | None = None
    size: Floats | None = None
    lower: Floats | None = None
    upper: Floats | None = None
    sets: Bools | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(ABC):
    names: tuple[str, ...]
    """The outputs, or the classes."""
    confidence: float
    groups: Groups = field(default_factory=Groups)
    order_statistics: OrderStatistics = field(default_factory=OrderStatistics.empty)

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def values(self, cases: Cases) -> Floats:
        """Return how unusual each true value is. Calibration and scoring both go through this function."""

    @abstractmethod
    def assess(self, cases: Cases, confidence: float | None, wanted: Wanted) -> Assessment: ...

    def threshold_groups(self, cases: Cases) -> Ints:
        """Return whose threshold each true value is held to."""
        return cases.groups

    def measured(self, confidence: float | None = None) -> Self:
        """Return this at another default level, with whatever sizes cost much to find worked out."""
        return replace(self, confidence=self._checked(confidence))

    @property
    def max_confidence(self) -> float:
        """The highest level, to six places, that every group has enough threshold rows for."""
        rows = int(self.order_statistics.rows.min())
        return rows * 10**6 // (rows + 1) / 10**6

    def thresholds(self, confidence: float | None = None) -> Floats:
        """Return each group's threshold."""
        return self.order_statistics.thresholds(self._checked(confidence))

    def with_order_statistics(self, order_statistics: OrderStatistics) -> Self:
        return replace(self, order_statistics=order_statistics)

    def check_rows(self, order_statistics: OrderStatistics, confidence: float | None = None) -> None:
        """Refuse a level that some group has too few threshold rows for."""
        confidence = confidence or self.confidence
        thinnest = int(order_statistics.rows.argmin())
        if (rows := order_statistics.rows[thinnest]) < (needed := rows_needed(confidence)):
            who = f'group "{self.groups.names[thinnest]}" has' if self.groups.grouped else "there are"
            raise InputError(
                f"Confidence {confidence} needs {needed:,} threshold rows; {who} {rows:,}. "
                "Lower --confidence or calibrate on more rows."
            )

    def _checked(self, confidence: float | None) -> float:
        confidence = self.confidence if confidence is None else confidence
        if not 0 < confidence < 1:
            raise InputError(f"The confidence level must be between 0 and 1, such as 0.9; got {confidence}.")
        self.check_rows(self.order_statistics, confidence)
        return float(confidence)

    def _codes(self, groups: Iterable[Any] | None, rows: int) -> Ints:
        if not self.groups.grouped:
            return np.zeros(rows, np.int32)
        if groups is None:
            raise InputError("Each group has its own threshold here. Pass groups=, with one for each row.")
        if len(codes := self.groups.codes(map(as_name, groups))) != rows:
            raise InputError(f"There are {rows:,} rows, but {len(codes):,} groups. Give one for each row.")
        return codes


def as_name(value: Any) -> str | None:
    """Spell a group or a label as tables do.

    >>> [as_name(value) for value in (1, 1.0, "1", True, float("nan"))]
    ['1', '1', '1', 'true', None]
    """
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    whole, point, rest = text.partition(".")
    if point and whole.lstrip("-").isdecimal() and rest and not rest.strip("0"):
        return whole
    return text.lower() if text.lower() in ("true", "false") else text or None


def as_matrix(
    values: Any, what: str, names: tuple[str, ...] | int, prefixes: tuple[str, ...] = ("",)
) -> Floats:
    """Return an array or data frame as (n, d) float64. Columns that carry the names are matched by them."""
    width = names if isinstance(names, int) else len(names)
    columns = [str(column) for column in getattr(values, "column_names", getattr(values, "columns", ()))]
    try:
        matrix = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be a table of numbers: {error}.") from None
    if not isinstance(names, int) and columns:
        matrix = matrix[:, _places(columns, names, prefixes, what)]
    if matrix.ndim == 1 and (width == 1 or len(matrix) == width):
        matrix = matrix.reshape(-1, width)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise InputError(f"The {what} must have the shape (rows, {width}); got {matrix.shape}.")
    return matrix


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


def require_finite(matrix: Floats, what: str) -> Floats:
    if not np.isfinite(matrix).all():
        row = int(np.argmin(np.isfinite(matrix).all(axis=1)))
        raise InputError(
            f"Row {row + 1:,} of the {what} has a missing or infinite value. Fix or drop the row."
        )
    return matrix
