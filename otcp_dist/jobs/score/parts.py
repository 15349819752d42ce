"""Score a plan's parts on the workers, and write their rows in the table's order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.jobs.score.totals import Totals, added, totals_of
from otcp_dist.keys import Keys
from otcp_dist.runtime.pool import Pool
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.buckets import Buckets
from otcp_dist.tables.output import Output
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import POSITION, Plan
from otcp_dist.tasks.reading import BATCH_ROWS


@dataclass(frozen=True)
class Scorer:
    calibration: Calibration
    layout: Layout
    """That of the table to score."""
    in_order: bool
    """Otherwise the batches say where each row stood."""

    def batches(self, part: Any, totals: list[Totals]) -> Iterator[pa.RecordBatch]:
        """Yield the part's output, and add each batch's totals to the list."""
        task, predictor = self.layout.task, self.calibration.predictor
        for rows in task.batches_to_score(part, self.layout):
            assessment = self.calibration.assess(rows)
            columns = task.scored_columns(rows, self.layout, assessment)
            first, *others = (each for each in columns.items() if each[0] != POSITION or not self.in_order)
            count = len(first[1])
            version = Keys((str(self.calibration.version),), np.zeros(count, np.int32)).to_arrow()
            served = [("version", version), ("confidence", pa.array(np.full(count, predictor.confidence)))]
            totals.append(totals_of(rows, self.layout, assessment, count))
            yield pa.record_batch(dict([first, *served, *others]))


def write_parts(scorer: Scorer, plan: Plan, output: Output, finished: set[int], pool: Pool) -> None:
    """Write each of the output's parts that is not finished."""
    left = [index for index in range(output.parts) if index not in finished]
    if plan.in_order:
        pool.map(partial(_write_in_order, scorer, output), [Numbered(i, plan.parts[i]) for i in left])
    elif left:
        # Each output part takes a range of the table's positions, from wherever they were scored.
        buckets = Buckets(pool.scratch(), output.parts)
        dealt = pool.map(partial(_deal, scorer, buckets, plan.table.rows), plan.parts)
        files = [name for names, _ in dealt for name in names]
        pool.map(partial(_write_bucket, buckets, files, output), [(i, dealt[i][1]) for i in left])


@dataclass(frozen=True)
class Numbered:
    index: int
    part: Any

    @property
    def pieces(self) -> Sequence[Any]:
        """The pool looks here for the partitions of a Dask DataFrame."""
        return getattr(self.part, "pieces", ())


def _write_in_order(scorer: Scorer, output: Output, numbered: Numbered) -> None:
    totals: list[Totals] = []
    output.write_part(numbered.index, scorer.batches(numbered.part, totals), lambda: added(totals))


def _deal(scorer: Scorer, buckets: Buckets, rows: int, part: Any) -> tuple[list[str], Totals]:
    totals: list[Totals] = []
    batches = scorer.batches(part, totals)
    files = buckets.deal((batch, batch[POSITION].to_numpy() * buckets.count // rows) for batch in batches)
    return files, added(totals)


def _write_bucket(buckets: Buckets, files: list[str], output: Output, item: tuple[int, Totals]) -> None:
    index, totals = item

    def batches() -> Iterator[pa.RecordBatch]:
        if files:
            rows = buckets.gather(files, index)
            order = np.argsort(rows[POSITION].to_numpy())
            for start in range(0, len(order), BATCH_ROWS):
                yield rows.drop_columns(POSITION).take(order[start : start + BATCH_ROWS])

    output.write_part(index, batches(), lambda: totals)
