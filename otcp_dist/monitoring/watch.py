"""Follows a model through its windows, in order: the alarms, overall and by group, and the controller."""

from dataclasses import dataclass, field
from typing import Any

from otcp_dist.monitoring.alarm import Alarm, Promise
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.controller import Controller, coverage_at


@dataclass
class Episode:
    """A version's latest run of windows in alarm."""

    since: int
    """The window in which the drift seems to have begun."""
    fired: int
    until: int
    overall: bool = False
    groups: set[str] = field(default_factory=set)


class Watch:
    """An alarm stands for its version until another replaces it, even if coverage recovers."""

    def __init__(self) -> None:
        self.episodes: dict[str, Episode] = {}
        self.controller = Controller(0.5)
        self.overall = Alarm()
        self._groups: dict[str, Alarm] = {}
        self._windows: list[int] = []
        self._asked: set[float] = set()
        self._last: Cell | None = None
        self._ringing = False

    def observe(self, cell: Cell, subject: Subject) -> dict[str, Any]:
        """Take the next cell with true values, and return the alarm's state after it."""
        self._turn_to(cell)
        # Above the target, it is the controller that is asking, and the target is all that was promised.
        promised = min(cell.confidence, cell.target)
        promise = Promise(promised, subject.threshold_rows, subject.block_rows)
        self.overall.observe(cell.rows, int(cell.sums["member"]), promise)
        ringing = {}
        for (name, rows), counts in zip(subject.groups.items(), cell.sums["groups"].tolist(), strict=True):
            if sum(counts):
                if name not in self._groups:
                    self._groups[name] = Alarm(share=1 / len(subject.groups))
                self._groups[name].observe(
                    sum(counts), counts[1], Promise(promised, rows, subject.block_rows)
                )
                if self._groups[name].ringing:
                    ringing[name] = self._groups[name]
        self._record(cell, ringing)
        self._steer(cell, subject.ceiling)
        return {"alarm": self._ringing, "evidence": float(f"{self.overall.evidence:.3g}")}

    def _steer(self, cell: Cell, ceiling: float) -> None:
        bins, level = cell.sums["p_values"], self.controller.level(ceiling)
        self._asked.add(level)
        followed = cell.confidence != cell.target and cell.confidence in self._asked
        if sampled := int(bins.sum()):
            delivered = coverage_at(cell.confidence, bins) if followed else None
            self.controller.observe(sampled, coverage_at(level, bins), delivered)

    def _turn_to(self, cell: Cell) -> None:
        last, self._last = self._last, cell
        self._windows.append(cell.window)
        if cell.target != self.controller.target:
            self.controller = Controller(cell.target)
        if last is not None and last.key[1:] != cell.key[1:]:
            answered = last.version != cell.version and last.version in self.episodes
            for alarm in (self.overall, *self._groups.values()):
                alarm.renew(forget=answered)

    def _record(self, cell: Cell, groups: dict[str, Alarm]) -> None:
        alarms = [*groups.values(), *[self.overall] * self.overall.ringing]
        continues, self._ringing = self._ringing, bool(alarms)
        if not alarms:
            return
        if not continues or cell.version not in self.episodes:
            age = min(max(alarm.age for alarm in alarms), len(self._windows))
            self.episodes[cell.version] = Episode(self._windows[-age], cell.window, cell.window)
        episode = self.episodes[cell.version]
        episode.until = cell.window
        episode.overall |= self.overall.ringing
        episode.groups |= groups.keys()
