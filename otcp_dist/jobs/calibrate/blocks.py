"""Blocks: rows that depend on each other, and so stay on one side of the split."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.jobs.calibrate.days import Days
from otcp_dist.runtime.hashing import LAST_HASH, hashed
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import MIN_FIT_ROWS
from otcp_dist.tasks.rows import Rows

MIN_TIME_BLOCKS = 100
"""Stretches of time are as long as they can be while there are this many."""

_SAMPLED = 8192
"""Distinct blocks or times that are kept. From these, their number is estimated to about 1%."""
_WIDTHS = [
    int(seconds * 10**6) for seconds in (604_800, 86_400, 43_200, 21_600, 10_800, 3600, 900, 300, 60, 10, 1)
]
_ENOUGH_NAMED_BLOCKS = 50
"""With this many threshold blocks, allowing for an unseen one raises the level by 2% of itself."""
_SHUFFLES = 64
"""Orders of the blocks that are tried, in case a few blocks hold nearly all rows."""


def blocks_of(rows: Rows, width: int | None) -> Ints | None:
    """Return each row's block: its --block, or else its stretch of `width` microseconds."""
    if rows.block is not None or rows.time is None or width is None:
        return rows.block
    return (rows.time // width).view(np.uint64)


@dataclass(frozen=True)
class DistinctBlocks:
    """An even sample of the distinct blocks, or else times, of the rows with true values."""

    values: Array
    rows: Ints
    """How many rows have each."""
    days: Days

    @classmethod
    def of(cls, rows: Rows) -> Self:
        values = rows.clock if rows.block is None else rows.block
        times = np.empty(0, np.int64) if rows.time is None else rows.time[rows.known]
        return cls(*np.unique(values[rows.known], return_counts=True), Days.of(times))._thinned()

    def __add__(self, other: Self) -> Self:
        values, rows = _summed(np.append(self.values, other.values), np.append(self.rows, other.rows))
        return type(self)(values, rows, self.days + other.days)._thinned()

    @property
    def is_whole(self) -> bool:
        return len(self.values) < _SAMPLED

    @property
    def distinct(self) -> int:
        """Exact while the sample holds them all; beyond, estimated from how low its hashes are."""
        if self.is_whole:
            return len(self.values)
        return int(_SAMPLED * (LAST_HASH / int(hashed(self.values, 0).max())))

    def _thinned(self) -> Self:
        if len(self.values) <= _SAMPLED:
            return self
        lowest = np.argpartition(hashed(self.values, 0), _SAMPLED)[:_SAMPLED]
        return replace(self, values=self.values[lowest], rows=self.rows[lowest])


@dataclass(frozen=True)
class Blocks:
    """A table's blocks, and which of them are on the side of the fit rows."""

    count: int
    width: int | None
    """In microseconds, if blocks are stretches of time."""
    days: Days
    sample: Array
    sample_rows: Ints
    """Some or all of the blocks, and about how many rows each of them stands for."""
    seed: int
    cutoff: int = 0
    """Blocks whose hash is below this are fitted on."""

    @classmethod
    def find(cls, source: Source, seed: int, pool: Pool) -> Self | None:
        """Return the blocks, half of them to be fitted on. None if the rows have neither blocks nor times."""
        if not (source.layout.block or source.layout.time):
            return None
        found = source.fold(pool, DistinctBlocks.of)
        if found is None or not len(found.values):
            return None
        blocks, count, width = found.values, found.distinct, None
        rows = found.rows * found.distinct // len(found.values)
        if not source.layout.block:
            width = next((w for w in _WIDTHS if len(np.unique(found.values // w)) >= MIN_TIME_BLOCKS), 1)
            blocks, rows = _summed(found.values // width, rows)
            count = len(blocks)
        # Any seed but that of `DistinctBlocks`, whose sample is of the lowest hashes.
        return cls(count, width, found.days, blocks, rows, ~seed)._fitting_on(max(len(blocks) // 2, 1))

    @property
    def named(self) -> bool:
        """Whether they are the values of --block, which are taken as exchangeable with each other."""
        return self.width is None

    @property
    def threshold_blocks(self) -> int:
        on_fit_side = np.count_nonzero(hashed(self.sample, self.seed) < np.uint64(self.cutoff))
        return self.count - self.count * int(on_fit_side) // len(self.sample)

    def hashes(self, rows: Rows) -> Ints:
        blocks = blocks_of(rows, self.width)
        return hashed(rows.position if blocks is None else blocks, self.seed)

    def on_fit_side(self, rows: Rows) -> Bools:
        return self.hashes(rows) < np.uint64(self.cutoff)

    def all_on_one_side(self, fit: bool) -> Self:
        return replace(self, cutoff=LAST_HASH if fit else 0)

    def divided(self, needed: int) -> Self | None:
        """Divide the blocks so that neither side falls short, or return None if that cannot be done.

        The threshold side must have `needed` rows, and of named blocks that many blocks.
        """
        blocks = len(self.sample)
        fit_blocks = np.arange(1, blocks)
        wanted = blocks // 2
        if self.named:
            wanted = min(wanted, max(blocks // 4, blocks - _ENOUGH_NAMED_BLOCKS))
        for shuffle in range(_SHUFFLES):
            shuffled = replace(self, seed=self.seed ^ shuffle)
            fit_rows = self.sample_rows[np.argsort(hashed(self.sample, shuffled.seed))].cumsum()
            possible = (fit_rows[:-1] >= MIN_FIT_ROWS) & (fit_rows[-1] - fit_rows[:-1] >= needed)
            if self.named:
                possible &= self.count - self.count * fit_blocks // blocks >= needed
            if possible.any():
                choices = fit_blocks[possible]
                return shuffled._fitting_on(int(choices[np.argmin(abs(choices - wanted))]))
        return None

    def _fitting_on(self, blocks: int) -> Self:
        highest = int(np.sort(hashed(self.sample, self.seed))[blocks - 1])
        return replace(self, cutoff=min(highest + 1, LAST_HASH))


def _summed(values: Array, rows: Ints) -> tuple[Array, Ints]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, rows, len(distinct)).astype(np.int64)
