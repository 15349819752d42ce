"""What `evaluate` keeps of each batch: tallies of all rows, and a bounded sample for slabs and fifths."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.region import Region, by_group
from otcp_dist.jobs.calibrate.split import Survey, blocks_of, keys
from otcp_dist.jobs.evaluate.breakdown import MAX_VALUES, Breakdown, as_numbers, is_numeric, tally_names
from otcp_dist.jobs.monitor.identity import sample
from otcp_dist.runtime.source import kept
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.arrow import from_numpy, is_text
from otcp_dist.tables.partition import Batch, Piece, Spelling
from otcp_dist.tables.values import Values
from otcp_dist.tasks.rows import Rows

_SIZE = "(size)"


@dataclass(frozen=True)
class Sample:
    covered: Bools
    size: Floats
    search: Bools
    """The half that the worst slab is sought in."""
    numbers: dict[str, Floats]

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.append(self.covered, other.covered),
            np.append(self.size, other.size),
            np.append(self.search, other.search),
            {name: np.append(values, other.numbers[name]) for name, values in self.numbers.items()},
        )


@dataclass(frozen=True)
class Measured:
    counts: Counter[str]
    size: float
    by_level: Ints
    breakdowns: list[Breakdown]
    blocks: Survey | None
    sample: Sample

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.counts + other.counts,
            self.size + other.size,
            self.by_level + other.by_level,
            [mine + theirs for mine, theirs in zip(self.breakdowns, other.breakdowns, strict=True)],
            self.blocks + other.blocks if self.blocks and other.blocks else None,
            self.sample + other.sample,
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
    block_width: int | None
    share: float

    @property
    def class_column(self) -> str | None:
        layout = self.calibration.layout
        return layout.truths[0] if layout.task == "classification" else None

    @property
    def slab_names(self) -> list[str]:
        layout = self.calibration.layout
        names = dict.fromkeys([*self.slab, *layout.features, *filter(None, layout.predictions)])
        return list(names)[: max(self.slab_columns, len(self.slab))]

    @cached_property
    def _thresholds(self) -> list[Floats]:
        return [self.calibration.region.thresholds(level) for level in self.levels]

    def __call__(self, batch: Rows) -> Measured:
        rows = kept(batch, batch.known)
        found = self.calibration.assess(rows, size=True, value=True)
        assert found.value is not None
        covered, size = found.covered, np.asarray(found.size)
        counts = Counter(
            rows=len(rows),
            covered=int(np.count_nonzero(covered)),
            pending=len(batch) - len(rows),
            skipped=rows.skipped,
        )
        by_level = [np.count_nonzero(found.value <= by_group(each, found.group)) for each in self._thresholds]
        columns = self._columns(rows, size)
        breakdowns = [Breakdown.of(name, column, covered, size) for name, column in columns.items()]
        if self.class_column and rows.label is not None:
            classes = tally_names(np.array(self.calibration.layout.names, object), rows.label, covered, size)
            breakdowns.append(Breakdown(self.class_column, MAX_VALUES, classes))
        blocks = blocks_of(rows, self.block_width)
        survey = None if blocks is None else Survey.of(replace(rows, block=blocks, time=None))
        chosen = sample(rows.position, self.share)
        numbers = self._slab_numbers(rows.take(chosen))
        numbers |= {
            name: as_numbers(c.take(from_numpy(chosen))) for name, c in columns.items() if is_numeric(c.type)
        }
        # Near-copies of a searched row must not be among those that the slab is measured on.
        search = keys((rows.position if blocks is None else blocks)[chosen], 1) % 2 == 0
        drawn = Sample(covered[chosen], size[chosen], search, numbers)
        return Measured(counts, float(size.sum()), np.array(by_level), breakdowns, survey, drawn)

    def _columns(self, rows: Rows, size: Floats) -> dict[str, pa.Array]:
        """Return the columns to break coverage down by, but for the class."""
        region, layout = self.calibration.region, self.calibration.layout
        columns = {
            name: self._typed(name, rows) for name in self.by if name not in (self.class_column, layout.group)
        }
        if layout.group:
            columns[layout.group] = rows.group
        if not isinstance(region, Region):
            columns[_SIZE] = from_numpy(size.astype(np.int64))
        elif region.adapter:
            columns[_SIZE] = from_numpy(size)
        return columns

    def _slab_numbers(self, rows: Rows) -> dict[str, Floats]:
        layout = self.calibration.layout
        numbers: dict[str | None, Floats] = {}
        for names, matrix in ((layout.predictions, rows.prediction), (layout.features, rows.features)):
            numbers |= {} if matrix is None else dict(zip(names, matrix.T, strict=True))
        return {n: numbers[n] if n in numbers else as_numbers(self._typed(n, rows)) for n in self.slab_names}

    def _typed(self, name: str, rows: Rows) -> pa.Array:
        column = rows.extra[name]
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.date32(), safe=False)
        if name not in self.textual or not is_text(column.type):
            return column
        first = int(rows.position[0]) if len(rows) else 0
        batch = Batch({name: column}, len(rows), first, first, self.textual[name])
        # These columns only describe rows, so a value that is no number counts as missing.
        return from_numpy(Values(batch, self.spelling, skip_invalid=True).numbers(name))
