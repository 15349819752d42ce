"""Coverage and size, added up over rows. The sums merge, so no result depends on how rows were divided."""

from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.conformal.base import Assessment
from otcp_dist.monitoring.tally import finite


@dataclass(frozen=True)
class Coverage:
    """Sums over some rows. Every row has a size, but only those with true values can be covered."""

    rows: int = 0
    known: int = 0
    covered: float = 0
    size: float = 0.0
    width: float = 0.0

    @classmethod
    def of(cls, assessment: Assessment[Any], known: Bools) -> Self:
        covered = np.sum(assessment.covered, where=known) if known.any() else 0
        with np.errstate(over="ignore"):
            size, width = float(assessment.size.sum()), float(assessment.width.sum())
        return cls(len(known), int(np.count_nonzero(known)), float(covered), size, width)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        )

    @property
    def pending(self) -> int:
        return self.rows - self.known

    @property
    def share(self) -> float | None:
        return self.covered / self.known if self.known else None

    def figures(self) -> dict[str, float | None]:
        """Return the means as results show them. One that does not exist, or overflows, is None."""
        return {
            "coverage": self.share,
            "mean_size": finite(self.size / self.rows) if self.rows else None,
            "mean_width": finite(self.width / self.rows) if self.rows else None,
        }
