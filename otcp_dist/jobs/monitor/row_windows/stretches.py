"""Recognises the rows of a history of format 1 whose windows count rows. It kept one digest for each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Ints
from otcp_dist.jobs.monitor.hashes import absorb, id_hashes
from otcp_dist.kernels.text import text_hashes
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.store.record.head import Stretch
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Replayed:
    """The stretches that a table begins with: its position `edges[i]` is row `starts[i]` of the stream."""

    edges: tuple[int, ...] = (0,)
    starts: tuple[int, ...] = ()

    def clock(self, positions: Ints) -> Ints:
        """Return each row's number in the stream, or -1 if it is in no stretch."""
        stretch = np.searchsorted(self.edges, positions, "right") - 1
        shifts = np.subtract((*self.starts, 0), self.edges)
        return np.where(positions < self.edges[-1], positions + shifts[stretch], -1)


def replayed_stretches(source: Source, stretches: Sequence[Stretch], pool: Pool) -> Replayed:
    """Find the stretches that a table begins with, as a replayed batch or a file that has grown does."""
    candidates, found = [*stretches, *_from_the_start(stretches)], Replayed()
    while True:
        start = found.edges[-1]
        fitting = [each for each in candidates if start + each.rows <= source.rows]
        if not fitting:
            return found
        ends = np.array([start + each.rows for each in fitting])
        digests = source.fold(pool, partial(_digests_up_to, source.layout, start, ends))
        matches = (
            []
            if digests is None
            else [s for s, own in zip(fitting, digests.tolist(), strict=True) if _matches(s, own)]
        )
        if not matches:
            return found
        longest = max(matches, key=lambda each: each.rows)
        found = Replayed((*found.edges, start + longest.rows), (*found.starts, longest.start))


def _matches(stretch: Stretch, digests: list[int]) -> bool:
    """True values may have arrived since a pending stretch, so they are not compared."""
    which = 0 if stretch.pending else 1
    return digests[which] == stretch.digests[which]


def _from_the_start(stretches: Sequence[Stretch]) -> list[Stretch]:
    joined = list(stretches[:1])
    for each in stretches[1:]:
        digests = tuple((a + b) % 2**64 for a, b in zip(joined[-1].digests, each.digests, strict=True))
        joined.append(Stretch(0, joined[-1].rows + each.rows, digests, joined[-1].pending or each.pending))
    return joined


def _digests_up_to(layout: Layout, start: int, ends: Ints, rows: Rows[Any]) -> Ints:
    predicted, true = layout.task.contents(rows.cases)
    before = []
    if layout.id:
        before.append(text_hashes(rows.id) if rows.id.type == pa.string() else id_hashes(rows.id))
    if rows.time is not None:
        before.append(rows.time)
    if layout.predictions:
        before += predicted
    without_truths = absorb(np.zeros(len(rows), np.uint64), before)
    with_truths = absorb(without_truths, true)
    sums = np.zeros((len(rows) + 1, 2), np.uint64)
    hashes = [without_truths if layout.predictions else with_truths, with_truths]
    np.cumsum(np.column_stack(hashes), axis=0, out=sums[1:])
    digests: Ints = sums[np.searchsorted(rows.position, ends)] - sums[np.searchsorted(rows.position, start)]
    return digests
