"""Turns a model's cells into what people read: a verdict, the windows, the groups and the diagnosis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from otcp_dist.monitoring.cells import Cell, Subject, by_window, in_order
from otcp_dist.monitoring.diagnosis import diagnose, in_words
from otcp_dist.monitoring.watch import Episode, Watch
from otcp_dist.monitoring.windows import Windows

Row = dict[str, Any]

_RECENT_WINDOWS = 7
_NAMED = 3


def coverage_of(cells: Sequence[Cell], kind: str = "covered") -> float | None:
    rows = sum(cell.rows for cell in cells)
    return sum(int(cell.sums[kind]) for cell in cells) / rows if rows else None


def window_row(cell: Cell, windows: Windows) -> Row:
    return {
        "start": windows.label(cell.window),
        "version": cell.version,
        "confidence": cell.confidence,
        "rows": cell.rows if cell.sums else 0,
        "coverage": coverage_of([cell]) if cell.sums else None,
    }


def diagnosis_of(cells: Sequence[Cell], subjects: Mapping[str, Subject]) -> list[Row]:
    """Diagnose the cells whose outputs are those of the last."""
    if not cells:
        return []
    subject = subjects[cells[-1].version]
    alike = [cell for cell in cells if subjects[cell.version].names == subject.names]
    if not (sampled := sum(int(cell.sums["p_values"].sum()) for cell in alike)):
        return []
    moments = np.sum([cell.sums["moments"] for cell in alike], axis=0)
    findings = diagnose(subject.names, sampled, moments, subject.profile)
    return [f | {"finding": in_words(f, subject.task) if f["change"] else None} for f in findings]


def groups_of(cells: Sequence[Cell], subjects: Mapping[str, Subject], alarmed: set[str]) -> list[Row]:
    """Return each group's coverage, those in alarm first and then the lowest."""
    totals: dict[str, Any] = {}
    for cell in cells:
        for name, counts in zip(subjects[cell.version].groups, cell.sums["groups"], strict=True):
            totals[name] = totals.get(name, 0) + counts
    rows = [
        {"group": name, "rows": int(n.sum()), "coverage": float(n[1] / n.sum()), "alarm": name in alarmed}
        for name, n in totals.items()
        if n.any()
    ]
    return sorted(rows, key=lambda row: (not row["alarm"], row["coverage"], row["group"]))


@dataclass
class Review:
    """The whole history replayed, so that the result does not depend on how the rows were delivered."""

    windows: Windows
    seen: Sequence[Cell]
    judged: Sequence[Cell]
    subjects: Mapping[str, Subject]

    def __post_init__(self) -> None:
        self.judged = in_order(self.judged)
        self.watch = Watch()
        self._states = [self.watch.observe(cell, self.subjects[cell.version]) for cell in self.judged]
        self.pending: Counter[int] = Counter()
        for sign, cells in ((1, self.seen), (-1, self.judged)):
            for cell in cells:
                self.pending[cell.window] += sign * cell.rows
        self.pending = +self.pending

    @property
    def controller_level(self) -> float | None:
        return self.watch.controller.level(self._ceiling) if self.judged else None

    @property
    def _ceiling(self) -> float:
        return self.subjects[self.judged[-1].version].ceiling

    def result(self, version: str, confidence: float) -> Row:
        """Return the history, with the verdict on one version, whose own level is `confidence`."""
        episode = self.watch.episodes.get(version)
        own = [cell for cell in self.judged if cell.version == version]
        period = self._period(episode, own)
        diagnosis = diagnosis_of(period, self.subjects)
        latest = bool(own) and own[-1] is self.judged[-1]
        generous = latest and self.watch.overall.generous
        return {
            "verdict": self._verdict(version, episode, period, diagnosis),
            "alarm": episode is not None,
            "version": version,
            "confidence": own[-1].target if own else confidence,
            "rows": sum(cell.rows for cell in self.judged),
            "pending": self.pending.total(),
            "coverage": coverage_of(self.judged),
            "drift_since": self.windows.label(episode.since) if episode else None,
            "over_coverage": generous,
            "controller_level": self.controller_level,
            "diagnosis": diagnosis,
            "groups": groups_of(period if episode else self.judged, self.subjects, _groups(episode)),
            "windows": self._window_rows(),
            "notes": self._notes(version, generous),
        }

    def _period(self, episode: Episode | None, own: list[Cell]) -> list[Cell]:
        """Return the cells that the verdict is about: those of the drift, or else the latest."""
        if episode:
            return [cell for cell in self.judged if episode.since <= cell.window <= episode.until]
        return own[-_RECENT_WINDOWS:]

    def _window_rows(self) -> list[Row]:
        rows = {
            cell.key: window_row(cell, self.windows) | {"pending": 0} | state
            for cell, state in zip(self.judged, self._states, strict=True)
        }
        judged, seen = by_window(self.judged), by_window(self.seen)
        for window, pending in self.pending.items():
            cell = (judged[window] or seen[window])[-1]
            empty = window_row(cell, self.windows) | {"pending": 0, "alarm": False, "evidence": None}
            rows.setdefault(cell.key, empty)["pending"] = pending
        return [rows[key] for key in sorted(rows)]

    def _verdict(
        self, version: str, episode: Episode | None, period: list[Cell], diagnosis: list[Row]
    ) -> str:
        if not period:
            return f"No rows with true values have been counted against {version} yet."
        target = min(period[-1].confidence, period[-1].target)
        if episode is None:
            lately = "the last window" if len(period) == 1 else f"the last {len(period)} windows"
            covered = f"{version} covered {coverage_of(period):.1%} in {lately}"
            return f"No alarm. {covered}, for a level of {target:g}."
        since, until = (self.windows.in_words(window) for window in (episode.since, episode.until))
        when = f"since {since}" if episode.until == self.judged[-1].window else f"from {since} to {until}"
        if episode.overall:
            what = f"{version} covered {coverage_of(period, 'member'):.1%} {when}, for a level of {target:g}"
        else:
            names = sorted(episode.groups)
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            what = f"{version} fell short of {target:g} {when} in group {', '.join(names[:_NAMED])}{more}"
        causes = [row["finding"] for row in diagnosis if row["change"]]
        return f"Alarm: {what}. " + (
            f"Above all, {causes[0]}." if causes else "No single output explains it."
        )

    def _notes(self, version: str, generous: bool) -> list[str]:
        notes = []
        if generous:
            notes.append("Coverage has stayed above the level, so regions are needlessly large. Recalibrate.")
        if self.judged and self.watch.controller.at_limit(self._ceiling):
            notes.append(
                f"The level controller has stopped at its limit of {self.controller_level:.4g}, "
                "and rows are still missed too often. Recalibrate."
            )
        if others := [name for name in self.watch.episodes if name != version]:
            notes.append(f"Other versions have had an alarm: {', '.join(others[-_NAMED:])}.")
        return notes


def _groups(episode: Episode | None) -> set[str]:
    return episode.groups if episode else set()
