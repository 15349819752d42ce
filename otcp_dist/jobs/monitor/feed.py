"""A table on its way into the record: how to read it, and how new each of its files is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.jobs.monitor.identity import POSITION_BITS
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.store.versions import version_name
from otcp_dist.tables.partition import FilePiece
from otcp_dist.tables.table import Table
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows
from otcp_dist.tasks.scored import carried_name

VERSION, LEVEL = "version", "confidence"
"""The columns in which `score` says who served a row."""


@dataclass(frozen=True)
class Feed:
    table: Table
    settings: ColumnSettings
    scored: bool = False
    """Whether the table is the output of `score`."""
    has_ids: bool = True
    """False for scores whose input had no id, and whose `id` is therefore only a row number."""
    only: tuple[int, ...] | None = None
    """The windows to read, if not all."""
    ages: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By URL, what puts the files in order of arrival, if not the time at which each was written."""

    def source(self, layout: Layout, windows: Windows, pool: Pool) -> Source:
        """Read the table as the version of this layout would."""
        if self.scored:
            source = Source.of_table(self.table, _for_scores(self.settings), pool, _as_scored(layout))
            bound = source.layout.carrying([VERSION, LEVEL])
            source = replace(source, layout=bound if self.has_ids else replace(bound, id=None))
        else:
            source = Source.of_table(self.table, self.settings, pool, layout)
        source = with_clock(source, windows)
        return source if self.only is None else source.where(partial(_in_windows, windows, self.only))


def scoring_version(table: Table) -> str:
    """Return the version that scored the first row of some scores."""
    for name in (VERSION, LEVEL):
        table.columns.require(name, "With --labels, DATA must be the output of `otcp score`.")
    return version_name(next(table.partitions[0].batches([VERSION], 1)).columns[VERSION][0].as_py())


def _in_windows(windows: Windows, wanted: tuple[int, ...], rows: Rows[Any]) -> Bools:
    return np.isin(windows.index(rows.clock), wanted)


def with_clock(source: Source, windows: Windows) -> Source:
    """See that windows of time have a column to go by. One that is called `time` need not be named."""
    if not windows.by_time or source.layout.time:
        return source
    advice = "Name the time column with --time, or count rows, as in --window 500."
    return replace(source, layout=replace(source.layout, time=source.table.columns.require("time", advice)))


def reads_alike(one: Layout, other: Layout) -> bool:
    """Whether rows that were read for one version can be assessed by the other."""
    parts = ("task", "names", "features", "group", "group_by_label")
    return all(getattr(one, part) == getattr(other, part) for part in parts)


def _for_scores(settings: ColumnSettings) -> ColumnSettings:
    """Scores hold the model's predictions, under the version's own names, and in no need of parsing."""
    return ColumnSettings.parse(settings.model_dump(include={"time", "skip_invalid", "model_version"}))


def _as_scored(layout: Layout) -> Layout:
    """`score` renames the input columns whose names it needs for its own."""
    return replace(
        layout,
        id=layout.id and "id",
        features=tuple(carried_name(name, layout.names) for name in layout.features),
        group=layout.group and carried_name(layout.group, layout.names),
    )


@dataclass(frozen=True)
class Order:
    """Numbers a table's rows so that a newer file's come later, and within a file the later rows."""

    offset: int
    """How many rows the run's other tables have before this one's."""
    starts: Ints
    """The position at which each piece starts."""
    ranks: Ints
    """How many of the run's files are older than each piece's."""

    def __call__(self, positions: Ints) -> Ints:
        first, last = np.searchsorted(self.starts, [positions.min(), positions.max()], "right") - 1
        pieces = first if first == last else np.searchsorted(self.starts, positions, "right") - 1
        numbers: Ints = positions + ((self.ranks[pieces] << POSITION_BITS) + self.offset)
        return numbers

    @classmethod
    def of(cls, feeds: Sequence[Feed]) -> list[Self]:
        """Return the order of each feed. Files of the same age count in the order that they were listed."""
        pieces = [[piece for part in feed.table.partitions for piece in part.pieces] for feed in feeds]
        ages: dict[Any, tuple[float, ...]] = {}
        files = []
        for feed, own in zip(feeds, pieces, strict=True):
            # A table in memory is one file.
            files.append([piece.file if isinstance(piece, FilePiece) else None for piece in own])
            for file in files[-1]:
                ages[file] = feed.ages.get(file.url, (file.modified,)) if file else ()
        ranks = {file: rank for rank, file in enumerate(sorted(ages, key=ages.__getitem__))}
        orders, offset = [], 0
        for own, own_files in zip(pieces, files, strict=True):
            edges = np.cumsum([0, *(piece.rows for piece in own)])
            orders.append(cls(offset, edges[:-1], np.array([ranks[file] for file in own_files], np.int64)))
            offset += int(edges[-1])
        return orders


def positions_of(order: Ints) -> Ints:
    """Return the places of rows among all of a run's tables, from their order numbers."""
    return order & ((1 << POSITION_BITS) - 1)
