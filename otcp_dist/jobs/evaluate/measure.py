"""What `evaluate` keeps of each batch: tallies of all rows, and a bounded sample for slabs and fifths."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.columnar import Columnar
from otcp_dist.conformal.base import Assessment, by_group
from otcp_dist.jobs.calibrate.blocks import DistinctBlocks, blocks_of
from otcp_dist.jobs.evaluate.breakdown import Breakdown, Outcomes, as_numbers, is_numeric
from otcp_dist.keys import Keys
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.runtime.hashing import even_sample, hashed
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.arrow import is_text
from otcp_dist.tables.partition import Batch, Piece, Spelling
from otcp_dist.tables.values import Values
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True, eq=False)
class SampledRows(Columnar):
    """An even sample of the rows, for slabs and fifths."""

    outcomes: Outcomes
    search: Bools
    """The half that the worst slab is sought in."""
    numbers: dict[str, Floats]

    def __add__(self, other: Self) -> Self:
        return self.concat([self, other])


@dataclass(frozen=True)
class Measured:
    coverage: Coverage
    """Of the rows with true values."""
    pending: int
    skipped: int
    members_by_level: Array
    breakdowns: list[Breakdown]
    blocks: DistinctBlocks | None
    sample: SampledRows
    sums: dict[str, Array]
    """The task's own, over the pending rows too."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.coverage + other.coverage,
            self.pending + other.pending,
            self.skipped + other.skipped,
            self.members_by_level + other.members_by_level,
            [mine + theirs for mine, theirs in zip(self.breakdowns, other.breakdowns, strict=True)],
            self.blocks + other.blocks if self.blocks and other.blocks else None,
            self.sample + other.sample,
            {
                name: np.add(self.sums.get(name, 0), other.sums.get(name, 0))
                for name in self.sums | other.sums
            },
        )


@dataclass(frozen=True)
class Measure:
    """Called on each batch. The calibration's layout is that of the table."""

    calibration: Calibration
    levels: list[float]
    by: list[str]
    slab: list[str]
    slab_columns: int
    """Features and predictions join the slab's columns, up to this many in all."""
    textual: dict[str, Piece]
    """The numeric columns that are read as text, each with a file that has it."""
    spelling: Spelling
    block_width: int | None = None
    share: float = 1.0
    """Of the rows, for the sample."""

    @property
    def slab_names(self) -> list[str]:
        layout = self.calibration.layout
        names = dict.fromkeys([*self.slab, *layout.features, *filter(None, layout.predictions)])
        return list(names)[: max(self.slab_columns, len(self.slab))]

    @cached_property
    def _thresholds(self) -> list[Floats]:
        return [self.calibration.predictor.thresholds(level) for level in self.levels]

    def __call__(self, batch: Rows) -> Measured:
        rows = batch.where(batch.known)
        assessment = self.calibration.assess(rows)
        values, groups = assessment.value, assessment.group
        members = [np.count_nonzero(values <= by_group(each, groups)) for each in self._thresholds]
        outcomes = {"covered": assessment.covered, "size": assessment.size, "width": assessment.width}
        columns = self._columns(rows, assessment)
        blocks = blocks_of(rows, self.block_width)
        chosen = even_sample(rows.position, self.share)
        numbers = self._slab_numbers(rows.take(chosen))
        numbers |= {name: as_numbers(c.take(chosen)) for name, c in columns.items() if is_numeric(c.type)}
        # Near-copies of a searched row must not be among those that the slab is measured on.
        search = hashed((rows.position if blocks is None else blocks)[chosen], 1) % 2 == 0
        with_pending = assessment if rows is batch else self.calibration.assess(batch)
        return Measured(
            Coverage.of(assessment, rows.known),
            pending=len(batch) - len(rows),
            skipped=rows.skipped,
            members_by_level=np.array(members),
            breakdowns=[
                Breakdown.of(name, column, outcomes, name in self.by) for name, column in columns.items()
            ],
            blocks=None if blocks is None else DistinctBlocks.of(replace(rows, block=blocks, time=None)),
            sample=SampledRows({name: each[chosen] for name, each in outcomes.items()}, search, numbers),
            sums=self.calibration.layout.task.sums(with_pending),
        )

    def _columns(self, rows: Rows, assessment: Assessment[Any]) -> dict[str, pa.Array]:
        """Return the columns to break coverage down by: the user's, the group, and the task's own."""
        layout = self.calibration.layout
        own: dict[str, Keys | Array] = {layout.group: rows.cases.group} if layout.group else {}
        own |= layout.task.breakdowns(layout, assessment)
        columns = {name: self._typed(name, rows) for name in self.by if name not in own}
        for name, column in own.items():
            columns[name] = column.to_arrow() if isinstance(column, Keys) else pa.array(column)
        return columns

    def _slab_numbers(self, rows: Rows) -> dict[str, Floats]:
        layout = self.calibration.layout
        numbers = layout.task.input_columns(rows.cases, layout)
        numbers |= {name: as_numbers(self._typed(name, rows)) for name in self.slab if name not in numbers}
        # A frame may also follow columns of text.
        return {name: numbers[name] for name in self.slab_names if numbers[name].dtype != object}

    def _typed(self, name: str, rows: Rows) -> pa.Array:
        column = rows.extra[name]
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.date32(), safe=False)
        if name not in self.textual or not is_text(column.type):
            return column
        first = int(rows.position[0]) if len(rows) else 0
        batch = Batch({name: column}, len(rows), first, first, self.textual[name])
        # These columns only describe rows, so a value that is no number counts as missing.
        return pa.array(Values(batch, self.spelling, skip_invalid=True).numbers(name))
