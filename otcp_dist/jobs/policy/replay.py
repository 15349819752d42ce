"""Replay a table through the step, window by window. A window is served before anything may learn from it."""

from bisect import bisect_left
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.jobs.monitor.outcomes import cells_of
from otcp_dist.jobs.policy.counts import Count, in_service
from otcp_dist.jobs.policy.gate import COMPARED_VERSIONS, Verdict
from otcp_dist.jobs.policy.loop import Refusal, find_broken, signs_by_window
from otcp_dist.jobs.policy.sizes import with_quick_sizes
from otcp_dist.jobs.policy.step import Outcome, Rules, step
from otcp_dist.keys import NO_VALUE, Keys
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.watch import Watch
from otcp_dist.runtime.session import Session
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.record.subjects import subject_of
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Timeline:
    """Rows with true values, in time order, cut into windows."""

    rows: Rows[Any]
    windows: list[int]
    """Those that have rows."""
    starts: Ints
    """Where each one's rows begin, and where the last one's end."""
    broken: dict[int, str]

    @classmethod
    def of(cls, rows: Rows[Any], layout: Layout, policy: Policy) -> Self:
        windows, starts = np.unique(policy.windows.index(rows.clock), return_index=True)
        broken = find_broken(signs_by_window(rows, layout, policy.windows), set(), layout.names, policy)
        return cls(rows, windows.tolist(), np.append(starts, len(rows)), broken)

    def within(self, windows: range) -> Rows[Any]:
        first, last = (self.starts[bisect_left(self.windows, end)] for end in (windows.start, windows.stop))
        return self.rows.take(np.arange(first, last))

    def counts(self, stop: int, most: int) -> dict[int, int]:
        """Return the rows in each of the last windows before `stop`."""
        last = bisect_left(self.windows, stop)
        first = max(last - most, 0)
        return dict(
            zip(self.windows[first:last], np.diff(self.starts[first : last + 1]).tolist(), strict=True)
        )


@dataclass
class KeptVersions:
    """Versions that go nowhere. Only what the gate needs of them is kept."""

    reasons: list[str] = field(default_factory=list)
    """Why each refused candidate was refused."""
    _sound: deque[Calibration] = field(default_factory=lambda: deque(maxlen=COMPARED_VERSIONS))
    _refusals: list[Refusal] = field(default_factory=list)
    _attempts: dict[str | None, str] = field(default_factory=dict)

    def current(self) -> Calibration | None:
        return self._sound[-1] if self._sound else None

    def sound(self) -> Sequence[Calibration]:
        return list(self._sound)

    def refusals(self) -> Sequence[Refusal]:
        return self._refusals

    def made_from(self, attempt: str) -> str | None:
        return self._attempts.get(attempt)

    def add(self, candidate: Calibration, verdict: Verdict) -> Calibration:
        name, facts = f"v{len(self._attempts) + 1}", candidate.facts
        candidate = replace(with_quick_sizes(candidate), version=name)
        self._attempts[facts.attempt] = name
        if verdict.passed:
            self._sound.append(candidate)
            self._refusals = [replace(each, stands=False) for each in self._refusals]
        else:
            self._refusals.append(Refusal(facts.made_at or 0, facts.map_until, stands=True))
            self.reasons.append(f"{name}: {verdict.reason}")
        return candidate


class Replay:
    """The stream of a backtest. It shows the step only what had been known at the time."""

    recipe = None

    def __init__(self, rows: Rows[Any], layout: Layout, rules: Rules) -> None:
        self.layout, self.rules = layout, rules
        self.timelines = _by_model(rows, layout, rules.policy)
        self.model = next(iter(self.timelines))
        self.versions = KeptVersions()
        self.watch = Watch()
        self.cells: list[Cell] = []
        """The totals of each window that was served and then observed."""
        self.subjects: dict[str, Subject] = {}
        self.refitted: set[int] = set()
        """The windows that were the first to be served by a new map."""
        self.pooled: set[str] = set()
        """The groups that some version gave no threshold of their own."""
        self.failures: list[str] = []
        self.at_limit = 0
        """In how many windows the controller wanted a higher level than it may ask for."""
        self._rows = rows
        self._unobserved: deque[Cell] = deque()
        self._unserved: deque[tuple[int, Rows[Any]]] = deque()
        """The windows from before the first version, that no version has learned from yet."""
        self._end = 0
        """The first window whose true values have not all arrived."""

    def run(self, session: Session) -> None:
        settings, windows = self.rules.policy.settings, self.rules.policy.windows
        indices, starts = np.unique(windows.index(self._rows.clock), return_index=True)
        stops = np.append(starts[1:], len(self._rows))
        # A forecast's last true value comes long after its window.
        complete = indices
        if self._rows.due is not None:
            complete = np.maximum.accumulate(windows.index(self._rows.known_at))[stops - 1]
        for place, now in enumerate(indices.tolist()):
            known = min(int(np.searchsorted(complete, now - settings.label_delay)), place)
            rows = self._rows.take(np.arange(starts[place], stops[place]))
            if known and now >= indices[0] + settings.warmup + settings.label_delay:
                self._learn_up_to(int(indices[known - 1]) + 1)
                self._serve(now, rows, step(self, self.versions, self.rules, session))
            if self.versions.current() is None:
                self._unserved.append((now, rows))
        self._learn_up_to(int(indices[-1]) + 1)
        self._observe_arrivals()

    @property
    def broken(self) -> Mapping[int, str]:
        return self.timelines[self.model].broken

    def has_recipe(self, version: Calibration) -> bool:
        return True

    def finished(self, count: int) -> Mapping[int, tuple[int, int]]:
        # No row is ever corrected here, so there is nothing for a digest to tell.
        return {w: (rows, 0) for w, rows in self.timelines[self.model].counts(self._end, count).items()}

    def rows(self, windows: range, layout: Layout) -> Rows[Any]:
        return self.timelines[self.model].within(windows)

    def observe(self, current: Calibration) -> int | None:
        # The true values of a warm-up's last windows come after the first version. As in the scheduled
        # jobs, they test the current version, though it never served them.
        while self._unserved and self._unserved[0][0] < self._end:
            window, rows = self._unserved.popleft()
            self._show(cells_of(current, rows, current.predictor.confidence, window))
        self._observe_arrivals()
        episode = self.watch.episodes.get(str(current.version))
        return episode.since if episode else None

    def controller_level(self, version: Calibration) -> float | None:
        if self.watch.standing.version is None:
            return None
        subject = self._subject(version)
        self.at_limit += self.watch.controller.at_limit(subject.curve, subject.ceiling)
        return self.watch.controller.level(subject.curve, subject.ceiling)

    def _learn_up_to(self, end: int) -> None:
        self._end = end
        counts = []
        for model, timeline in self.timelines.items():
            for window in (timeline.windows[0], *timeline.counts(end, 1)):
                if window < end:
                    counts.append(Count(model, window, 1, int(timeline.rows.clock[0]), 0))
        self.model = in_service(sorted(counts, key=lambda count: count.window))

    def _observe_arrivals(self) -> None:
        while self._unobserved and self._unobserved[0].window < self._end:
            self.cells.append(self._show(self._unobserved.popleft()))

    def _show(self, cell: Cell) -> Cell:
        """Show a window to the alarm and the controller."""
        cell = replace(cell, set_aside=cell.window in self.broken)
        return self.watch.observe(cell, self.subjects[cell.version])

    def _serve(self, window: int, rows: Rows[Any], outcome: Outcome) -> None:
        if outcome.failure:
            self.failures.append(str(outcome.failure))
        if outcome.serving is None or outcome.level is None:
            return
        if outcome.candidate and outcome.candidate.calibration is outcome.serving:
            self.pooled.update(outcome.candidate.pooled)
            while self._unserved and self._unserved[0][0] < self._end:
                self._unserved.popleft()
            if not outcome.candidate.keeps_map:
                self.refitted.add(window)
        self._subject(outcome.serving)
        self._unobserved.append(cells_of(outcome.serving, rows, outcome.level, window))

    def _subject(self, version: Calibration) -> Subject:
        name = str(version.version)
        if name not in self.subjects:
            self.subjects[name] = subject_of(version)
        return self.subjects[name]


def _by_model(rows: Rows[Any], layout: Layout, policy: Policy) -> dict[str | None, Timeline]:
    if rows.model_version is None:
        return {None: Timeline.of(rows, layout, policy)}
    models = Keys.of(rows.model_version)
    return {
        None if name == NO_VALUE else name: Timeline.of(rows.where(models.codes == code), layout, policy)
        for code, name in enumerate(models.names)
    }
