"""What the history keeps of a window, and how rows that arrive again are told from new ones.

Row identities cannot all be kept, so each cell holds a MinHash sketch: the least row hash in each of 64
buckets. Equal entries prove that two cells share a row, and a smaller one proves that a row is new.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Ints
from otcp_dist.monitoring.diagnosis import Profile
from otcp_dist.monitoring.tally import EMPTY

BUCKETS = 64


@dataclass(frozen=True)
class Subject:
    """What the monitor needs to know about a version, kept so that the history outlives it."""

    task: str
    names: list[str]
    threshold_rows: int
    block_rows: float
    ceiling: float
    """The highest level that it can serve."""
    groups: dict[str, int]
    """The threshold rows of each group that has an alarm of its own."""
    profile: Profile


@dataclass(frozen=True, eq=False)
class Cell:
    """Rows of one window that one version scored at one level."""

    window: int
    version: str
    confidence: float
    target: float
    """The coverage that is wanted, which the controller's level may differ from."""
    rows: int
    first: int
    last: int
    """The least and the greatest clock value."""
    sketch: Ints
    sums: dict[str, Array] = field(default_factory=dict)
    """Totals over rows with true values. A cell without them only counts the rows that were seen."""

    @property
    def key(self) -> tuple[int, int, float, float]:
        return self.window, int(self.version[1:]), self.confidence, self.target

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            rows=self.rows + other.rows,
            first=min(self.first, other.first),
            last=max(self.last, other.last),
            sketch=np.minimum(self.sketch, other.sketch),
            sums={name: array + other.sums[name] for name, array in self.sums.items()},
        )


def in_order(cells: Iterable[Cell]) -> list[Cell]:
    """Merge the cells of each window, version and level, and sort them by those."""
    merged: dict[tuple[int, int, float, float], Cell] = {}
    for cell in cells:
        merged[cell.key] = merged[cell.key] + cell if cell.key in merged else cell
    return [merged[key] for key in sorted(merged)]


def by_window(cells: Iterable[Cell]) -> defaultdict[int, list[Cell]]:
    windows = defaultdict(list)
    for cell in cells:
        windows[cell.window].append(cell)
    return windows


def spans(cells: Sequence[Cell]) -> Ints:
    """Return the clock values at which the cells' joint extent starts and stops, alternately."""
    edges: list[int] = []
    for first, last in sorted((cell.first, cell.last) for cell in cells):
        if edges and first <= edges[-1]:
            edges[-1] = max(edges[-1], last + 1)
        else:
            edges += [first, last + 1]
    return np.array(edges, dtype=np.int64)


def reconcile(stored: Sequence[Cell], suspects: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
    """Decide about cells whose rows lie within `spans(stored)`. Return those to add, and the stored to drop.

    Rows that share none with the history are added. Rows that repeat stored cells and bring more take
    their place. Any other overlap is left out, as it cannot be counted without counting some rows twice.
    """
    known = by_window(stored)
    arrivals = [
        (cells, np.min([cell.sketch for cell in cells], axis=0), known[window])
        for window, cells in by_window(suspects).items()
    ]
    repeating = any(_share(sketch, old.sketch) for _, sketch, olds in arrivals for old in olds)
    added, dropped = [], []
    for cells, sketch, olds in arrivals:
        # A few rows can hide behind a sketch of many. They are repeats if the rest of the table is.
        shared = [
            old
            for old in olds
            if _share(sketch, old.sketch)
            or (repeating and (_within(old.sketch, sketch) or _within(sketch, old.sketch)))
        ]
        grown = sum(cell.rows for cell in cells) > sum(old.rows for old in shared)
        if grown and all(_within(old.sketch, sketch) for old in shared):
            added += cells
            dropped += shared
    return added, dropped


def _share(one: Ints, other: Ints) -> bool:
    return bool(((one == other) & (one != EMPTY)).any())


def _within(part: Ints, whole: Ints) -> bool:
    return bool((whole <= part).all())
