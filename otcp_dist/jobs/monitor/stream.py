"""One pass over a table for the monitor: which window each row is in, and whether it may have come before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.jobs.monitor.counting import Judge, check_size, sketch
from otcp_dist.jobs.monitor.identity import identities
from otcp_dist.monitoring.cells import Cell
from otcp_dist.monitoring.tally import Tally
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.store.history import Stretch
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Clock:
    """Places a table's rows in a stream that counts rows: position `starts[i]` falls at `places[i]`.

    The last run of positions is new. Those before it repeat stretches that the stream already has.
    """

    starts: tuple[int, ...]
    places: tuple[int, ...]

    def __call__(self, positions: Ints) -> Ints:
        run = np.searchsorted(self.starts, positions, "right") - 1 if len(self.starts) > 1 else 0
        clock: Ints = positions + np.subtract(self.places, self.starts)[run]
        return clock


def align(source: Source, stretches: Sequence[Stretch], pool: Pool) -> Clock:
    """Find the stretches that a table begins with, as a replayed batch or a file that has grown does."""
    candidates = [*stretches, *_from_the_start(stretches)]
    starts, places = [0], []
    while fitting := [each for each in candidates if starts[-1] + each.rows <= source.rows]:
        ends = np.unique([starts[-1] + each.rows for each in fitting])
        digests = source.fold(pool, partial(_digests_up_to, starts[-1], ends, source.layout))
        assert digests is not None
        found = dict(zip((ends - starts[-1]).tolist(), digests.tolist(), strict=True))
        # True values that have arrived since must not make the rows look new.
        matches = [s for s in fitting if found[s.rows][not s.pending] == s.digests[not s.pending]]
        if not matches:
            break
        longest = max(matches, key=lambda each: each.rows)
        starts.append(starts[-1] + longest.rows)
        places.append(longest.start)
    return Clock(tuple(starts), (*places, sum(each.rows for each in stretches)))


def _from_the_start(stretches: Sequence[Stretch]) -> list[Stretch]:
    joined = list(stretches[:1])
    for each in stretches[1:]:
        digests = [(a + b) % 2**64 for a, b in zip(joined[-1].digests, each.digests, strict=True)]
        joined.append(Stretch(0, joined[-1].rows + each.rows, digests, joined[-1].pending or each.pending))
    return joined


def _digests_up_to(start: int, ends: Ints, layout: Layout, rows: Rows) -> Ints:
    sums = np.zeros((len(rows) + 1, 2), np.uint64)
    np.cumsum(np.column_stack(identities(rows, layout)), axis=0, out=sums[1:])
    digests: Ints = sums[np.searchsorted(rows.position, ends)] - sums[np.searchsorted(rows.position, start)]
    return digests


@dataclass(frozen=True)
class Tallies:
    """Tallies by kind and judge. A key is twice the window, plus one for rows that may have come before."""

    tallies: dict[tuple[str, int], Tally]
    calibrated: int = 0
    skipped: int = 0
    pending: int = 0
    digests: Ints = field(default_factory=lambda: np.zeros(2, np.uint64))

    def __add__(self, other: Self) -> Self:
        both = self.tallies.keys() & other.tallies.keys()
        merged = {key: check_size(self.tallies[key] + other.tallies[key]) for key in both}
        return type(self)(
            self.tallies | other.tallies | merged,
            self.calibrated + other.calibrated,
            self.skipped + other.skipped,
            self.pending + other.pending,
            self.digests + other.digests,
        )

    def cells(self, kind: str, judges: Sequence[Judge], suspect: bool) -> list[Cell]:
        return [
            judges[judge].cell(key >> 1, tally, index)
            for (own, judge), tally in sorted(self.tallies.items())
            if own == kind
            for index, key in enumerate(tally.keys.tolist())
            if key & 1 == suspect
        ]


@dataclass(frozen=True)
class Pass:
    """Called on each batch. `assign` gives each row's judge; with none, there is only one."""

    windows: Windows
    judges: Sequence[Judge]
    assign: Callable[[Rows], Ints] | None
    clock: Clock | None
    spans: dict[str, Ints]
    layout: Layout

    def __call__(self, rows: Rows) -> Tallies:
        hashes = identities(rows, self.layout)
        result = Tallies({}, skipped=rows.skipped, pending=int((~rows.known).sum()))
        if self.clock:
            new = np.searchsorted(rows.position, self.clock.starts[-1])
            result = replace(result, digests=np.array([each[new:].sum() for each in hashes]))
        judges = self.assign(rows) if self.assign else None
        for judge in [0] if judges is None else np.unique(judges).tolist():
            mine = np.ones(len(rows), bool) if judges is None else judges == judge
            unseen = mine & ~self._calibrated_on(rows, judge)
            tallies = {
                (kind, judge): self._tally(kind, judge, rows, which, each)
                for kind, which, each in (
                    ("seen", unseen, hashes[0]),
                    ("judged", unseen & rows.known, hashes[1]),
                )
                if which.any()
            }
            result += Tallies(tallies, calibrated=int(mine.sum() - unseen.sum()))
        return result

    def _calibrated_on(self, rows: Rows, judge: int) -> Bools:
        span = self.judges[judge].calibration.facts.time_range
        if span is None or rows.time is None:
            return np.zeros(len(rows), bool)
        inside: Bools = (rows.time >= span[0]) & (rows.time <= span[1])
        return inside

    def _tally(self, kind: str, judge: int, rows: Rows, which: Bools, hashes: Ints) -> Tally:
        if not which.all():
            rows, hashes = rows.take(which), hashes[which]
        clock = self.clock(rows.position) if self.clock else rows.time
        assert clock is not None
        keys, edges = 2 * self.windows.index(clock), self.spans[kind]
        if len(edges) and clock.min() < edges[-1]:
            keys += np.searchsorted(edges, clock, "right") & 1
        tally, codes = sketch(keys, clock, hashes)
        if kind == "seen":
            return tally
        return check_size(replace(tally, sums=tally.sums | self.judges[judge].sums(rows, codes, len(tally))))
