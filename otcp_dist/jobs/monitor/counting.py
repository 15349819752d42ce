"""Judging a batch of rows against a version, and tallying the result by window."""

from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Array, Ints
from otcp_dist.errors import InputError
from otcp_dist.monitoring.cells import BUCKETS, Cell, Subject
from otcp_dist.monitoring.controller import P_VALUE_EDGES, p_value_bins
from otcp_dist.monitoring.diagnosis import fixed_point, standardize
from otcp_dist.monitoring.tally import Tally, count, encode, least, total
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.hashing import even_sample
from otcp_dist.runtime.source import Source
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.rows import Rows

WATCHED_GROUPS = 256
"""The largest groups get an alarm each. The others count in the overall alarm only."""
MAX_WINDOWS = 100_000
_MAX_NUMBERS = 25_000_000


def with_clock(source: Source, windows: Windows) -> Source:
    """See that windows of time have a column to go by. One that is called `time` need not be named."""
    if not windows.by_time or source.layout.time:
        return source
    advice = "Name the time column with --time, or count rows, as in --window 500."
    return replace(source, layout=replace(source.layout, time=source.table.columns.require("time", advice)))


def check_size(tally: Tally) -> Tally:
    if len(tally) > MAX_WINDOWS or tally.numbers > _MAX_NUMBERS:
        raise InputError(
            f"The table spans {len(tally):,} windows or more, which is too many. Lengthen --window."
        )
    return tally


def sketch(keys: Ints, clock: Ints, hashes: Ints) -> tuple[Tally, Ints]:
    """Count and sketch rows by key. Also return each row's index into the tally."""
    distinct, codes = encode(keys)
    size, signed = len(distinct), hashes.view(np.int64)
    check_size(Tally(distinct, {}))
    minima = {
        "first": least(codes, size, clock),
        "negated_last": least(codes, size, -clock),
        "sketch": least(codes * BUCKETS + (signed & BUCKETS - 1), size * BUCKETS, signed).reshape(
            size, BUCKETS
        ),
    }
    return Tally(distinct, {"rows": np.bincount(codes, minlength=size)}, minima), codes


@dataclass(frozen=True)
class Judge:
    """One version at one level. Ranks and p-values are costly, so only a `share` of rows gets them."""

    calibration: Calibration
    confidence: float
    target: float
    share: float = 1.0

    @property
    def version(self) -> str:
        return str(self.calibration.version)

    def subject(self) -> Subject:
        region, facts = self.calibration.predictor, self.calibration.facts
        rows = int(region.order_statistics.rows.sum())
        return Subject(
            task=self.calibration.layout.task.name,
            names=list(self.calibration.layout.names),
            threshold_rows=rows,
            block_rows=rows / (facts.blocks_threshold or rows),
            ceiling=region.max_confidence,
            groups={
                region.groups.names[code]: int(region.order_statistics.rows[code]) for code in self._watched()
            },
            profile=self.calibration.details.profile,
        )

    def sums(self, rows: Rows, codes: Ints, size: int) -> dict[str, Array]:
        """Return a cell's totals for each code, over rows that all have true values."""
        result = self.calibration.assess(rows, self.confidence)
        watched = self._watched()
        # Without groups to watch, every row falls in the last place, which is dropped.
        places = np.full(len(self.calibration.predictor.groups.names), len(watched))
        places[watched] = np.arange(len(watched))
        columns = (2 * places[result.group] if len(watched) else 0) + result.member.view(np.int8)
        groups = count(codes, size, columns, 2 * len(watched) + 2).reshape(size, -1, 2)
        member = groups[:, :, 1].sum(axis=1)
        added = np.bincount(codes[result.covered & ~result.member], minlength=size)
        chosen = even_sample(rows.position, self.share)
        details = self._details(rows.take(chosen), codes[chosen], size)
        return {"member": member, "covered": member + added, "groups": groups[:, :-1]} | details

    def cell(self, window: int, tally: Tally, index: int) -> Cell:
        sums = {name: array[index] for name, array in tally.sums.items()}
        first, last = int(tally.minima["first"][index]), -int(tally.minima["negated_last"][index])
        rows, sketched = int(sums.pop("rows")), tally.minima["sketch"][index]
        return Cell(window, self.version, self.confidence, self.target, rows, first, last, sketched, sums)

    def _details(self, rows: Rows, codes: Ints, size: int) -> dict[str, Array]:
        outputs, edges = len(self.calibration.layout.names), len(P_VALUE_EDGES)
        bins, moments = np.zeros((size, edges), np.int64), np.zeros((size, 3, outputs), np.int64)
        if len(rows):
            result = self.calibration.assess(rows, self.confidence)
            bins += count(codes, size, p_value_bins(result.p_value), edges)
            standard = standardize(
                self.calibration.layout.task.signed_errors(rows.cases), self.calibration.details.profile
            )
            for place, values in enumerate([standard, standard**2, result.rank]):
                moments[:, place] = total(codes, size, fixed_point(values))
        return {"p_values": bins, "moments": moments}

    def _watched(self) -> Ints:
        rows = self.calibration.predictor.order_statistics.rows
        return np.argsort(-rows, kind="stable")[: WATCHED_GROUPS if len(rows) > 1 else 0]
