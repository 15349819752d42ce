"""Follows a model through its windows, in order: the alarms, overall and by group, and the controller."""

from collections import deque
from dataclasses import dataclass, field, replace

from otcp_dist.monitoring.alarm import Alarm, Promise
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.controller import Controller
from otcp_dist.monitoring.standing import Episode, Standing

LONGEST_LOOK_BACK = 500
"""A drift is dated at most this many windows before its alarm, so that the state stays small."""


@dataclass
class Watch:
    """All that must be remembered of earlier windows in order to take the next one.

    An alarm stands for its version until another version replaces it, even if coverage recovers.
    """

    standing: Standing = field(default_factory=Standing)
    overall: Alarm = field(default_factory=Alarm)
    groups: dict[str, Alarm] = field(default_factory=dict)
    windows: deque[int] = field(default_factory=lambda: deque(maxlen=LONGEST_LOOK_BACK))
    """The window of each of the latest cells that had true values."""
    ringing: bool = False

    @property
    def episodes(self) -> dict[str, Episode]:
        return self.standing.episodes

    @property
    def controller(self) -> Controller:
        return self.standing.controller

    def observe(self, cell: Cell, subject: Subject) -> Cell:
        """Take the next cell, and return it with the alarm's state after it."""
        self.standing.add(cell, subject)
        if not cell.rows:
            return replace(cell, alarm=False, evidence=None)
        self._turn_to(cell, subject)
        promise = Promise(cell.promised, subject.threshold_rows, subject.block_rows)
        self.overall.observe(cell.rows, cell.member, promise)
        self._note_alarms(cell, self._groups_in_alarm(cell, subject))
        self.standing.generous = self.overall.generous
        if not cell.set_aside:
            self.controller.observe(cell.detail.p_values, subject.curve, subject.ceiling, cell.confidence)
        return replace(cell, alarm=self.ringing, evidence=float(f"{self.overall.evidence:.3g}"))

    def _turn_to(self, cell: Cell, subject: Subject) -> None:
        standing, previous = self.standing, self.standing.version
        if subject.confidence != self.controller.target:
            standing.controller = Controller(subject.confidence)
        if previous not in (None, cell.version):
            # A new version answers an alarm. Without one, the evidence so far carries over.
            for alarm in (self.overall, *self.groups.values()):
                alarm.renew(forget=previous in self.episodes)
        standing.version, standing.window = cell.version, cell.window
        self.windows.append(cell.window)

    def _groups_in_alarm(self, cell: Cell, subject: Subject) -> dict[str, Alarm]:
        ringing = {}
        counts = cell.detail.groups.tolist()
        for (name, threshold_rows), (rows, member) in zip(subject.groups.items(), counts, strict=True):
            if not rows:
                continue
            if name not in self.groups:
                self.groups[name] = Alarm(share=1 / len(subject.groups))
            alarm = self.groups[name]
            alarm.observe(int(rows), member, Promise(cell.promised, threshold_rows, subject.block_rows))
            if alarm.ringing:
                ringing[name] = alarm
        return ringing

    def _note_alarms(self, cell: Cell, groups: dict[str, Alarm]) -> None:
        alarms = list(groups.values())
        if self.overall.ringing:
            alarms.append(self.overall)
        continues, self.ringing = self.ringing, bool(alarms)
        if not alarms:
            return
        if not continues or cell.version not in self.episodes:
            age = min(max(alarm.age for alarm in alarms), len(self.windows))
            self.episodes[cell.version] = Episode(self.windows[-age], cell.window, cell.window)
        episode = self.episodes[cell.version]
        episode.until = cell.window
        episode.overall |= self.overall.ringing
        episode.groups = tuple(sorted({*episode.groups, *groups}))
