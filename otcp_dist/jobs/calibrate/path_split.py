"""Which paths set the thresholds, and which true values are left to fit on. No value has a say in that.

Paths that overlap share true values, so a random split would let the fit see the threshold paths' own.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.conformal.bands.examples import latest_of_some_series
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.blocks import DistinctBlocks
from otcp_dist.jobs.calibrate.days import Days
from otcp_dist.runtime.hashing import hashed
from otcp_dist.tasks.rows import Rows

MAX_SERIES = 1_000_000

_MANY_CUTOFFS = 16
"""Paths of one series that do not overlap. With fewer, half of them would be too small a sample."""
_FEW_SERIES = 10
_WANTED = 10
"""Times the fewest threshold paths that a level needs. A small table gives more than half to reach this."""
_PERIODS = 3
_NEVER = 2**62


@dataclass(frozen=True)
class Extents:
    """For each series, in the order of their hashes: its paths, and when the first and the last begin."""

    series: Ints
    paths: Ints
    first: Ints
    last: Ints

    def __add__(self, other: Self) -> Self:
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, both)).by_series()

    def by_series(self) -> Self:
        order = np.argsort(self.series, kind="stable")
        series, starts = np.unique(self.series[order], return_index=True)
        if len(series) > MAX_SERIES:
            raise InputError(
                f"--series names over {MAX_SERIES:,} series. Calibrate parts of them under their own --name."
            )
        return type(self)(
            series,
            np.add.reduceat(self.paths[order], starts),
            np.minimum.reduceat(self.first[order], starts),
            np.maximum.reduceat(self.last[order], starts),
        )


def is_usable(rows: Rows[Paths]) -> Bools:
    """A path that is shorter than the horizon has fewer steps to miss, so it would lower the threshold."""
    usable: Bools = rows.known & (rows.cases.length == rows.cases.horizon)
    return usable


@dataclass(frozen=True)
class Panel:
    """What a split needs to know of a table's usable paths, and a count of the others."""

    extents: Extents
    starts: DistinctBlocks
    """The times at which paths begin."""
    duration: int
    """The longest time from a path's first step to its last."""
    cutoffs: Days
    pending: int
    short: int
    skipped: int
    examples: Paths

    @classmethod
    def of(cls, rows: Rows[Paths]) -> Self:
        usable, times = is_usable(rows), rows.cases.time
        starts = times[usable, 0]
        return cls(
            Extents(rows.cases.series[usable], np.ones(len(starts), np.int64), starts, starts).by_series(),
            DistinctBlocks.of(replace(rows, known=usable, time=times[:, 0], block=None)),
            int((times[usable, -1] - starts).max(initial=0)),
            Days.of(rows.clock[usable]),
            pending=int(np.count_nonzero(~rows.known)),
            short=int(np.count_nonzero(rows.known & ~usable)),
            skipped=rows.skipped,
            examples=latest_of_some_series(rows.cases, np.flatnonzero(usable)),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.extents + other.extents,
            self.starts + other.starts,
            max(self.duration, other.duration),
            self.cutoffs + other.cutoffs,
            self.pending + other.pending,
            self.short + other.short,
            self.skipped + other.skipped,
            latest_of_some_series(Paths.concat([self.examples, other.examples])),
        )

    @property
    def paths(self) -> int:
        return int(self.extents.paths.sum())

    @property
    def overlap(self) -> int:
        """How many starts usually lie within one path, its own included."""
        starts = np.sort(self.starts.values)
        within = np.searchsorted(starts, starts + self.duration, "right") - np.arange(len(starts))
        return int(np.quantile(within, 0.75, method="higher"))

    def blocks(self) -> list[Ints]:
        """Cut the starts into runs, of a few horizons if possible, so that little is lost at their ends."""
        starts = np.sort(self.starts.values)
        size = 1 if self.overlap == 1 else min(3 * self.overlap, max(len(starts) // 32, self.overlap))
        return np.array_split(starts, min(max(len(starts) // size, 2), len(starts)))


@dataclass(frozen=True)
class PathSplit(ABC):
    """Its methods take usable paths."""

    threshold_paths: int
    """About how many there are."""

    @abstractmethod
    def is_threshold(self, paths: Paths) -> Bools: ...

    @abstractmethod
    def fit_steps(self, paths: Paths) -> Bools:
        """Return the (n, H) true values that no threshold path has."""

    @abstractmethod
    def in_history(self, paths: Paths) -> Bools:
        """Return the fit paths that their series' scales come from."""

    @abstractmethod
    def blocks(self, paths: Paths) -> Ints:
        """Return the same number for paths that may depend on each other."""

    @abstractmethod
    def periods(self, paths: Paths) -> list[Bools]:
        """Return the fit paths of some stretches of time, to check a fit on."""


@dataclass(frozen=True)
class ByCutoff(PathSplit):
    """Runs of cutoffs go to one side or the other, for all series alike."""

    firsts: Ints
    """When each block's first path begins."""
    lasts: Ints
    """When its last path ends."""
    threshold: Bools

    @classmethod
    def of(cls, panel: Panel, threshold_share: float, seed: int) -> Self:
        blocks = panel.blocks()
        fit_blocks = max(int(len(blocks) * (1 - threshold_share) + 1e-9), 1)
        threshold = np.ones(len(blocks), bool)
        # One fit block from each stretch, so that both sides see every season.
        rng = np.random.default_rng(seed)
        for stretch in np.array_split(np.arange(len(blocks)), fit_blocks):
            threshold[rng.choice(stretch)] = False
        firsts, lasts = np.array([(block[0], block[-1] + panel.duration) for block in blocks]).T
        return cls(round(panel.paths * threshold.mean()), firsts, lasts, threshold)

    @classmethod
    def without_fit(cls, panel: Panel) -> Self:
        return cls(panel.paths, np.array([-_NEVER]), np.array([_NEVER]), np.array([True]))

    def blocks(self, paths: Paths) -> Ints:
        return np.maximum(np.searchsorted(self.firsts, paths.time[:, 0], "right") - 1, 0)

    def is_threshold(self, paths: Paths) -> Bools:
        return self.threshold[self.blocks(paths)]

    def fit_steps(self, paths: Paths) -> Bools:
        # For each block, where the last threshold block up to it ends, and where the next from it begins.
        after = np.maximum.accumulate(np.where(self.threshold, self.lasts, -_NEVER))
        before = np.minimum.accumulate(np.where(self.threshold, self.firsts, _NEVER)[::-1])[::-1]
        blocks = self.blocks(paths)[:, None]
        clear: Bools = (paths.time > after[blocks]) & (paths.time < before[blocks])
        return clear & ~self.threshold[blocks]

    def in_history(self, paths: Paths) -> Bools:
        return ~self.is_threshold(paths)

    def periods(self, paths: Paths) -> list[Bools]:
        runs = np.array_split(np.flatnonzero(~self.threshold), _PERIODS)
        return [np.isin(self.blocks(paths), run) for run in runs]


@dataclass(frozen=True)
class BySeries(PathSplit):
    """Each series' latest paths are its test, and what came before them its past.

    The latest paths of some series set the thresholds. Every series then has a scale of its own, and a
    threshold path stands to its series' past as the next forecast will.
    """

    series: Ints
    latest_from: Ints
    threshold: Bools

    @classmethod
    def of(cls, extents: Extents, needed: int, seed: int) -> Self:
        count, each = len(extents.series), float(np.median(extents.paths))
        latest = min(math.ceil(1.5 * _WANTED * needed / count), math.ceil(each / 2))
        gap = (extents.last - extents.first) / np.maximum(extents.paths - 1, 1)
        # A little more than the mean gap, since months differ.
        back = gap * (latest - 1) + gap * 0.2 * (latest > 1)
        # The fit has every series' past as well, so it needs less than half of them.
        chosen = min(max(2 * count // 3, _WANTED * needed // latest), 4 * count // 5)
        chosen = min(max(chosen, math.ceil(needed / latest)), count - 1)
        threshold = np.argsort(np.argsort(hashed(extents.series, seed))) < chosen
        return cls(chosen * latest, extents.series, extents.last - back.astype(np.int64), threshold)

    def blocks(self, paths: Paths) -> Ints:
        return np.searchsorted(self.series, paths.series)

    def is_late(self, paths: Paths) -> Bools:
        return paths.time[:, 0] >= self.latest_from[self.blocks(paths)]

    def is_threshold(self, paths: Paths) -> Bools:
        return self.is_late(paths) & self.threshold[self.blocks(paths)]

    def fit_steps(self, paths: Paths) -> Bools:
        places = self.blocks(paths)[:, None]
        is_past = paths.time < self.latest_from[places]
        steps: Bools = is_past | (~is_past[:, :1] & ~self.threshold[places])
        return steps

    def in_history(self, paths: Paths) -> Bools:
        return ~self.is_late(paths)

    def periods(self, paths: Paths) -> list[Bools]:
        return [self.is_late(paths)]


def choose_split(panel: Panel, confidence: float, seed: int) -> ByCutoff | BySeries:
    needed, series = rows_needed(confidence), len(panel.extents.series)
    apart = min(panel.paths / series, len(panel.starts.values) / panel.overlap)
    if apart < _MANY_CUTOFFS and (series >= _FEW_SERIES or len(panel.starts.values) == 1):
        return BySeries.of(panel.extents, needed, seed)
    share = min(max(0.5, _WANTED * needed / panel.paths), 0.75)
    return ByCutoff.of(panel, max(share, needed / panel.paths), seed)
