"""Rows: a checked batch of a table, as the arrays that the jobs work on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self

import pyarrow as pa

from otcp_dist.arrays import Bools, Ints
from otcp_dist.columnar import Columnar
from otcp_dist.conformal.base import CasesT


@dataclass(frozen=True, eq=False)
class Rows(Columnar, Generic[CasesT]):
    """The task's own arrays, with where each row stands. A column that the layout does not name is None."""

    position: Ints
    """Each row's position in the data set."""
    known: Bools
    """False for a pending row: one whose true values have not all arrived."""
    cases: CasesT
    time: Ints | None = None
    """Microseconds since 1970, in UTC."""
    due: Ints | None = None
    """When the row's last true value comes to exist, if that is later than `time`."""
    block: Ints | None = None
    """A hash of each row's block."""
    id: pa.Array = None
    model_version: pa.Array = None
    extra: dict[str, pa.Array] = field(default_factory=dict)
    skipped: int = 0
    """How many invalid rows were dropped from the batch. `take` keeps the count, and `concat` adds it up."""

    def __len__(self) -> int:
        return len(self.position)

    @property
    def clock(self) -> Ints:
        """What puts the rows in order: their time, or without one their position."""
        return self.position if self.time is None else self.time

    @property
    def known_at(self) -> Ints:
        """The point of the clock from which anything may learn from the row."""
        return self.clock if self.due is None else self.due

    def where(self, mask: Bools) -> Self:
        """Like `take`, with no copy if all rows stay."""
        return self if mask.all() else self.take(mask)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return replace(super().concat(parts), skipped=sum(part.skipped for part in parts))

    def for_calibration(self) -> Self:
        """Drop what neither a fit nor a threshold needs, so that it is not copied."""
        return replace(self, cases=self.cases.for_calibration(), id=None, extra={})
