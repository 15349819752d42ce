"""Draw the fit rows: those with the lowest keys, so that the draw is the same however the table is cut."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.split import Blocks, Split
from otcp_dist.runtime.hashing import LAST_HASH
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import MIN_FIT_ROWS, FitSettings
from otcp_dist.tasks.rows import Rows

_SHAPE_ROWS = 2**16
"""More fit rows than this no longer make a region smaller."""
_GROUP_ROWS = 2**20
_NUMBERS_IN_MEMORY = 2**23


@dataclass(frozen=True)
class Haul:
    """The fit rows in a range of keys, and a count of the whole table's rows."""

    parts: tuple[Rows, ...] = ()
    rows: int = 0
    known: int = 0
    eligible: int = 0
    skipped: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def of(cls, split: Split, low: int, high: int, rows: Rows) -> Self:
        eligible, keys = split.may_fit(rows), split.keys(rows)
        found = rows.for_calibration().take(eligible & (keys >= low) & (keys <= high))
        return cls(
            (found,),
            len(rows),
            int(np.count_nonzero(rows.known)),
            int(np.count_nonzero(eligible)),
            rows.skipped,
        )

    def in_key_order(self, split: Split) -> Rows:
        rows = Rows.concat(self.parts)
        return rows.take(np.argsort(split.keys(rows)))


@dataclass(frozen=True)
class Sample:
    split: Split
    counts: Haul
    rows: Rows
    """The fit rows that are held in memory, in the order of their keys."""
    fit_rows: int
    """About how many there are in all."""

    @property
    def rows_for_shape(self) -> int:
        return min(len(self.rows), _SHAPE_ROWS)

    @property
    def for_shape(self) -> Rows:
        """In random order, but with each block's rows together, so that folds do not split blocks."""
        rows = self.rows.take(np.arange(self.rows_for_shape))
        block_keys = self.split.block_keys(rows)
        return rows if block_keys is None else rows.take(np.argsort(block_keys, kind="stable"))

    def few_from_each_block(self, most: int) -> Rows:
        """Return at most this many of each group's rows from each block."""
        groups = self.rows.cases.group.codes
        pairs = np.array([self.split.block_keys(self.rows), groups], np.uint64)
        order = np.lexsort(pairs)
        pairs = pairs[:, order]
        return self.rows.take(
            np.append(order[:most], order[most:][(pairs[:, most:] != pairs[:, :-most]).any(axis=0)])
        )

    def rest(self, source: Source, pool: Pool) -> Iterator[Rows]:
        """Yield the fit rows after `for_shape`, as many at a time as memory allows. Each takes a pass."""
        last = int(self.split.keys(self.rows)[self.rows_for_shape - 1])
        step = _key_for(_in_memory(source), self.counts.eligible)
        for low in range(last + 1, self.split.cutoff + 1, step):
            haul = source.fold(
                pool, partial(Haul.of, self.split, low, min(low + step - 1, self.split.cutoff))
            )
            if haul and len(rows := haul.in_key_order(self.split)):
                yield rows


def draw(source: Source, settings: FitSettings, pool: Pool) -> Sample:
    split = Split(settings.seed, Blocks.find(source, settings.seed, pool))
    if split.blocks:
        split.blocks.require_two(source.layout.block or source.layout.time)
    grouped = source.layout.grouped
    default = min(_GROUP_ROWS if grouped else _SHAPE_ROWS, _in_memory(source))
    held = min(settings.fit_rows, _in_memory(source)) if isinstance(settings.fit_rows, int) else default
    haul = _gather(source, split, held, pool)
    wanted = _fit_rows(haul, source, settings, default, by_block=split.blocks is not None)
    rows = haul.in_key_order(split)
    rows = rows.take(np.arange(min(wanted, held, len(rows))))
    cutoff = int(split.keys(rows)[-1]) if wanted == len(rows) else _key_for(wanted, haul.eligible)
    split = replace(split, cutoff=max(cutoff, int(split.keys(rows)[-1])))
    return Sample(split, replace(haul, parts=()), rows, wanted)


def _gather(source: Source, split: Split, count: int, pool: Pool) -> Haul:
    """Fetch at least this many of the lowest keys. A second pass is needed if many rows are not eligible."""
    high = _key_for(int(count * (3 if split.blocks else 1.2)) + 200, source.rows)
    while True:
        haul = source.fold(pool, partial(Haul.of, split, 0, high)) or Haul()
        if sum(map(len, haul.parts)) >= min(count, haul.eligible):
            return haul
        high = min(LAST_HASH, max(high + high // 4, _key_for(int(count * 1.2) + 200, haul.eligible)))


def _fit_rows(haul: Haul, source: Source, settings: FitSettings, default: int, by_block: bool) -> int:
    needed, asked = rows_needed(settings.confidence), settings.fit_rows
    least = asked if isinstance(asked, int) and not by_block else MIN_FIT_ROWS
    if haul.known < least + needed or haul.eligible < least:
        kind = "rows with true values" if haul.known < haul.rows else "rows"
        raise InputError(
            f"{source.name} has {haul.known:,} {kind}, and confidence {settings.confidence} needs "
            f"{least + needed:,}: {needed:,} threshold rows and {least:,} other rows to fit on"
            f"{', in different blocks' * by_block}. Add rows, or lower --confidence"
            f"{' or --fit-rows' * (least > MIN_FIT_ROWS)}."
        )
    if isinstance(asked, int):
        return min(asked, haul.eligible)
    half = haul.eligible if by_block else max(min(haul.known // 2, haul.known - needed), least)
    return half if asked == "all" else min(half, default)


def _in_memory(source: Source) -> int:
    return _NUMBERS_IN_MEMORY // (len(source.layout.names) + len(source.layout.features) + 4)


def _key_for(count: int, among: int) -> int:
    """Return the key that about this many of the rows are below."""
    return min(LAST_HASH, LAST_HASH * count // max(among, 1))
