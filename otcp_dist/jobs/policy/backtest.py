"""Backtest: what coverage and size a recalibration policy would have given."""

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.job import build, renew
from otcp_dist.jobs.monitor.counting import MAX_WINDOWS, with_clock
from otcp_dist.jobs.policy.regroup import regrouped
from otcp_dist.jobs.policy.replay import Replay, Timeline
from otcp_dist.jobs.report import write_page
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.review import coverage_of, diagnosis_of, groups_of
from otcp_dist.monitoring.tally import finite
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.hashing import even_sample
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.monitor import BacktestJob
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.rows import Rows

_WORST_OF = 30
_MAX_NUMBERS = 30_000_000


def run(job: BacktestJob, session: Session) -> Result:
    policy, settings = Policy(PolicySettings.of(job)), FitSettings.of(job)
    source = with_clock(session.stage("plan", Source.open, job, session.pool), policy.windows)
    layout = source.layout
    layout.task.check(settings)
    most = min(job.max_rows, _MAX_NUMBERS // (len(layout.names) + len(layout.features)))
    share = min(1.0, most / source.rows)
    timeline = session.stage("read", _timeline, source, policy.windows, share, session.pool)

    def fit(rows: Rows) -> Calibration:
        past = Source.of_rows(rows, layout)
        # The many small calibrations are not stages of their own.
        return regrouped(build(past, settings, Session(session.pool)), past, policy, session.pool)

    replay = Replay(
        timeline,
        policy,
        build=fit,
        renew=lambda calibration, rows: renew(calibration, Source.of_rows(rows, layout), Session()),
    )
    session.stage("replay", replay.run)
    result = _summary(replay)
    if share < 1:
        result["notes"].append(
            f"Replayed an even sample of {len(timeline.rows):,} of the {source.rows:,} rows."
        )
    if job.out and replay.calibration:
        title = f"Backtest of {source.name}"
        result["report"] = session.stage("report", write_page, job.out, title, result, replay.calibration)
    return result


def _timeline(source: Source, windows: Windows, share: float, pool: Pool) -> Timeline:
    def sampled(rows: Rows) -> list[Rows]:
        chosen = even_sample(rows.position, share)
        return [rows.for_calibration().take(chosen[rows.known[chosen]])]

    parts = source.fold(pool, sampled)
    if not parts or not len(rows := Rows.concat(parts)):
        raise InputError(f"No row of {source.name} has its true values. Add them.")
    if rows.time is None:
        clock = rows.position
    else:
        rows = rows.take(np.argsort(rows.time, kind="stable"))
        clock = np.asarray(rows.time) if windows.by_time else (np.arange(len(rows)) / share).astype(np.int64)
    indices = windows.index(clock)
    if (count := np.count_nonzero(np.diff(indices)) + 1) > MAX_WINDOWS:
        raise InputError(
            f"{source.name} spans {count:,} windows; the limit is {MAX_WINDOWS:,}. Lengthen --window."
        )
    return Timeline(rows, indices)


def _summary(replay: Replay) -> Result:
    _require_windows(replay)
    cells, settings, windows = replay.cells, replay.policy.settings, replay.policy.windows
    rows, covered = np.array([[cell.rows, cell.sums["covered"]] for cell in cells]).T
    span = np.ones(min(_WORST_OF, len(cells)))
    first = int(np.argmin(np.convolve(covered, span, "valid") / np.convolve(rows, span, "valid")))
    worst = cells[first : first + len(span)]
    sizes = np.array([np.inf if row["mean_size"] is None else row["mean_size"] for row in replay.rows])
    return {
        "verdict": f"The policy '{settings.policy}' would have covered {coverage_of(cells):.1%}, "
        f"for a level of {cells[0].target:g}, and {coverage_of(worst):.1%} in its worst "
        f"{len(worst)} windows, from {windows.in_words(worst[0].window)}.",
        "policy": settings.policy,
        "confidence": cells[0].target,
        "rows": int(rows.sum()),
        "coverage": coverage_of(cells),
        "worst_coverage": coverage_of(worst),
        "worst_start": windows.label(worst[0].window),
        "mean_size": finite(float(np.average(sizes, weights=rows))),
        "median_size": finite(float(np.median(sizes))),
        "recalibrations": len(replay.subjects),
        "refits": sum(row["refit"] for row in replay.rows),
        "alarms": len(replay.watch.episodes),
        "diagnosis": diagnosis_of(worst, replay.subjects),
        "groups": groups_of(
            cells, replay.subjects, set().union(*(e.groups for e in replay.watch.episodes.values()))
        ),
        "windows": replay.rows,
        "notes": _notes(replay),
    }


def _require_windows(replay: Replay) -> None:
    if replay.cells:
        return
    if replay.failures:
        raise InputError(
            f"No window could be calibrated for. {replay.failures[-1]} Or raise --recent or --window."
        )
    windows, settings = replay.timeline.windows, replay.policy.settings
    raise InputError(
        f"The table spans {windows[-1] - windows[0] + 1:,} windows, but the first "
        f"{settings.warmup + settings.label_delay:,} are not scored. Lower --warmup or shorten --window."
    )


def _notes(replay: Replay) -> list[str]:
    notes = []
    if replay.failures:
        notes.append(
            f"{len(replay.failures):,} recalibrations could not be made. The last: {replay.failures[-1]}"
        )
    if replay.at_limit:
        notes.append(f"The level controller was stopped at its upper limit in {replay.at_limit:,} windows.")
    return notes
