"""The files that bring a model's true values, and the windows of each. A file is read for these once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.files import absolute
from otcp_dist.jobs.monitor.feed import Feed
from otcp_dist.jobs.monitor.identity import Identities, numbered
from otcp_dist.jobs.policy.counts import Count, added
from otcp_dist.keys import Keys
from otcp_dist.monitoring.windows import MAX_WINDOWS, Windows, too_many_windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.record.head import Joined, Joins
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import OUTPUT_SUFFIX, File, list_files
from otcp_dist.tables.partition import FilePiece, Partition
from otcp_dist.tables.table import open_table
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Delivery:
    """A file of `data`, or a file of scores with its late true values."""

    name: str
    """The URL of the user's file, by which the record knows it."""
    file: File | str
    """What to read."""
    stamp: str
    written: float
    joined: Joined | None = None
    counts: tuple[Count, ...] = ()

    @property
    def url(self) -> str:
        return self.file if isinstance(self.file, str) else self.file.url


def stamp_of(file: File) -> str:
    return key_of(file.url, file.stamp)


def find_deliveries(job: WatchJob, store: Store, joins: Joins, pool: Pool) -> list[Delivery]:
    # An empty folder is refused, since a disk that is not mounted would look as if every file were deleted.
    files = list_files(job.data, allow_empty=True) or list_files(job.data)
    found = [Delivery(f.url, f, stamp_of(f), f.modified) for f in [*files, *_joined_by_format_1(job, joins)]]
    for url, each in joins.files.items():
        found.append(Delivery(url, store.location("record", each.name), each.digest, each.time, each))

    key = key_of(
        job.model_dump(mode="json", include=set(CalibrationColumns.model_fields), exclude_defaults=True),
        job.window,
    )
    noted = recall(store, "deliveries", key) or {}
    counts = {stamp: tuple(Count(*each) for each in own) for stamp, own in noted.items()}
    new = [each for each in found if each.stamp not in counts]
    for alike in by_columns(new):
        others = [replace(each, counts=counts.get(each.stamp, ())) for each in found]
        counts |= _count(job, store, alike, others, pool)
    if new:
        remember(store, "deliveries", key, {each.stamp: counts[each.stamp] for each in found})
    return [replace(each, counts=counts[each.stamp]) for each in found]


def by_columns(deliveries: Sequence[Delivery]) -> Iterator[list[Delivery]]:
    """Group deliveries that can be read as one table: those of `data`, and joined scores by their columns."""
    groups: dict[str | None, list[Delivery]] = {}
    for each in deliveries:
        groups.setdefault(each.joined.columns if each.joined else None, []).append(each)
    yield from groups.values()


def feed_of(job: WatchJob, alike: Sequence[Delivery], pool: Pool, **options: Any) -> Feed:
    table = open_table([each.file for each in alike], job, pool.map)
    return Feed(table, job, scored=alike[0].joined is not None, **options)


def reader_of(store: Store, alike: Sequence[Delivery]) -> Calibration:
    """Return the last version that scored any of these joined scores, or if it is pruned the current."""
    versions = [each.joined.version for each in alike if each.joined]
    try:
        return Calibration.load(store, max(versions, key=lambda name: int(name[1:])))
    except InputError:
        return Calibration.load(store)


def _joined_by_format_1(job: WatchJob, joins: Joins) -> list[File]:
    """Format 1 kept joined rows in the outbox. Their labels may have been deleted since."""
    if job.labels is None:
        return []
    outbox = absolute(str(job.outbox)).rstrip("/")
    files = list_files(f"{outbox}/_labelled", allow_empty=True)
    return [
        f for f in files if f"{outbox}/{f.name.removesuffix('.parquet')}{OUTPUT_SUFFIX}" not in joins.files
    ]


def _count(
    job: WatchJob, store: Store, new: Sequence[Delivery], others: Sequence[Delivery], pool: Pool
) -> dict[str, tuple[Count, ...]]:
    """Return the counts of some new deliveries, by stamp."""
    windows = Windows.parse(job.window)
    if new[0].joined:
        source = feed_of(job, new, pool).source(reader_of(store, new).layout, windows, pool)
    else:
        # Opened beside a file that has true values, a new one may be empty, or still lack them.
        beside = [each for each in others if not each.joined and any(count.rows for count in each.counts)][
            -1:
        ]
        source = Source.of_table(feed_of(job, [*beside, *new], pool).table, job, pool)
    stamps = {each.url: each.stamp for each in new}
    pieces = [
        piece for each in source.table.partitions for piece in each.pieces if isinstance(piece, FilePiece)
    ]
    ends = np.cumsum([piece.rows for piece in pieces])
    partitions = tuple(each for each in source.table.partitions if _has_any(each, stamps))
    counts: dict[str, list[Count]] = {each.stamp: [] for each in new}
    if partitions:
        source = replace(source, origin=replace(source.table, partitions=partitions))
        owners = [stamps.get(piece.file.url) for piece in pieces]
        found = source.fold(pool, partial(_count_batch, source.layout, windows, owners, ends), _add) or {}
        for (stamp, _, _), count in found.items():
            if stamp is not None:
                counts[stamp].append(count)
    return {stamp: tuple(own) for stamp, own in counts.items()}


def _has_any(partition: Partition, urls: Mapping[str, str]) -> bool:
    return any(isinstance(piece, FilePiece) and piece.file.url in urls for piece in partition.pieces)


_Counts = dict[tuple[str | None, str | None, int], Count]
"""By the file's stamp, the model and the window."""


def _count_batch(
    layout: Layout, windows: Windows, owners: Sequence[str | None], ends: Ints, rows: Rows[Any]
) -> _Counts:
    if not len(rows):
        return {}
    piece, window = np.searchsorted(ends, rows.position, "right"), windows.index(rows.clock)
    models = None if rows.model_version is None else Keys.of(rows.model_version)
    numbers = numbered(piece, window, *([] if models is None else [models.codes]))
    _, examples = np.unique(numbers, return_index=True)
    known = np.bincount(numbers, rows.known).astype(np.int64)
    firsts, digests = rows.clock[examples], np.zeros(len(examples), np.int64)
    np.minimum.at(firsts, numbers, rows.clock)
    np.add.at(
        digests, numbers, Identities.of(rows, layout, rows.position).content.astype(np.int64) * rows.known
    )
    counts: _Counts = {}
    for number, row in enumerate(examples.tolist()):
        model = None if models is None else models.names[models.codes[row]]
        count = Count(model, int(window[row]), int(known[number]), int(firsts[number]), int(digests[number]))
        key = (owners[piece[row]], model, count.window)
        counts[key] = added(counts[key], count) if key in counts else count
    return counts


def _add(first: _Counts, second: _Counts) -> _Counts:
    both = first | second | {key: added(first[key], second[key]) for key in first.keys() & second.keys()}
    windows = len({window for _, _, window in both})
    if windows > MAX_WINDOWS:
        raise too_many_windows(windows)
    return both
