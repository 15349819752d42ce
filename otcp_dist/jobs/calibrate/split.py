"""Which rows are fit rows. It depends on the seed and a row's position or block, never on its values."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.runtime.hashing import LAST_HASH, hashed
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.tasks.rows import Rows

MIN_TIME_BLOCKS = 100

_SAMPLED = 8192
_WIDTHS = [
    int(seconds * 10**6) for seconds in (604_800, 86_400, 43_200, 21_600, 10_800, 3600, 900, 300, 60, 10, 1)
]


def blocks_of(rows: Rows, width: int | None) -> Ints | None:
    """Return each row's block: its --block, or else its stretch of `width` microseconds."""
    if rows.block is not None or rows.time is None or width is None:
        return rows.block
    return (rows.time // width).view(np.uint64)


@dataclass(frozen=True)
class DistinctBlocks:
    """An even sample of the distinct blocks, or else times, of the rows with true values."""

    values: Array
    time_range: tuple[int, int] | None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        times = None if rows.time is None or not rows.known.any() else rows.time[rows.known]
        values = rows.clock if rows.block is None else rows.block
        return cls(
            _thinned(values[rows.known]), None if times is None else (int(times.min()), int(times.max()))
        )

    def __add__(self, other: Self) -> Self:
        ends = [*(self.time_range or ()), *(other.time_range or ())]
        return type(self)(
            _thinned(np.append(self.values, other.values)), (min(ends), max(ends)) if ends else None
        )

    @property
    def distinct(self) -> int:
        """Exact while the sample holds them all; beyond, estimated from how low its keys are."""
        if len(self.values) < _SAMPLED:
            return len(self.values)
        return int(_SAMPLED * (LAST_HASH / int(hashed(self.values, 0).max())))


def _thinned(values: Array) -> Array:
    values = np.unique(values)
    return (
        values if len(values) <= _SAMPLED else values[np.argpartition(hashed(values, 0), _SAMPLED)[:_SAMPLED]]
    )


@dataclass(frozen=True)
class Blocks:
    count: int
    width: int | None
    """In microseconds, if blocks are stretches of time."""
    cutoff: int
    """Half of the blocks have a key up to this."""
    time_range: tuple[int, int] | None

    @classmethod
    def find(cls, source: Source, seed: int, pool: Pool) -> Self | None:
        """Return None if the rows have neither blocks nor times."""
        if not (source.layout.block or source.layout.time):
            return None
        found = source.fold(pool, DistinctBlocks.of)
        if found is None or not len(found.values):
            return None
        blocks, count, width = found.values, found.distinct, None
        if not source.layout.block:
            stretches = partial(np.floor_divide, found.values)
            width = next((w for w in _WIDTHS if len(np.unique(stretches(w))) >= MIN_TIME_BLOCKS), 1)
            count = len(blocks := np.unique(stretches(width)))
        # Any seed but that of `DistinctBlocks`: its sample is that of the lowest keys.
        return cls(
            count, width, int(np.sort(hashed(blocks, ~seed))[max(len(blocks) // 2 - 1, 0)]), found.time_range
        )

    def require_two(self, column: str | None) -> None:
        if self.count < 2:
            raise InputError(
                f"All rows have the same {column}, so they cannot be split by it. Leave that flag out."
            )


@dataclass(frozen=True)
class Split:
    seed: int
    blocks: Blocks | None
    cutoff: int = LAST_HASH
    """Rows with a key up to this are fitted on, if their block is on that side."""

    def keys(self, rows: Rows) -> Ints:
        return hashed(rows.position, self.seed)

    def block_keys(self, rows: Rows) -> Ints | None:
        blocks = None if self.blocks is None else blocks_of(rows, self.blocks.width)
        return None if blocks is None else hashed(blocks, ~self.seed)

    def may_fit(self, rows: Rows) -> Bools:
        block_keys = self.block_keys(rows)
        return (
            rows.known
            if block_keys is None or not self.blocks
            else rows.known & (block_keys <= self.blocks.cutoff)
        )

    def is_threshold(self, rows: Rows) -> Bools:
        return rows.known & (~self.may_fit(rows) if self.blocks else self.keys(rows) > self.cutoff)
