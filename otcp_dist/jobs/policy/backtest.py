"""Backtest: what the scheduled jobs would have done with a table's rows, and what that would have covered."""

from dataclasses import replace
from typing import Any

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.feed import with_clock
from otcp_dist.jobs.monitor.identity import distinct_rows
from otcp_dist.jobs.policy.loop import describe_broken, describe_pooled
from otcp_dist.jobs.policy.replay import Replay
from otcp_dist.jobs.policy.sampling import sample_known
from otcp_dist.jobs.policy.step import Rules
from otcp_dist.jobs.report import write_page
from otcp_dist.monitoring.broken import STRAY, stray_windows
from otcp_dist.monitoring.cells import coverage_of, mean_width_of
from otcp_dist.monitoring.review import diagnosis_of, groups_of, steps_of, window_row
from otcp_dist.monitoring.tally import finite
from otcp_dist.monitoring.windows import MAX_WINDOWS, Windows, too_many_windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.monitor import BacktestJob
from otcp_dist.tasks.rows import Rows

_WORST_OF = 30
_MAX_NUMBERS = 30_000_000


def run(job: BacktestJob, session: Session) -> Result:
    rules = Rules.of(job)
    windows = rules.policy.windows
    source = with_clock(session.stage("plan", Source.open, job, session.pool), windows)
    layout = replace(
        source.layout, time=source.layout.time if windows.by_time else None, time_is_unnamed=False
    )
    layout.task.check(rules.fit)
    most = min(job.max_rows, _MAX_NUMBERS // (2 * layout.task.numbers_in_a_case(layout)))
    share = min(1.0, most / max(source.rows, 1))
    rows = session.stage("read", _read, source, windows, share, session.pool)
    rows, stray = _without_stray_times(rows, windows)

    replay = Replay(rows, layout, rules)
    # The many small calibrations are not stages of their own.
    session.stage("replay", replay.run, Session(session.pool))
    current = replay.versions.current()
    if current is None:
        raise InputError(_why_nothing_was_served(replay, rows))
    result = _summary(replay) | _findings(replay, stray)
    if share < 1:
        result["notes"].append(f"Replayed an even sample of {len(rows):,} of the {source.rows:,} rows.")
    if job.out:
        title = f"Backtest of {source.name}"
        result["report"] = session.stage("report", write_page, job.out, title, result, current)
    return result


def _read(source: Source, windows: Windows, share: float, pool: Pool) -> Rows[Any]:
    """Return this share of the rows with true values, in time order, on the clock that the windows count."""
    rows = sample_known(source, share, pool)
    if rows is None:
        raise InputError(f"No row of {source.name} has its true values. Add them.")
    if windows.by_time:
        return distinct_rows(rows, source.layout)
    if rows.time is None:
        return rows
    rows = rows.take(np.argsort(rows.clock, kind="stable"))
    # The windows count rows, so the times become counts of the rows before them.
    position = (np.arange(len(rows)) / share).astype(np.int64)
    due = None if rows.due is None else position[np.searchsorted(rows.clock, rows.due, "right") - 1]
    return replace(rows, position=position, time=None, due=due)


def _without_stray_times(rows: Rows[Any], windows: Windows) -> tuple[Rows[Any], set[int]]:
    indices = windows.index(rows.clock)
    distinct, counts = np.unique(indices, return_counts=True)
    if len(distinct) > MAX_WINDOWS:
        raise too_many_windows(len(distinct))
    stray = stray_windows(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    return rows.where(~np.isin(indices, list(stray))), stray


def _why_nothing_was_served(replay: Replay, rows: Rows[Any]) -> str:
    settings, windows = replay.rules.policy.settings, replay.rules.policy.windows
    if replay.failures:
        return f"No window could be calibrated for. {replay.failures[-1]}"
    if replay.versions.reasons:
        return f"The gate refused every candidate. {replay.versions.reasons[-1]} Raise --gate-shortfall."
    first, last = windows.index(rows.clock[[0, -1]])
    return (
        f"The table spans {last - first + 1:,} windows, but the first "
        f"{settings.warmup + settings.label_delay:,} are not scored. Lower --warmup or shorten --window."
    )


def _summary(replay: Replay) -> Result:
    cells, policy = replay.cells, replay.rules.policy
    name, level = policy.settings.policy, replay.rules.fit.confidence
    rows, covered = np.array([[cell.rows, cell.covered] for cell in cells]).T
    span = np.ones(min(_WORST_OF, len(cells)))
    first = int(np.argmin(np.convolve(covered, span, "valid") / np.convolve(rows, span, "valid")))
    worst = cells[first : first + len(span)]
    sizes = np.array([cell.size / cell.sized for cell in cells])
    alarmed = {group for episode in replay.watch.episodes.values() for group in episode.groups}
    return {
        "verdict": f"The policy '{name}' would have covered {coverage_of(cells):.1%}, for a level of "
        f"{level:g}, and {coverage_of(worst):.1%} in its worst {len(worst)} windows, "
        f"from {policy.windows.in_words(worst[0].window)}.",
        "policy": name,
        "confidence": level,
        "rows": int(rows.sum()),
        "coverage": coverage_of(cells),
        "worst_coverage": coverage_of(worst),
        "worst_start": policy.windows.label(worst[0].window),
        "mean_size": finite(float(np.average(sizes, weights=rows))),
        "median_size": finite(float(np.median(sizes))),
        "mean_width": mean_width_of(cells),
        **steps_of(sum(cell.steps for cell in cells), sum(cell.steps_covered for cell in cells)),
        "recalibrations": len(replay.subjects),
        "refits": len(replay.refitted),
        "refusals": len(replay.versions.reasons),
        "alarms": len(replay.watch.episodes),
        "diagnosis": diagnosis_of(worst, replay.subjects),
        "groups": groups_of(cells, replay.subjects, alarmed),
        "windows": [
            window_row(cell, policy.windows) | {"refit": cell.window in replay.refitted} for cell in cells
        ],
    }


def _findings(replay: Replay, stray: set[int]) -> Result:
    """Return what the operator would have been told along the way."""
    reasons = dict.fromkeys(stray, STRAY)
    for timeline in replay.timelines.values():
        reasons |= timeline.broken
    broken, notes = describe_broken(dict(sorted(reasons.items())), replay.rules.policy.windows)
    refused, failures = replay.versions.reasons, replay.failures
    if refused:
        notes.append(f"The gate refused {len(refused):,} of the candidates. The last was {refused[-1]}")
    if failures:
        notes.append(f"{len(failures):,} recalibrations could not be made. The last: {failures[-1]}")
    if replay.at_limit:
        notes.append(f"The controller was stopped at its upper limit in {replay.at_limit:,} windows.")
    if not replay.layout.grouped:
        return {"broken": broken, "notes": notes}
    pooled = sorted(replay.pooled)
    return {"broken": broken, "pooled_groups": pooled, "notes": [*describe_pooled(pooled), *notes]}
