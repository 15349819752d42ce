"""The promotion gate. It stops gross failures only: a refusal leaves an ageing version in service."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import stdtrit

from otcp_dist.arrays import Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.split import DistinctBlocks
from otcp_dist.jobs.checks import require_truth
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.hashing import even_sample
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.settings.versions import GateSettings, PromoteJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tasks.binding import bind_layout
from otcp_dist.tasks.rows import Rows

HELD_ONE_IN = 4
_BLOCKS = 41
"""A prime, so that held-out blocks do not fall at the same hour of every day."""
_JUDGED_ROWS = 20_000
_SIZED_ROWS = 1_000
_FEWEST_WINDOWS = 4
_CLEARLY = 0.99


@dataclass(frozen=True)
class Holdout:
    """Every fourth block of time, back from the last but one: the newest rows are left to learn from."""

    starts: Ints
    held: Bools

    @classmethod
    def of(cls, source: Source, pool: Pool) -> Self:
        survey = replace(source, layout=replace(source.layout, block=None)).fold(pool, DistinctBlocks.of)
        assert survey is not None
        blocks = np.array_split(np.sort(survey.values), min(_BLOCKS, len(survey.values)))
        held = (np.arange(len(blocks))[::-1] % HELD_ONE_IN == 1) & (len(blocks) >= HELD_ONE_IN)
        return cls(np.array([block[0] for block in blocks]), np.append(False, held))

    def holds(self, rows: Rows) -> Bools:
        return self.held[np.searchsorted(self.starts, rows.clock, "right")]

    def leaves(self, rows: Rows) -> Bools:
        return ~self.holds(rows)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    rows: int = 0
    coverage: float | None = None
    size_ratio: float | None = None
    """The candidate's size over the current version's, at equal coverage."""

    def enact(self, store: Store, candidate: str, current: str | None, why: str) -> Result:
        reason = f"{why} {self.reason}".strip()
        if self.passed:
            store.promote(candidate, reason, replacing=current)
        elif candidate != current:
            store.refuse(candidate, reason)
        return {
            "version": candidate,
            "current": candidate if self.passed else current,
            "refused": not self.passed,
            "reason": reason,
            "gate": {"rows": self.rows, "coverage": self.coverage, "size_ratio": self.size_ratio},
        }


def promote_if_sound(job: PromoteJob, store: Store, session: Session) -> Result:
    """Judge a stored version on a table of the user's, and promote or refuse it."""
    candidate, name = Calibration.load(store, job.version), store.current()
    source = session.stage(
        "plan", Source.open, job.model_copy(update={"data": job.gate}), session.pool, candidate.layout
    )
    require_truth(source)
    if source.table.fingerprint == candidate.facts.fingerprint:
        raise InputError(
            f"{candidate.version} was calibrated on {source.name}. Give --gate rows that it has not seen."
        )
    current = Calibration.load(store, name) if name else None
    verdict = session.stage("gate", judge, candidate, current, source, source.rows, job, session.pool)
    if not verdict.rows:
        raise InputError(f"{source.name} has no rows with true values. Give --gate some.")
    return verdict.enact(store, str(candidate.version), name, job.reason)


def judge(
    candidate: Calibration,
    current: Calibration | None,
    unseen: Source,
    rows: int,
    settings: GateSettings,
    pool: Pool,
) -> Verdict:
    """Judge on a sample of `unseen`, which has about this many rows."""
    take = partial(_sampled, _JUDGED_ROWS / max(rows, 1))
    if not (parts := unseen.fold(pool, take)) or not len(held := Rows.concat(parts)):
        return Verdict(True, "There were too few distinct times to hold any rows out for the gate.")
    member = candidate.assess(held).member
    coverage, level = float(member.mean()), candidate.predictor.confidence
    margin = _margin(
        member, _units(held, Windows.parse(settings.window)), level, candidate.facts.rows_threshold
    )
    found = partial(Verdict, rows=len(held), coverage=coverage)
    covers = f"It covered {coverage:.1%} of {len(held):,} unseen rows, for a level of {level:g}"
    if coverage + margin < level - settings.gate_shortfall:
        return found(False, f"{covers}: clearly too few.")
    if current is None or (same_rows := _as_read_by(current, candidate, unseen, settings)) is None:
        return found(True, f"{covers}.")
    theirs = Rows.concat(same_rows.fold(pool, take) or [held])
    size = _size(candidate, held)
    ratio = _ratio(size, _size(_stretched(current, theirs, coverage), theirs))
    if ratio and ratio > settings.gate_size:
        fault = f"is {ratio:.3g} times the size of {current.version} at equal coverage"
    elif (width := _widening(candidate, current, _ratio(size, _size(current, theirs)))) > settings.gate_width:
        fault = f"is {width:.3g} times as wide as {current.version}, which suggests bad data"
    else:
        return found(True, f"{covers}.", size_ratio=ratio)
    return found(False, f"{covers}, but {fault}.", size_ratio=ratio)


def _sampled(share: float, rows: Rows) -> list[Rows]:
    chosen = even_sample(rows.position, share)
    return [replace(rows, id=None).take(chosen[rows.known[chosen]])]


def _units(rows: Rows, windows: Windows) -> Ints:
    """Number the sets of rows that may move together: windows, or if those are few, ten runs of rows."""
    clock = rows.position if rows.time is None else rows.time
    if windows.by_time == (rows.time is not None):
        distinct, units = np.unique(windows.index(clock), return_inverse=True)
        if len(distinct) >= _FEWEST_WINDOWS:
            return units
    distinct, places = np.unique(clock, return_inverse=True)
    return places * min(10, len(distinct)) // len(distinct)


def _margin(member: Bools, units: Ints, level: float, threshold_rows: int) -> float:
    """Return how far below its true value the coverage may have fallen by chance."""
    freedom = max(int(units.max()), 1)
    departures = np.bincount(units, member - member.mean())
    between = (departures**2).sum() / len(member) ** 2 * (freedom + 1) / freedom
    binomial = level * (1 - level)
    return float(stdtrit(freedom, _CLEARLY)) * math.sqrt(
        max(between, binomial / len(member)) + binomial / threshold_rows
    )


def _as_read_by(
    current: Calibration, candidate: Calibration, source: Source, settings: GateSettings
) -> Source | None:
    """Return the source with the current version's columns, or None if it predicts something else."""
    if (current.layout.task.name, {*current.layout.names}) != (
        candidate.layout.task.name,
        {*candidate.layout.names},
    ):
        return None
    try:
        return replace(source, layout=bind_layout(current.layout, source.table, ColumnSettings.of(settings)))
    except InputError:
        return None


def _stretched(calibration: Calibration, rows: Rows, coverage: float) -> Calibration:
    """Multiply all thresholds by one factor, so that this share of the rows is covered."""
    found = calibration.assess(rows)
    factor = np.quantile(
        found.value / np.maximum(found.threshold, np.float32(1e-12)), coverage, method="higher"
    )
    return replace(calibration, predictor=calibration.predictor.scaled(float(factor)))


def _size(calibration: Calibration, rows: Rows) -> float:
    some = rows.take(np.arange(0, len(rows), math.ceil(len(rows) / _SIZED_ROWS)))
    sizes = calibration.assess(some).size
    return float(sizes.mean())


def _ratio(size: float, other: float) -> float | None:
    """None if the sizes are flat, or beyond the range of a float."""
    return ratio if other > 0 and math.isfinite(ratio := size / other) else None


def _widening(candidate: Calibration, current: Calibration, ratio: float | None) -> float:
    """Damage to all recent rows, such as new units, spoils the held-out ones too. Only this shows it."""
    retrained = candidate.facts.model_version != current.facts.model_version
    if ratio is None or retrained or not candidate.layout.task.sizes_are_volumes:
        return 1.0
    return float(ratio ** (1 / len(candidate.layout.names)))
