"""What every conformal predictor shares: a value for each row, and a threshold for each group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.columnar import Columnar, zeros_view
from otcp_dist.conformal.inputs import as_keys
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics, rows_needed
from otcp_dist.conformal.thresholds.streaming import Binning, Histogram, select, selection
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy


@dataclass(frozen=True, eq=False)
class Cases(Columnar):
    """Rows as the arrays that a predictor works on. Each task adds its predictions and true values."""

    group: Keys
    """Each row's own group, whether or not that has a threshold of its own."""

    def __len__(self) -> int:
        return len(self.group)

    def for_calibration(self) -> Self:
        """Drop what neither a fit nor a threshold needs, so that it is not copied."""
        return self


CasesT = TypeVar("CasesT", bound=Cases, default=Any)


@dataclass(frozen=True)
class ThresholdRows(Generic[CasesT]):
    """The rows that set the thresholds. They may be too many to hold, so they are only ever summed over."""

    at_most: int
    add_up: Callable[[Callable[[CasesT], Any]], Any]
    """Apply a function, which must pickle, to each batch, and add the results. None if there is no row."""
    typical: CasesT | None = None
    """Rows like them. They tell where to look first, which saves a pass and cannot change a threshold."""
    blocks: int | None = None
    """How many blocks they lie in, if the user has named the blocks."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(ABC, Generic[CasesT]):
    """A split conformal predictor (Vovk, Gammerman and Shafer, "Algorithmic Learning in a Random World").

    A function that was fitted on the fit rows gives each row a value, which is larger the more unusual the
    row's true outcome is. An outcome is covered if its value is at most its group's threshold.
    """

    names: tuple[str, ...]
    """The outputs, or the classes."""
    confidence: float
    """The level that is served unless another is asked for."""
    groups: Groups = field(default_factory=Groups)
    order_statistics: OrderStatistics = field(default_factory=OrderStatistics.empty)
    """The threshold rows' values, from which the threshold of any level is read."""

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def assess(self, cases: CasesT, confidence: float | None = None) -> Assessment[CasesT]:
        """Return what the predictor says of these rows. Calibration and scoring both go through this."""

    def values(self, cases: CasesT) -> Floats:
        return self.assess(cases).value

    def threshold_values(self, cases: CasesT) -> tuple[Floats, Ints, Ints | None]:
        """Return what threshold rows add to the order statistics: values, their groups, and any weights."""
        assessment = self.assess(cases)
        return assessment.value, assessment.group, None

    @property
    def row_weight(self) -> int:
        """What the weights of one row's `threshold_values` add up to."""
        return 1

    def calibrated(self, rows: ThresholdRows[CasesT]) -> Self:
        """Return this predictor with its thresholds taken from rows that it has never seen."""
        return calibrated_together([self], rows)[0]

    def regrouped(self, own: Collection[str]) -> Self:
        """Give these groups a threshold each. The result has none until it is calibrated again."""
        return replace(self.with_order_statistics(OrderStatistics.empty()), groups=Groups.named(own))

    def measured(self, confidence: float | None = None) -> Self:
        """Return this at another default level, with whatever sizes cost much to find worked out."""
        return replace(self, confidence=self._checked(confidence))

    def scaled(self, factor: float) -> Self:
        """Return this with its own level's thresholds multiplied by a factor. It serves no other level."""
        # A threshold of zero could never be stretched to cover anything.
        thresholds = np.maximum(self.thresholds(), np.float32(1e-12)) * np.float32(factor)
        return self.with_order_statistics(self.order_statistics.fixed_at(thresholds))

    @property
    def dimension(self) -> int:
        """A size is a width to this power."""
        return 1

    @property
    def threshold_rows(self) -> int:
        rows = self.order_statistics.rows
        return int(rows[:-1].sum() if self.order_statistics.pooled else rows.sum())

    @property
    def max_confidence(self) -> float:
        """The highest level, to six places, that every group has enough threshold rows for."""
        units = self.order_statistics.fewest_units
        return units * 10**6 // (units + 1) / 10**6

    def thresholds(self, confidence: float | None = None) -> Floats:
        """Return each group's threshold."""
        return self.order_statistics.thresholds(self._checked(confidence))

    def with_order_statistics(self, order_statistics: OrderStatistics) -> Self:
        return replace(self, order_statistics=order_statistics)

    def check_rows(self, order_statistics: OrderStatistics, confidence: float | None = None) -> None:
        """Refuse a level that some group has too few threshold rows for."""
        confidence = confidence or self.confidence
        units, needed = order_statistics.fewest_units, rows_needed(confidence)
        if units >= needed:
            return
        what, who = "rows", "there are"
        if units == order_statistics.blocks:
            what = "blocks"
        elif self.groups.grouped:
            who = f'group "{self.groups.names[order_statistics.units.argmin()]}" has'
        raise InputError(
            f"Confidence {confidence} needs {needed:,} threshold {what}; {who} {units:,}. "
            f"Lower --confidence or calibrate on more {what}."
        )

    def _checked(self, confidence: float | None) -> float:
        if confidence is None:
            confidence = self.confidence
        if not 0 < confidence < 1:
            raise InputError(f"The confidence level must be between 0 and 1, such as 0.9; got {confidence}.")
        self.check_rows(self.order_statistics, confidence)
        return float(confidence)

    def _group_keys(self, groups: Any, rows: int) -> Keys:
        """Read the `groups=` of a public method."""
        if not self.groups.grouped:
            return Keys.single(rows)
        if groups is None:
            raise InputError("Each group has its own threshold here. Pass groups=, with one for each row.")
        return as_keys(groups, "groups", rows)


class Assessment(ABC, Generic[CasesT]):
    """What a predictor says of some rows at one level. Each property has one entry a row.

    A property is worked out when it is first read, so a job pays only for what it uses. In a row whose
    true values have not arrived, only `group`, `size` and `width` mean anything.
    """

    def __init__(self, predictor: Predictor[CasesT], cases: CasesT, confidence: float | None) -> None:
        self.predictor = predictor
        self.cases = cases
        self.confidence = confidence

    @property
    @abstractmethod
    def value(self) -> Floats:
        """How unusual the true outcome is: float32, never negative, and the same bits in any batch."""

    @property
    @abstractmethod
    def size(self) -> Floats:
        """The volume of the region, or the number of labels in the set."""

    @property
    def width(self) -> Floats:
        """The d-th root of the size, which is finite even where the size is beyond the range of a float."""
        return self.size

    @property
    def rank(self) -> Floats:
        """(n, d) transport ranks, which say in what direction a row erred. Zero where there are none."""
        return zeros_view((len(self.cases), len(self.predictor.names)))

    @property
    def steps(self) -> Ints:
        """How many of a forecast's steps have their true value so far. Other tasks have no steps."""
        return zeros_view((len(self.cases),), np.int32)

    @property
    def steps_covered(self) -> Ints:
        """How many of those lie in their step's own band."""
        return zeros_view((len(self.cases),), np.int32)

    @lazy
    def group(self) -> Ints:
        """Whose threshold the true outcome is held to, as a place in `predictor.groups.names`."""
        return self.predictor.groups.of_rows(self.cases.group)

    @lazy
    def threshold(self) -> Floats:
        """That group's threshold. A single one is left to broadcast."""
        return by_group(self.predictor.thresholds(self.confidence), self.group)

    @lazy
    def member(self) -> Bools:
        """Whether the value is within the threshold. This is the event that the guarantee is about."""
        return self.value <= self.threshold

    @property
    def covered(self) -> Bools:
        """Whether what the user gets holds the true outcome. It does for every member, and may for others."""
        return self.member

    @lazy
    def p_value(self) -> Floats:
        """A row is a member at level `c` exactly when its p-value is above `1 - c`."""
        return self.predictor.order_statistics.p_values(self.value, self.group)


def by_group(table: Floats, groups: Ints) -> Floats:
    """Look up each row's entry; a single entry is left to broadcast."""
    return table if len(table) == 1 else np.asarray(table[groups])


PredictorT = TypeVar("PredictorT", bound=Predictor[Any])


def calibrated_together(predictors: Sequence[PredictorT], rows: ThresholdRows[Any]) -> list[PredictorT]:
    """Give several predictors their thresholds from the same passes over the rows."""
    blanks, searches = [], []
    for predictor in predictors:
        nothing = replace(OrderStatistics.empty(), row_weight=predictor.row_weight, blocks=rows.blocks)
        blank = predictor.with_order_statistics(nothing)
        blanks.append(blank)
        searches.append(
            selection(
                rows.at_most,
                len(blank.groups.names),
                blank.confidence,
                blank.check_rows,
                alike=None if rows.typical is None else partial(blank.values, rows.typical),
                like=nothing,
                may_pool_last=blank.groups.has_other,
            )
        )

    def scan(binnings: dict[int, Binning]) -> dict[int, Histogram]:
        summed = rows.add_up(partial(_Histograms.of, blanks, dict(binnings)))
        return summed.each if summed else {index: binning.nothing() for index, binning in binnings.items()}

    found = select(scan, searches)
    return [each.with_order_statistics(own) for each, own in zip(predictors, found, strict=True)]


@dataclass(frozen=True)
class _Histograms:
    each: dict[int, Histogram]

    @classmethod
    def of(cls, predictors: Sequence[Predictor[Any]], binnings: dict[int, Binning], cases: Cases) -> Self:
        return cls({at: binning(*predictors[at].threshold_values(cases)) for at, binning in binnings.items()})

    def __add__(self, other: Self) -> Self:
        return type(self)({at: mine + other.each[at] for at, mine in self.each.items()})
