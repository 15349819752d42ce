"""Divide a long table into parts that each hold whole paths.

Forecasting libraries write each path's rows together and in order. One pass over the keys shows whether a
table is like that, and it is then read where it lies. Any other is regrouped once, through scratch files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.tables.buckets import Buckets
from otcp_dist.tables.partition import Partition, Piece
from otcp_dist.tables.table import Table
from otcp_dist.tasks.forecasts.assembly import describe_path, path_starts
from otcp_dist.tasks.forecasts.form import MAX_STEPS, LongForm
from otcp_dist.tasks.forecasts.spacing import TimeSample
from otcp_dist.tasks.forecasts.steps import Steps, keys_only, read_steps
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import Workers
from otcp_dist.tasks.reading import BATCH_ROWS

_MOST_RUNS = 2**24
"""The driver compares the keys of this many paths at most. A table with more is regrouped."""
_SAMPLED_ROWS = 2**11


@dataclass(frozen=True)
class Span:
    """The paths that begin in one partition. The last may run on into those after it."""

    name: str
    partitions: tuple[Partition, ...]
    start: int
    stop: int
    rows: int
    """The number of paths."""

    @property
    def pieces(self) -> list[Piece]:
        return [piece for partition in self.partitions for piece in partition.pieces]

    def steps(self, layout: Layout, form: LongForm) -> Iterator[Steps]:
        for partition in self.partitions:
            for steps in read_steps(partition, layout, form, min(BATCH_ROWS, self.stop - partition.start)):
                first = int(steps.position[0])
                if first + len(steps) > self.start:
                    yield steps.cut(max(self.start - first, 0), self.stop - first)
                if first + len(steps) >= self.stop and self.stop < partition.start + partition.rows:
                    return


@dataclass(frozen=True)
class Regrouped:
    """Some paths in a scratch file, each with its steps in order."""

    name: str
    folder: str
    files: list[str]
    rows: int
    """The number of paths."""

    def steps(self, layout: Layout, form: LongForm) -> Iterator[Steps]:
        yield Steps.from_arrow(Buckets(self.folder, 1).gather(self.files, 0))


@dataclass(frozen=True)
class Division:
    parts: Sequence[Span] | Sequence[Regrouped]
    lengths: Ints
    """How many paths have each number of steps."""
    times: TimeSample

    @property
    def in_order(self) -> bool:
        return isinstance(self.parts[0], Span)


def divide(table: Table, layout: Layout, form: LongForm, workers: Workers) -> Division:
    find_runs = partial(_runs_in, keys_only(layout), form, _MOST_RUNS / table.rows)
    # A table in no order shows it in its first rows, so the other partitions are seldom read in vain.
    found = workers.map(find_runs, table.partitions)
    if None not in found:
        runs = Runs.joined(found)
        lengths = np.diff(runs.starts, append=table.rows)
        if lengths.max() <= MAX_STEPS and _are_distinct(runs.paths):
            return Division(_spans(table, runs.starts), np.bincount(lengths), runs.times)
    return _regroup(table, layout, form, workers)


@dataclass(frozen=True)
class Runs:
    """Runs of rows that are of one path, and rise in time."""

    paths: Ints
    starts: Ints
    first_time: int
    last_time: int
    times: TimeSample

    @classmethod
    def of(cls, steps: Steps, layout: Layout, form: LongForm) -> Self:
        starts = np.flatnonzero(np.append(True, ~steps.continues | (steps.time[1:] <= steps.time[:-1])))
        heads = replace(steps, features={}, columns={}).take(starts)
        return cls(
            heads.path, heads.position, steps.time[0], steps.time[-1], _time_sample(steps, layout, form)
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        paths, starts = [parts[0].paths], [parts[0].starts]
        for before, part in pairwise(parts):
            runs_on = int(part.paths[0] == before.paths[-1] and part.first_time > before.last_time)
            paths.append(part.paths[runs_on:])
            starts.append(part.starts[runs_on:])
        times = reduce(add, [part.times for part in parts[:: 1 + len(parts) // 16]])
        ends = parts[0].first_time, parts[-1].last_time
        return cls(np.concatenate(paths), np.concatenate(starts), *ends, times)


def _runs_in(layout: Layout, form: LongForm, most_per_row: float, partition: Partition) -> Runs | None:
    """Return None as soon as it is plain that the table must be regrouped."""
    found, rows, count = [], 0, 0
    for steps in read_steps(partition, layout, form):
        found.append(Runs.of(steps, layout, form))
        rows, count = rows + len(steps), count + len(found[-1].paths)
        if count > 1 + most_per_row * rows or not _are_distinct(found[-1].paths):
            return None
    return Runs.joined(found)


def _are_distinct(numbers: Ints) -> bool:
    ordered = np.sort(numbers)
    return bool((ordered[1:] != ordered[:-1]).all())


def _time_sample(steps: Steps, layout: Layout, form: LongForm) -> TimeSample:
    steps = steps.cut(0, _SAMPLED_ROWS)
    neighbours = np.array([steps.time[:-1], steps.time[1:]])[:, steps.continues]
    # The first of the rows may come from the middle of a path.
    firsts = path_starts(steps)[int(steps.position[0] > 0) :] if form.cutoff else np.empty(0, int)
    return TimeSample(
        neighbours, np.array([steps.cutoff[firsts], steps.time[firsts]]), steps.are_numbered(layout)
    )


def _spans(table: Table, starts: Ints) -> list[Span]:
    edges = np.array([partition.start for partition in table.partitions] + [table.rows])
    firsts, starts = np.searchsorted(starts, edges), np.append(starts, table.rows)
    spans = []
    for index, (first, after) in enumerate(pairwise(firsts)):
        if first < after:
            start, stop = int(starts[first]), int(starts[after])
            partitions = table.partitions[index : np.searchsorted(edges, stop)]
            spans.append(Span(table.name, partitions, start, stop, int(after - first)))
    return spans


def _regroup(table: Table, layout: Layout, form: LongForm, workers: Workers) -> Division:
    buckets = Buckets.for_rows(workers.scratch(), table.rows)
    dealt = workers.map(partial(_deal, buckets, layout, form), table.partitions)
    sort = partial(_sort, buckets, [name for names in dealt for name in names], layout, form, table.name)
    divisions = [each for each in workers.map(sort, range(buckets.count)) if each]
    return Division(
        [part for each in divisions for part in each.parts],
        np.sum([each.lengths for each in divisions], axis=0),
        reduce(add, [each.times for each in divisions[:16]]),
    )


def _deal(buckets: Buckets, layout: Layout, form: LongForm, partition: Partition) -> list[str]:
    return buckets.deal(
        (steps.to_arrow(), (steps.path >> np.uint64(16)) % np.uint64(buckets.count))
        for steps in read_steps(partition, layout, form)
    )


def _sort(
    buckets: Buckets, files: list[str], layout: Layout, form: LongForm, name: str, bucket: int
) -> Division | None:
    batch = buckets.gather(files, bucket)
    if not len(batch):
        return None
    batch = batch.take(_order(Steps.from_arrow(batch)))
    steps = Steps.from_arrow(batch)
    starts = path_starts(steps)
    is_new = np.append(True, ~steps.continues | (steps.time[1:] != steps.time[:-1]))
    lengths = np.add.reduceat(is_new, starts, dtype=np.int64)
    if lengths.max() > MAX_STEPS:
        hint = (
            "Forecast fewer" if form.cutoff else "If it has several paths, name their cutoffs with --cutoff"
        )
        raise InputError(
            f"{name}: {describe_path(steps, starts[lengths.argmax()], form)} has {lengths.max():,} steps; "
            f"the limit is {MAX_STEPS:,}. {hint}."
        )
    written = Buckets(buckets.folder, 1).deal([(batch, np.zeros(len(batch), np.uint8))])
    part = Regrouped(name, buckets.folder, written, len(starts))
    return Division([part], np.bincount(lengths, minlength=MAX_STEPS + 1), _time_sample(steps, layout, form))


def _order(steps: Steps) -> Any:
    """Sort by path, then time, then position. The rows come in the order of their positions."""
    paths = pc.dictionary_encode(pa.array(steps.path)).indices.to_numpy().astype(np.int64)
    times = pc.dictionary_encode(pa.array(steps.time))
    ranks = np.argsort(np.argsort(times.dictionary.to_numpy()))
    # One small key sorts several times as fast as three large ones.
    keys = paths * len(ranks) + ranks[times.indices.to_numpy()]
    order = np.argsort(keys)
    has_ties = (np.diff(keys[order]) == 0).any()
    return np.argsort(keys, kind="stable") if has_ties else order
