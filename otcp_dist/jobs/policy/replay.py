"""Replaying rows window by window under a policy. A window is scored before anything may learn from it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.counting import Judge
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.policy import Plan, Policy
from otcp_dist.monitoring.review import window_row
from otcp_dist.monitoring.tally import finite
from otcp_dist.monitoring.watch import Watch
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Timeline:
    """Rows with true values, sorted by their windows."""

    rows: Rows
    windows: Ints

    def within(self, windows: range) -> Rows:
        return self.rows.take(np.arange(*np.searchsorted(self.windows, [windows.start, windows.stop])))


@dataclass
class Replay:
    timeline: Timeline
    policy: Policy
    build: Callable[[Rows], Calibration]
    renew: Callable[[Calibration, Rows], Calibration]

    calibration: Calibration | None = None
    cells: list[Cell] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """What the result says of each cell."""
    subjects: dict[str, Subject] = field(default_factory=dict)
    watch: Watch = field(default_factory=Watch)
    failures: list[str] = field(default_factory=list)
    """Why planned recalibrations could not be made."""
    at_limit: int = 0
    """In how many windows the controller wanted a higher level than it may ask for."""
    _map_end: int | None = None
    _unlabelled: deque[int] = field(default_factory=deque)

    def run(self) -> None:
        settings, windows = self.policy.settings, np.unique(self.timeline.windows).tolist()
        for now in windows:
            if now >= windows[0] + settings.warmup + settings.label_delay:
                self._learn_up_to(now - settings.label_delay)
                refitted = self._recalibrate(now)
                if self.calibration is not None:
                    self._score(now, self.calibration, refitted)
        self._learn_up_to(windows[-1] + 1)

    def _learn_up_to(self, end: int) -> None:
        while self._unlabelled and self.cells[self._unlabelled[0]].window < end:
            cell = self.cells[index := self._unlabelled.popleft()]
            self.rows[index] |= self.watch.observe(cell, self.subjects[cell.version])

    def _recalibrate(self, now: int) -> bool:
        """Do what the policy asks, and return whether the map is new."""
        episode = self.watch.episodes.get(str(self.calibration.version)) if self.calibration else None
        plan = self.policy.plan(now, self._map_end, episode is not None, episode.since if episode else None)
        if plan is None:
            return False
        try:
            renewed = self._carry_out(plan)
        except InputError as error:  # As in production, the current version then stays.
            self.failures.append(str(error))
            return False
        self.calibration = replace(renewed, version=f"v{len(self.subjects) + 1}")
        self._map_end = self._map_end if plan.fit is None else plan.fit.stop
        return plan.fit is not None

    def _carry_out(self, plan: Plan) -> Calibration:
        recent = self.timeline.within(plan.threshold)
        fitted = self.calibration if plan.fit is None else self.build(self.timeline.within(plan.fit))
        assert fitted is not None
        return self.renew(fitted, recent)

    def _score(self, now: int, calibration: Calibration, refitted: bool) -> None:
        level = target = calibration.predictor.confidence
        if self.policy.follows_controller and self.watch.controller.target == target:
            level = self.watch.controller.level(calibration.predictor.max_confidence)
            self.at_limit += self.watch.controller.at_limit(calibration.predictor.max_confidence)
        judge, rows = Judge(calibration, level, target), self.timeline.within(range(now, now + 1))
        sums = {name: array[0] for name, array in judge.sums(rows, np.zeros(len(rows), int), 1).items()}
        cell = Cell(now, judge.version, level, target, len(rows), now, now, np.empty(0, int), sums)
        size = finite(np.asarray(calibration.assess(rows, level).size).mean())
        self.subjects[judge.version] = judge.subject()
        self._unlabelled.append(len(self.cells))
        self.cells.append(cell)
        self.rows.append(window_row(cell, self.policy.windows) | {"mean_size": size, "refit": refitted})
