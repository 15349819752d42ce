"""Make a candidate from a plan: choose its threshold rows, keep or refit the map, and set the thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.job import build, fit, renew
from otcp_dist.jobs.policy.loop import Stream
from otcp_dist.jobs.policy.sampling import at_most
from otcp_dist.monitoring.policy import Plan, Policy
from otcp_dist.monitoring.reach import Reach
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import MIN_FIT_ROWS, FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_HELD_ONE_IN = 4
_BLOCKS = 41
"""A prime, so that held-out blocks do not fall at the same hour of every day."""
_PLENTY = 8
"""Rows are held out for the gate only if there are this many times as many as a threshold wants."""
_COLLAPSED = 0.1
"""A version that covers less of the recent rows than this may have a broken map, so that is not kept."""


@dataclass(frozen=True)
class Candidate:
    calibration: Calibration
    keeps_map: bool
    map_end: int
    """The first window after all that its map saw."""
    threshold_start: int
    held_times: Ints
    """The clock values of the rows that were held out for the gate."""
    pooled: tuple[str, ...]
    """The groups that have no threshold of their own."""


@dataclass(frozen=True)
class Maker:
    """The rows that one plan may use, and the candidates that can be made from them."""

    stream: Stream
    policy: Policy
    plan: Plan
    counts: Mapping[int, int]
    """The rows in each window that may be learned from."""
    session: Session
    _read: dict[Layout, Rows[Any] | None] = field(default_factory=dict)

    def renewed(self, current: Calibration, map_end: int, may_refit: bool) -> Candidate | None:
        """Return the current map with thresholds from rows that it has not seen, or None if it must go."""
        rows, level = self._reachable(current.layout), current.predictor.confidence
        if rows is None:
            return None
        unseen = rows.where(self._windows_of(rows) >= map_end)
        if len(unseen) < rows_needed(level):
            return None
        plan = replace(
            self.plan, windows=range(max(self.plan.windows.start, map_end), self.plan.windows.stop)
        )
        reach, held_times = self._choose(unseen, plan, level)
        if may_refit:
            whole = Reach.of(self._windows_of(rows), rows.cases.group, self.plan, rows_needed(level))
            lost = (set(whole.own) - set(reach.own)) & set(current.predictor.groups.names)
            too_few = len(unseen) < min(self.plan.wanted, len(rows)) // 2
            if (
                self.policy.map_is_due(map_end, whole.start)
                or lost
                or too_few
                or self._has_collapsed(current)
            ):
                return None
        calibration = self._with_thresholds(current, unseen, reach)
        return Candidate(calibration, True, map_end, reach.start, held_times, _pooled(calibration, rows))

    def refitted(self, settings: FitSettings) -> Candidate:
        """Return a new map, fitted on the windows before all of its threshold rows."""
        layout, end = self.stream.layout, self.plan.windows.stop
        rows = self._reachable(layout)
        if rows is None:
            raise InputError("No window with true values has ended yet. Add rows.")
        reach, held_times = self._choose(rows, self.plan, settings.confidence)
        past = self._sound_rows(self.policy.fit_windows(self.counts, reach.start), layout)
        if past is None or len(past) < MIN_FIT_ROWS:
            # A model in its first window has no earlier one, so `build` splits that by block.
            calibration = build(
                _source(rows.where(~np.isin(rows.clock, held_times)), layout), settings, self.session
            )
            return Candidate(calibration, False, end, reach.start, held_times, _pooled(calibration, rows))
        calibration = self._with_thresholds(fit(_source(past, layout), settings, self.session), rows, reach)
        return Candidate(calibration, False, reach.start, reach.start, held_times, _pooled(calibration, rows))

    def newest(self, layout: Layout) -> Rows[Any] | None:
        """Return the rows of the last `recent` windows that have any, or of the plan's if those are more."""
        rows = self._reachable(layout)
        if rows is None:
            return None
        start = min(self.plan.windows.start, self._recent_start)
        return rows.where(self._windows_of(rows) >= start)

    def held_out(self, candidate: Candidate, layout: Layout) -> Rows[Any] | None:
        rows = self.newest(layout)
        if rows is None or not len(candidate.held_times):
            return None
        return rows.where(np.isin(rows.clock, candidate.held_times))

    def _choose(self, rows: Rows[Any], plan: Plan, level: float) -> tuple[Reach, Ints]:
        """Return the threshold rows, and the clock values of the rows that are held out instead."""
        windows, needed = self._windows_of(rows), rows_needed(level)
        reach = Reach.of(windows, rows.cases.group, plan, needed)
        planned = rows.clock[windows >= plan.windows.start]
        if len(planned) >= _PLENTY * plan.wanted:
            held_times = _every_fourth_block(planned)
            left: Bools = ~np.isin(rows.clock, held_times)
            without = Reach.of(windows[left], rows.cases.group.take(left), plan, needed)
            # The gate's test is not worth a group's own threshold.
            if without.own == reach.own:
                left[left] = without.chosen
                return replace(without, chosen=left), held_times
        return reach, planned[:0]

    def _with_thresholds(self, fitted: Calibration, rows: Rows[Any], reach: Reach) -> Calibration:
        groups = reach.own if fitted.layout.grouped else None
        source = _source(rows.where(reach.chosen), fitted.layout)
        # The rows are in this process, and one pass over them is not worth sending to a cluster.
        return self.session.stage("threshold", renew, fitted, source, Session(), groups)

    def _has_collapsed(self, current: Calibration) -> bool:
        rows = self.newest(current.layout)
        return rows is not None and bool(current.assess(at_most(rows, 200)).member.mean() < _COLLAPSED)

    def _reachable(self, layout: Layout) -> Rows[Any] | None:
        """Return all rows that a threshold or the gate may use."""
        if layout not in self._read:
            planned = sum(rows for window, rows in self.counts.items() if window in self.plan.windows)
            is_thick = not layout.grouped and planned >= _PLENTY * self.plan.wanted
            start = self.plan.windows.start if is_thick else self.plan.earliest
            windows = range(min(start, self._recent_start), self.plan.windows.stop)
            try:
                self._read[layout] = self._sound_rows(windows, layout)
            except InputError:
                if layout == self.stream.layout:
                    raise
                self._read[layout] = None  # An earlier version may need a column or a model that has gone.
        return self._read[layout]

    @property
    def _recent_start(self) -> int:
        return sorted(self.counts)[-self.policy.recent :][0]

    def _sound_rows(self, windows: range, layout: Layout) -> Rows[Any] | None:
        rows = self.stream.rows(windows, layout)
        if rows is None:
            return None
        rows = rows.where(np.isin(self._windows_of(rows), list(self.counts)))
        return rows if len(rows) else None

    def _windows_of(self, rows: Rows[Any]) -> Ints:
        return self.policy.windows.index(rows.clock)


def _every_fourth_block(clock: Ints) -> Ints:
    """Return the clock values to hold out. The last block is never among them: it has most to teach."""
    distinct = np.unique(clock)
    blocks = min(_BLOCKS, len(distinct))
    if blocks < _HELD_ONE_IN:
        return distinct[:0]
    from_the_end = np.arange(len(distinct))[::-1] * blocks // len(distinct)
    held: Ints = distinct[from_the_end % _HELD_ONE_IN == 1]
    return held


def _source(rows: Rows[Any], layout: Layout) -> Source:
    """A fit draws its rows by position. Numbering them anew makes it independent of where they came from."""
    return Source.of_rows(replace(rows, position=np.arange(len(rows))), layout)


def _pooled(calibration: Calibration, rows: Rows[Any]) -> tuple[str, ...]:
    if not calibration.layout.grouped:
        return ()
    own = set(calibration.predictor.groups.names) - {OTHER}
    return tuple(sorted(rows.cases.group.counts().keys() - own))
