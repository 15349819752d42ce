"""The trailing rows that one plan may learn from: those that set thresholds, and those that fit a map."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.policy.loop import Stream
from otcp_dist.jobs.policy.sampling import at_most
from otcp_dist.monitoring.policy import Plan, Policy
from otcp_dist.monitoring.reach import Reach
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_HELD_ONE_IN = 4
_BLOCKS = 41
"""A prime, so that held-out blocks do not fall at the same hour of every day."""
_PLENTY = 8
"""Rows are held out for the gate only if there are this many times as many as a threshold wants."""
_OLDER_ROWS = 2**14
"""Enough to show a frame the other seasons."""
_OLDER_STRETCHES = 10
_SAME_REGIME = 3
"""Older rows are fitted on only where their median score is within this factor of the newer rows'."""


@dataclass(frozen=True)
class Trailing:
    """Reads a stream's sound windows. Rows come in time order, and None stands for no rows."""

    stream: Stream
    policy: Policy
    plan: Plan
    counts: Mapping[int, int]
    """The rows in each window that may be learned from."""
    _read: dict[Layout, Rows[Any] | None] = field(default_factory=dict)

    def reachable(self, layout: Layout) -> Rows[Any] | None:
        """Return all rows that a threshold or the gate may use."""
        if layout not in self._read:
            planned = sum(rows for window, rows in self.counts.items() if window in self.plan.windows)
            is_thick = not (layout.grouped or layout.block) and planned >= _PLENTY * self.plan.wanted
            start = self.plan.windows.start if is_thick else self.plan.earliest
            windows = range(min(start, self._recent_start), self.plan.windows.stop)
            try:
                self._read[layout] = self._sound_rows(windows, layout)
            except InputError:
                if layout == self.stream.layout:
                    raise
                self._read[layout] = None  # An earlier version may need a column or a model that has gone.
        return self._read[layout]

    def newest(self, layout: Layout) -> Rows[Any] | None:
        """Return the rows of the last `recent` windows that have any, or of the plan's if those are more."""
        rows = self.reachable(layout)
        if rows is None:
            return None
        return rows.where(self.windows_of(rows) >= min(self.plan.windows.start, self._recent_start))

    def held_out(self, held_times: Ints, layout: Layout) -> Rows[Any] | None:
        rows = self.newest(layout) if len(held_times) else None
        return None if rows is None else rows.where(np.isin(rows.clock, held_times))

    def reach(self, rows: Rows[Any], level: float) -> Reach:
        """Choose threshold rows among some of the reachable ones."""
        windows, plan, needed = self.windows_of(rows), self.plan, rows_needed(level)
        if rows.block is not None:
            # With `--block` a threshold counts blocks, so it goes back until it has twice those it needs.
            _, from_the_end = np.unique(rows.block[::-1], return_index=True)
            oldest = windows[::-1][np.sort(from_the_end)[: 2 * needed][-1]]
            start = min(plan.windows.start, max(int(oldest), plan.earliest))
            plan = replace(plan, windows=range(start, plan.windows.stop))
        return Reach.of(windows, rows.cases.group, plan, needed)

    def split(self, rows: Rows[Any], level: float) -> tuple[Reach, Ints]:
        """Return the threshold rows, and the clock values of the rows that are held out for the gate."""
        reach = self.reach(rows, level)
        planned = rows.clock[self.windows_of(rows) >= self.plan.windows.start]
        if len(planned) >= _PLENTY * self.plan.wanted:
            held_times = _every_fourth_block(planned)
            left = ~np.isin(rows.clock, held_times)
            without = self.reach(rows.where(left), level)
            # The gate's test is not worth a group's own threshold.
            if without.own == reach.own:
                left[left] = without.chosen
                return replace(without, chosen=left), held_times
        return reach, planned[:0]

    def for_fit(self, stop: int, current: Calibration | None) -> Rows[Any] | None:
        """Return the rows for a new map, all from windows before `stop`.

        A region that follows its inputs must have seen the inputs of every season. If the current one does
        follow them, up to half of the rows are therefore a sample of older windows.
        """
        windows, layout = self.policy.fit_windows(self.counts, stop), self.stream.layout
        rows = self._sound_rows(windows, layout)
        if rows is None or current is None or current.layout != layout or not _follows_inputs(current, rows):
            return rows
        older = self._sound_rows(range(stop - self.policy.longest_fit, windows.start), layout)
        if older is None:
            return rows
        older = at_most(older, min(len(rows), _OLDER_ROWS))
        return Rows.concat([_since_last_break(older, at_most(rows, _OLDER_ROWS), current), rows])

    def windows_of(self, rows: Rows[Any]) -> Ints:
        return self.policy.windows.index(rows.clock)

    @property
    def _recent_start(self) -> int:
        return sorted(self.counts)[-self.policy.recent :][0]

    def _sound_rows(self, windows: range, layout: Layout) -> Rows[Any] | None:
        rows = self.stream.rows(windows, layout) if windows else None
        if rows is None:
            return None
        # Ids and model names have done their work, and their types may differ from one read to the next.
        rows = replace(rows, id=None, model_version=None)
        rows = rows.where(np.isin(self.windows_of(rows), list(self.counts)))
        return rows if len(rows) else None


def _every_fourth_block(clock: Ints) -> Ints:
    """Return the clock values to hold out. The last block is never among them: it has most to teach."""
    distinct = np.unique(clock)
    blocks = min(_BLOCKS, len(distinct))
    if blocks < _HELD_ONE_IN:
        return distinct[:0]
    from_the_end = np.arange(len(distinct))[::-1] * blocks // len(distinct)
    held: Ints = distinct[from_the_end % _HELD_ONE_IN == 1]
    return held


def _follows_inputs(version: Calibration, rows: Rows[Any]) -> bool:
    """Whether rows of one group get regions of different widths."""
    if not version.layout.task.sizes_are_volumes:
        return False
    rows = at_most(rows, 200)
    return len(np.unique(version.assess(rows).width)) > len(rows.cases.group.counts())


def _since_last_break(older: Rows[Any], newer: Rows[Any], version: Calibration) -> Rows[Any]:
    """Leave out the older rows from before a gross change, such as one of units."""
    usual, values = np.median(version.assess(newer).value), version.assess(older).value
    stretches = np.array_split(values, _OLDER_STRETCHES)
    start = 0
    for place, stretch in enumerate(stretches):
        if len(stretch) and not usual / _SAME_REGIME <= np.median(stretch) <= usual * _SAME_REGIME:
            # The change may have come within the next stretch.
            start = sum(map(len, stretches[: place + 2]))
    return older.take(np.arange(start, len(older)))
