"""Joining true values that arrive late to the output of `score`, on the workers.

Only keys, positions and true values are moved. The scores gain columns as they are read.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.feed import Feed, Order
from otcp_dist.jobs.monitor.hashes import absorb, id_hashes
from otcp_dist.jobs.monitor.identity import best, numbered
from otcp_dist.jobs.monitor.spill import Spill, key_ranges, narrowed, read_keys, read_positions, spill_by_key
from otcp_dist.keys import as_text
from otcp_dist.runtime.pool import Pool
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.partition import Batch, Partition
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import BATCH_ROWS


@dataclass(frozen=True)
class LabelledPartition(Partition):
    """A partition of scores that also has columns of true values. They are null where none has come."""

    truths: pa.Schema
    matches: Sequence[Spill]
    """The position and the true values of each row that has any."""

    def batches(self, columns: Sequence[str], rows: int, numbers: Collection[str] = ()) -> Iterator[Batch]:
        wanted = [name for name in columns if name in self.truths.names]
        matches = self.matched() if wanted else None
        for batch in super().batches([name for name in columns if name not in wanted], rows, numbers):
            if matches is None:
                batch.columns.update(
                    {name: pa.nulls(batch.rows, self.truths.field(name).type) for name in wanted}
                )
            else:
                position, own = (
                    matches["position"].to_numpy(),
                    np.arange(batch.start, batch.start + batch.rows),
                )
                found = np.searchsorted(position, own).clip(max=len(position) - 1)
                indices = pa.array(found, mask=position[found] != own)
                for name in wanted:
                    batch.columns[name] = (
                        matches[_column(self.truths.names.index(name))].take(indices).combine_chunks()
                    )
            yield batch

    def matched(self) -> pa.Table | None:
        return read_positions(self.matches, self.start, self.start + self.rows)


@dataclass(frozen=True)
class Labelled:
    table: Table
    """The scores, with the layout's columns of true values."""
    truths: pa.Schema
    matches: Sequence[Spill]
    counts: Counter[str]
    """How many scored rows were `matched`, or `unclear`; and how many true values were `unscored`."""
    by: str
    """What the rows were matched on, in words."""

    def notes(self) -> list[str]:
        notes = []
        if self.counts["unscored"]:
            notes.append(f"Left out {self.counts['unscored']:,} true values whose {self.by} was not scored.")
        if self.counts["unclear"]:
            notes.append(
                f"{self.counts['unclear']:,} rows stay pending, since their id was scored at several times. "
                "Give the true values the rows' time column too."
            )
        return notes


@dataclass(frozen=True)
class _Side:
    """The columns by which one of the two tables is matched."""

    names: tuple[str, ...]
    time: str | None
    """The time column, if it is part of the key."""
    layout: Layout
    skip_invalid: bool

    def keys(self, values: Values) -> Ints:
        columns = []
        for name in self.names:
            ids = values.column(name)
            if not self.layout.task.label_keys(self.layout):
                missing = (
                    ids if pa.types.is_integer(ids.type) or "binary" in str(ids.type) else as_text(ids)
                ).is_null()
                values.reject(
                    missing.to_numpy(zero_copy_only=False), lambda _: "the id is missing", "Give it one"
                )
            columns.append(id_hashes(ids))
        if self.time:
            columns.append(self.layout.task.read_times(values, self.time))
        return absorb(np.zeros(values.batch.rows, np.uint64), columns)


def join_labels(
    scores: Table, labels: Table, layout: Layout, job: ColumnSettings, scratch: str, pool: Pool
) -> Labelled:
    """Give each scored row the latest true values of its id, and of its time if the labels have times."""
    truths = layout.task.find_truths(layout, labels.columns, job)
    if not truths or not layout.predictions:
        raise InputError(
            f"{labels.name} has no true values for predictions. Name them with --target or --label."
        )
    scored_side, label_side, scored_time = _sides(scores, labels, layout, job)
    [order] = Order.of([Feed(labels, job)])
    scored = pool.fold(partial(_scored_keys, scored_side, scored_time, scratch), scores.partitions)
    given = pool.fold(partial(_label_keys, label_side, truths, order, scratch), labels.partitions)

    # A row of true values takes more room than a key.
    ranges = key_ranges(scores.rows + labels.rows * (1 + len(truths) // 4))
    shares = [(low, high, narrowed(scored, low, high), narrowed(given, low, high)) for low, high in ranges]
    results = pool.map(partial(_match, scratch), shares)
    matches = [spill for spills, _ in results for spill in spills]
    kinds = [
        given[0].schema.field(_column(place)).type if given else pa.null() for place in range(len(truths))
    ]
    added = pa.schema(zip(layout.truths, kinds, strict=True))
    table = replace(scores, partitions=tuple(labelled(each, added, matches) for each in scores.partitions))
    by = " and ".join(filter(None, (*label_side.names, label_side.time)))
    return Labelled(table, added, matches, sum((counts for _, counts in results), Counter[str]()), by)


def labelled(partition: Partition, truths: pa.Schema, matches: Sequence[Spill]) -> LabelledPartition:
    own = {each.name: getattr(partition, each.name) for each in fields(Partition)}
    own["schema"] = pa.schema(
        [*(each for each in partition.schema if each.name not in truths.names), *truths]
    )
    matches = narrowed(matches, partition.start, partition.start + partition.rows)
    return LabelledPartition(**own, truths=truths, matches=matches)


def _sides(
    scores: Table, labels: Table, layout: Layout, job: ColumnSettings
) -> tuple[_Side, _Side, str | None]:
    """Return how the scores and the labels are keyed, and the scores' time column."""
    named = job.time or layout.time
    time = scores.columns.find(named) if named else None
    label_time: str | None
    if layout.task.label_keys(layout):
        names = scored_names = tuple(name for name in layout.task.label_keys(layout) if name != layout.time)
        names = tuple(labels.columns.require(name, "True values are matched by it.") for name in names)
        label_time = labels.columns.require(str(layout.time), "True values are matched by it.")
    else:
        scored_names = (scores.columns.require("id", "DATA must be the output of `otcp score`."),)
        own = job.id or labels.columns.find(layout.id or "id") or "id"
        names = (labels.columns.require(own, "Name it with --id."),)
        label_time = labels.columns.find(time) if time else None
    scored_side = _Side(scored_names, time if label_time else None, layout, job.skip_invalid)
    return scored_side, _Side(names, label_time, layout, job.skip_invalid), time


def _scored_keys(side: _Side, time: str | None, scratch: str, partition: Partition) -> list[Spill]:
    def tables() -> Iterator[pa.Table]:
        for batch in partition.batches([*side.names, *filter(None, [time])], BATCH_ROWS):
            values = Values(batch, partition.spelling, side.skip_invalid)
            position = np.arange(batch.start, batch.start + batch.rows)
            times = side.layout.task.read_times(values, time) if time else np.zeros(batch.rows, np.int64)
            yield _valid(values, pa.table({"key": side.keys(values), "position": position, "time": times}))

    return spill_by_key(tables(), scratch)


def _label_keys(
    side: _Side, truths: Sequence[str], order: Order, scratch: str, partition: Partition
) -> list[Spill]:
    def tables() -> Iterator[pa.Table]:
        for batch in partition.batches([*side.names, *filter(None, [side.time]), *truths], BATCH_ROWS):
            values = Values(batch, partition.spelling, side.skip_invalid)
            columns = {
                "key": side.keys(values),
                "order": order(np.arange(batch.start, batch.start + batch.rows)),
            }
            for place, name in enumerate(truths):
                columns[_column(place)] = side.layout.task.read_truth(values, side.layout, name)
            yield _valid(values, pa.table(columns))

    return spill_by_key(tables(), scratch)


def _match(
    scratch: str, share: tuple[int, int, list[Spill], list[Spill]]
) -> tuple[list[Spill], Counter[str]]:
    low, high, scored_spills, label_spills = share
    if not label_spills:
        return [], Counter()
    labels = read_keys(label_spills, low, high)
    if not scored_spills:
        return [], Counter(unscored=len(labels))
    scored = read_keys(scored_spills, low, high)
    numbers = numbered(np.append(labels["key"].to_numpy(), scored["key"].to_numpy()))
    given, wanted = numbers[: len(labels)], numbers[len(labels) :]

    # Labels come first, so they have the lowest numbers. An id that was scored at two times names two rows.
    has_label, time = wanted <= given.max(initial=-1), scored["time"].to_numpy()
    one_time = np.zeros(len(numbers), np.int64)
    one_time[wanted] = time
    unclear = has_label & np.isin(wanted, wanted[time != one_time[wanted]])
    rows = np.flatnonzero(has_label & ~unclear)
    counts = Counter(
        matched=len(rows), unclear=int(unclear.sum()), unscored=int((~np.isin(given, wanted)).sum())
    )
    if not len(rows):
        return [], counts

    position, order = scored["position"].to_numpy()[rows], labels["order"].to_numpy()
    columns = {"position": position}
    for name in labels.column_names[2:]:
        # Column by column, so that a gap never erases a value that came before.
        latest = best(given, labels[name].is_valid().to_numpy(), order)
        columns[name] = labels[name].take(latest[wanted[rows]])
    return [Spill.write_in_order(pa.table(columns), position, scratch)], counts


def _valid(values: Values, table: pa.Table) -> pa.Table:
    return table if values.invalid is None else table.filter(~values.invalid)


def _column(place: int) -> str:
    """Name a column of true values in a spill, where the user's own name could clash with ours."""
    return f"truth_{place}"
