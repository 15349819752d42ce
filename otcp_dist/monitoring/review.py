"""Turns a model's cells into what people read: a verdict, the windows, the groups and the diagnosis."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from otcp_dist.monitoring.cells import Cell, Subject, coverage_of, mean, mean_width_of, version_coverage_of
from otcp_dist.monitoring.diagnosis import diagnose, in_words
from otcp_dist.monitoring.standing import Episode, Standing
from otcp_dist.monitoring.tally import finite
from otcp_dist.monitoring.windows import Windows

Row = dict[str, Any]

RECENT_WINDOWS = 7
"""Without an alarm, the verdict and the diagnosis are about this many windows."""
_NAMED = 3
_GROWN = 1.5
"""Regions this many times their usual width have grown a lot: in two outputs, over twice the area."""
_WIDTH_NOW, _WIDTH_BEFORE = 3, 365
"""The newest windows' width is compared with that of this many before them."""


def window_row(cell: Cell, windows: Windows) -> Row:
    row = {
        "start": windows.label(cell.window),
        "version": cell.version,
        "confidence": cell.confidence,
        "rows": cell.rows,
        "coverage": mean(cell.covered, cell.rows),
        "version_coverage": mean(cell.member, cell.rows),
        "mean_size": finite(cell.size / cell.sized) if cell.sized else None,
        "mean_width": mean_width_of([cell]),
        "pending": cell.pending,
        "alarm": cell.alarm,
        "evidence": cell.evidence,
    }
    return row | steps_of(cell.steps, cell.steps_covered)


def steps_of(steps: int, covered: int) -> Row:
    """Return what results say of the steps of forecasts, if there are any."""
    return {"steps": steps, "step_coverage": covered / steps} if steps else {}


def diagnosis_of(cells: Sequence[Cell], subjects: Mapping[str, Subject]) -> list[Row]:
    """Diagnose the cells whose outputs are those of the last."""
    if not cells:
        return []
    subject = subjects[cells[-1].version]
    alike = [cell.detail for cell in cells if subjects[cell.version].names == subject.names]
    sampled = sum(detail.sampled for detail in alike)
    if not sampled:
        return []
    moments = np.sum([detail.moments for detail in alike], axis=0)
    findings = diagnose(subject.names, sampled, moments, subject.profile)
    kind = (subject.profile["bounded"], subject.predicted)
    return [f | {"finding": in_words(f, *kind) if f["change"] else None} for f in findings]


def groups_of(cells: Sequence[Cell], subjects: Mapping[str, Subject], alarmed: Container[str]) -> list[Row]:
    """Return each group's coverage in these cells, those in alarm first and then the lowest."""
    totals = Standing()
    for cell in cells:
        totals.add(cell, subjects[cell.version])
    return _group_rows(totals, alarmed)


def _group_rows(totals: Standing, alarmed: Container[str]) -> list[Row]:
    rows: list[Row] = [
        {"group": name, "rows": int(count), "coverage": member / count, "alarm": name in alarmed}
        for name, (count, member) in totals.groups.items()
        if count
    ]
    return sorted(rows, key=lambda row: (not row["alarm"], row["coverage"], row["group"]))


def growth_of(cells: Sequence[Cell]) -> str | None:
    """Return a sentence if the newest regions are much wider than they used to be."""
    sized = [cell for cell in cells[-_WIDTH_NOW - _WIDTH_BEFORE :] if cell.sized]
    newest = min(_WIDTH_NOW, len(sized) // 2)
    if not newest:
        return None
    # The lower quartile still tells the usual width when most of the windows have been wide.
    usual = np.quantile([cell.width / cell.sized for cell in sized[:-newest]], 0.25, method="lower")
    now = mean_width_of(sized[-newest:])
    if now is None or not 0 < _GROWN * usual <= now:
        return None
    return f"Regions have grown: they are {now / usual:.1f} times as wide as they were."


@dataclass(frozen=True)
class Review:
    """A history, with the verdict on one version."""

    version: str
    subject: Subject
    windows: Windows
    standing: Standing
    shown: Sequence[Cell]
    """The cells that the result lists, in order, up to the newest."""
    period: Sequence[Cell]
    """The cells that the verdict is about: those of the version's drift, or else its latest."""
    subjects: Mapping[str, Subject]
    """Those of the period's versions."""
    controller_level: float | None

    @property
    def _episode(self) -> Episode | None:
        return self.standing.episodes.get(self.version)

    @property
    def _generous(self) -> bool:
        return self.standing.generous and self.standing.version == self.version

    def result(self) -> Row:
        standing, episode = self.standing, self._episode
        diagnosis = diagnosis_of(self.period, self.subjects)
        if episode:
            groups = groups_of(self.period, self.subjects, episode.groups)
        else:
            groups = _group_rows(standing, ())
        sentences = [self._verdict(diagnosis), growth_of(self.shown)]
        return {
            "verdict": " ".join(filter(None, sentences)),
            "alarm": episode is not None,
            "version": self.version,
            "confidence": self.subject.confidence,
            "rows": standing.rows,
            "pending": standing.pending,
            "coverage": mean(standing.covered, standing.rows),
            **steps_of(standing.steps, standing.steps_covered),
            "drift_since": self.windows.label(episode.since) if episode else None,
            "over_coverage": self._generous,
            "controller_level": self.controller_level,
            "diagnosis": diagnosis,
            "groups": groups,
            "windows": [window_row(cell, self.windows) for cell in self.shown],
            "notes": self._notes(),
        }

    def _verdict(self, diagnosis: list[Row]) -> str:
        if not self.period:
            return f"No rows with true values have been counted against {self.version} yet."
        if self._episode is None:
            return self._calm_verdict()
        causes = [row["finding"] for row in diagnosis if row["change"]]
        cause = f"Above all, {causes[0]}." if causes else "No single output explains it."
        return f"Alarm: {self._shortfall(self._episode)}. {cause}"

    def _calm_verdict(self) -> str:
        period, level = self.period, self.period[-1].promised
        count = len({cell.window for cell in period})
        lately = "the last window" if count == 1 else f"the last {count} windows"
        covered = f"No alarm. {self.version} covered {coverage_of(period):.1%} in {lately}"
        if all(cell.confidence == cell.promised for cell in period):
            return f"{covered}, for a level of {level:g}."
        return f"{covered} as served, and {version_coverage_of(period):.1%} at its own level of {level:g}."

    def _shortfall(self, episode: Episode) -> str:
        level = self.period[-1].promised
        since, until = self.windows.in_words(episode.since), self.windows.in_words(episode.until)
        when = f"since {since}" if episode.until == self.standing.window else f"from {since} to {until}"
        if episode.overall:
            covered = version_coverage_of(self.period)
            return f"{self.version} covered {covered:.1%} {when}, for a level of {level:g}"
        names = episode.groups
        named = ", ".join(names[:_NAMED])
        if len(names) > _NAMED:
            named += f" and {len(names) - _NAMED} more"
        return f"{self.version} fell short of {level:g} {when} in group {named}"

    def _notes(self) -> list[str]:
        notes = []
        if self._generous:
            notes.append("Coverage has stayed above the level, so regions are needlessly large. Recalibrate.")
        if self.controller_level and self.standing.controller.at_limit(
            self.subject.curve, self.subject.ceiling
        ):
            notes.append(
                f"The level controller has stopped at its limit of {self.controller_level:.4g}, "
                "and rows are still missed too often. Recalibrate."
            )
        others = [name for name in self.standing.episodes if name != self.version]
        if others:
            notes.append(f"Other versions have had an alarm: {', '.join(others[-_NAMED:])}.")
        return notes
