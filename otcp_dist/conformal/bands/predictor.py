"""The conformal predictor of forecasts."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.bands.assessment import BandAssessment
from otcp_dist.conformal.bands.examples import Examples
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.shape import BandShape
from otcp_dist.conformal.base import Predictor, ThresholdRows
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics
from otcp_dist.conformal.thresholds.streaming import select, selection


@dataclass(frozen=True, kw_only=True, eq=False)
class BandPredictor(Predictor[Paths]):
    """Three bands around each forecast: for the whole path at once, for each step, and for the path's total.

    Each is conformalised quantile regression (Romano, Patterson and Candès, arXiv:1905.03222), with a path
    as one case. The path's value is that of its worst step, so the band is the region itself, and not a box
    around one. Its `order_statistics` are those of that band.
    """

    shape: BandShape
    axes: Floats
    """(k, H) principal axes of the errors over their scales. `names` are theirs."""
    ranks: RankMap
    """The transport ranks of the components along those axes."""
    step_statistics: OrderStatistics = field(default_factory=OrderStatistics.empty)
    """A group for each step, so that every step has the guarantee, and not only their average."""
    total_statistics: OrderStatistics = field(default_factory=OrderStatistics.empty)
    """A group for each length of path, so that a shorter path's total has it too."""
    examples: Examples | None = None

    @property
    def method(self) -> str:
        return "otcp"

    @property
    def horizon(self) -> int:
        return int(self.axes.shape[1])

    def assess(self, cases: Paths, confidence: float | None = None) -> BandAssessment:
        return BandAssessment(self, cases, None if confidence is None else self._checked(confidence))

    def calibrated(self, rows: ThresholdRows[Paths]) -> Self:
        """The paths must be whole and span the horizon, and their values must fit in memory."""
        batches = rows.add_up(partial(_values, self)) or [np.empty((0, 1 + 2 * self.horizon), np.float32)]
        path, steps, totals = np.split(np.concatenate(batches), [1, 1 + self.horizon], axis=1)
        return replace(
            self,
            order_statistics=self._order_statistics(path),
            step_statistics=self._order_statistics(steps),
            total_statistics=self._order_statistics(totals),
        )

    def _order_statistics(self, values: Floats) -> OrderStatistics:
        """Treat each column as a group."""
        paths, columns = values.shape
        flat, groups = values.T.ravel(), np.arange(columns, dtype=np.int32).repeat(paths)
        search = selection(len(flat), columns, self.confidence, self.check_rows)
        return select(lambda binnings: {0: binnings[0](flat, groups)}, [search])[0]


def _values(predictor: BandPredictor, paths: Paths) -> list[Floats]:
    assessment = predictor.assess(paths)
    return [np.column_stack([assessment.value, assessment.values_by_step, assessment.values_by_length])]
