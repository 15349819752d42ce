"""The promotion gate. It stops gross failures only, since a refusal leaves an ageing version in service."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from otcp_dist.arrays import Floats, Ints
from otcp_dist.jobs.policy.sampling import at_most
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.versions import GateSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

COMPARED_VERSIONS = 7
"""Enough that a few bad versions cannot move the median."""
COVERAGE_ROWS, _SIZE_ROWS = 20_000, 1_000
_NEWEST_ROWS = 20
"""The fewest rows on which a version can be seen to fail."""
_PLAINLY = 0.75
"""A version plainly fails if it covers less than this share of its level."""
_FEWEST_WINDOWS = 4
_CLEARLY = 0.99

Reader = Callable[[Layout], Rows[Any] | None]
"""Gives the same rows as any version reads them, in time order, or None if it cannot."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    rows: int = 0
    coverage: float | None = None
    """The candidate's, on that many unseen rows."""
    size_ratio: float | None = None
    """The candidate's size over the current version's, at equal coverage."""


@dataclass(frozen=True)
class Gate:
    """Tests a candidate's coverage, its size at equal coverage, and its width."""

    candidate: Calibration
    sound: Sequence[Calibration]
    """The last versions that served and were not rolled back. The current one comes last."""
    newest: Reader
    """The rows of the newest windows."""
    unseen: Reader
    """Those of them that the candidate has not learned from. A thin stream has none to spare."""
    settings: GateSettings
    recent: int
    """A change that lasts this many windows is real."""
    keeps_map: bool = False
    """Whether the candidate is the current version with new thresholds."""
    refused_since: int | None = None
    """If candidates keep being refused: the windows from the first refusal to these threshold rows."""
    _samples: dict[Layout, Rows[Any] | None] = field(default_factory=dict)

    def verdict(self) -> Verdict:
        verdict = self._on_unseen_rows()
        if not verdict.passed or not self.sound:
            return verdict
        fault, waited = self._fault(verdict.size_ratio)
        if fault is None:
            return verdict
        if self._replaces_a_failure():
            excuse = f"{self.sound[-1].version} fails on the newest rows, and an earlier version was as wide"
        elif waited or self._widening_has_lasted():
            excuse = "the change has lasted"
        else:
            return replace(verdict, passed=False, reason=f"{verdict.reason} But it {fault}.")
        return replace(verdict, reason=f"{verdict.reason} It {fault}, but {excuse}.")

    def _on_unseen_rows(self) -> Verdict:
        rows = self.unseen(self.candidate.layout)
        if rows is None:
            return Verdict(True, "There were too few rows to hold any out for a test of coverage.")
        rows = at_most(rows, COVERAGE_ROWS)
        member = self.candidate.assess(rows).member.astype(np.float64)
        coverage, level = float(member.mean()), self.candidate.predictor.confidence
        margin = _margin(member, _units(rows, self._windows), level, self.candidate.facts.rows_threshold)
        covers = f"It covered {coverage:.1%} of {len(rows):,} unseen rows, for a level of {level:g}"
        if coverage + margin < level - self.settings.gate_shortfall:
            return Verdict(False, f"{covers}: clearly too few.", len(rows), coverage)
        return Verdict(True, f"{covers}.", len(rows), coverage, self._size_ratio(rows, coverage))

    def _size_ratio(self, rows: Rows[Any], coverage: float) -> float | None:
        """Return None if the sizes cannot be compared: they are flat, or of other outputs."""
        if self.keeps_map:
            return 1.0  # One map has one region for each coverage.
        if not self.sound or not _has_same_outputs(self.sound[-1], self.candidate):
            return None
        current = self.sound[-1]
        theirs = self.unseen(current.layout)
        if theirs is None:
            return None
        theirs = at_most(theirs, COVERAGE_ROWS)
        found = current.assess(theirs)
        factor = np.quantile(found.value / np.maximum(found.threshold, 1e-12), coverage, method="higher")
        stretched = replace(current, predictor=current.predictor.scaled(float(factor)))
        size = float(self.candidate.assess(at_most(rows, _SIZE_ROWS)).size.mean())
        other = float(stretched.assess(at_most(theirs, _SIZE_ROWS)).size.mean())
        if other > 0 and math.isfinite(size / other) and math.isfinite(other):
            return size / other
        return None

    def _fault(self, size_ratio: float | None) -> tuple[str | None, bool]:
        """Return what is wrong with the candidate's size, and whether it has been refused for long enough.

        That is so once rows that no refused candidate saw say the same. A region widens after a single bad
        window, and stays wide until that has left the threshold rows, so a wide one must wait longer.
        """
        waited = -1 if self.refused_since is None else self.refused_since
        if size_ratio is not None and size_ratio > self.settings.gate_size:
            version = self.sound[-1].version
            return f"is {size_ratio:.3g} times the size of {version} at equal coverage", waited >= 0
        if self._typical is None or self._resembles(self._typical):
            return None, False
        ratio, version = self._width_ratios[self._typical], self._typical.version
        if ratio > 1:
            return f"is {ratio:.3g} times as wide as {version}", waited >= self.recent - 1
        return f"is {1 / ratio:.3g} times narrower than {version}", waited >= 0

    def _replaces_a_failure(self) -> bool:
        """Whether the current version fails on the newest rows, and a familiar candidate covers them."""
        current = self.sound[-1]
        if not any(self._resembles(version) for version in self._width_ratios if version is not current):
            return False
        return self._fails_lately(current) and not self._fails_lately(self.candidate)

    def _widening_has_lasted(self) -> bool:
        """Whether the typical version has failed in each recent window, where the candidate is wider."""
        if self._typical is None or self._fails_lately(self.candidate):
            return False
        rows, theirs = self._sample(self.candidate), self._sample(self._typical)
        if rows is None or theirs is None or len(rows) != len(theirs):
            return False
        found = self._typical.assess(theirs)
        ratios = _widths(self.candidate, rows) / _widths(self._typical, theirs)
        # One group alone may have changed.
        wider = ratios >= ratios.mean() / 2
        _, places = np.unique(self._window_of(rows)[wider], return_inverse=True)
        coverages = (np.bincount(places, found.member[wider]) / np.bincount(places))[-self.recent :]
        failed = coverages < _PLAINLY * self._typical.predictor.confidence
        return int(failed.sum()) == self.recent

    @cached_property
    def _width_ratios(self) -> dict[Calibration, float]:
        """The candidate's mean width over that of each sound version of the same model, on the same rows.

        Damage to all recent rows, such as new units, spoils the unseen ones too. Only this shows it.
        """
        rows = self._sample(self.candidate)
        if rows is None or not self.candidate.layout.task.sizes_are_volumes:
            return {}
        width, ratios = float(_widths(self.candidate, rows).mean()), {}
        for version in self.sound:
            if _has_same_outputs(version, self.candidate) and _model_of(version) == _model_of(self.candidate):
                theirs = self._sample(version)
                if theirs is not None:
                    ratios[version] = width / float(_widths(version, theirs).mean())
        return ratios

    @cached_property
    def _typical(self) -> Calibration | None:
        """The sound version of median width. Of two in the middle, it is the one more like the candidate."""
        ratios = self._width_ratios
        in_order = sorted(ratios, key=ratios.__getitem__)
        middle = in_order[(len(in_order) - 1) // 2 : len(in_order) // 2 + 1]
        return min(middle, key=lambda version: abs(math.log(ratios[version])), default=None)

    def _resembles(self, version: Calibration) -> bool:
        return 1 / self.settings.gate_width <= self._width_ratios[version] <= self.settings.gate_width

    def _fails_lately(self, version: Calibration) -> bool:
        """Whether a version plainly fails on the newest window, or on as many as it takes to tell."""
        rows = self._sample(version)
        if rows is None:
            return True
        windows = self._window_of(rows)
        lately = rows.where(windows >= windows[-min(_NEWEST_ROWS, len(rows))])
        return bool(version.assess(lately).member.mean() < _PLAINLY * version.predictor.confidence)

    def _sample(self, version: Calibration) -> Rows[Any] | None:
        if version.layout not in self._samples:
            rows = self.newest(version.layout)
            self._samples[version.layout] = None if rows is None else at_most(rows, _SIZE_ROWS)
        return self._samples[version.layout]

    @property
    def _windows(self) -> Windows:
        return Windows.parse(self.settings.window)

    def _window_of(self, rows: Rows[Any]) -> Ints:
        return self._windows.index(rows.clock)


def _widths(version: Calibration, rows: Rows[Any]) -> Floats:
    # A collapsed region has no width, and a ratio must stay within the range of a float.
    return np.clip(version.assess(rows).width.astype(np.float64), 1e-150, 1e150)


def _has_same_outputs(one: Calibration, other: Calibration) -> bool:
    return one.layout.task.name == other.layout.task.name and {*one.layout.names} == {*other.layout.names}


def _model_of(version: Calibration) -> tuple[str | None, str | None]:
    return version.facts.model_version, version.layout.model_fingerprint


def _units(rows: Rows[Any], windows: Windows) -> Ints:
    """Number the sets of rows that may move together: windows, or if those are few, ten runs of rows."""
    if windows.by_time == (rows.time is not None):
        distinct, units = np.unique(windows.index(rows.clock), return_inverse=True)
        if len(distinct) >= _FEWEST_WINDOWS:
            return units
    distinct, places = np.unique(rows.clock, return_inverse=True)
    return places * min(10, len(distinct)) // len(distinct)


def _margin(member: Floats, units: Ints, level: float, threshold_rows: int) -> float:
    """Return how far below its true value the coverage may have fallen by chance."""
    freedom = max(int(units.max()), 1)
    departures = np.bincount(units, member - member.mean())
    between = (departures**2).sum() / len(member) ** 2 * (freedom + 1) / freedom
    binomial = level * (1 - level)
    variance = max(between, binomial / len(member)) + binomial / threshold_rows
    return float(stdtrit(freedom, _CLEARLY)) * math.sqrt(variance)
