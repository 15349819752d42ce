"""Monitor: add a table's rows to the model's history, and say whether coverage has drifted."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from otcp_dist.arrays import Ints
from otcp_dist.jobs.checks import require_truth, reuse_notes
from otcp_dist.jobs.monitor.counting import Judge, with_clock
from otcp_dist.jobs.monitor.labels import join_labels
from otcp_dist.jobs.monitor.stream import Pass, Tallies, align
from otcp_dist.monitoring.cells import reconcile, spans
from otcp_dist.monitoring.review import Review
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.monitor import MonitorJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import KINDS, History, Stretch, latest_windows
from otcp_dist.store.versions import Store
from otcp_dist.tasks.rows import Rows

_SAMPLED_ROWS = 1_000_000


def run(job: MonitorJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    calibration = session.stage("load", Calibration.load, store, job.version)
    earlier = None if "window" in job.model_fields_set else latest_windows(store)
    windows = earlier or Windows.parse(job.window)
    if job.labels is None:
        source = session.stage("plan", Source.open, job, session.pool, calibration.layout)
        return monitor_source(source, calibration, store, windows, session, job.confidence)
    # The joined table is a file on this machine, which a cluster's workers could not read.
    with tempfile.TemporaryDirectory(prefix="otcp-labels-") as folder, closing(Pool()) as threads:
        late = session.stage("join", join_labels, job, calibration.layout, store, Path(folder))
        result = _monitor(
            late.source, late.judges, late.assign, store, windows, replace(session, pool=threads)
        )
    return result | {"notes": result["notes"] + late.notes}


def monitor_source(
    source: Source,
    calibration: Calibration,
    store: Store,
    windows: Windows,
    session: Session,
    confidence: float | None = None,
) -> Result:
    """Count the rows that the history lacks against one stored version."""
    require_truth(source, " For the output of score, pass --labels.")
    level = confidence or calibration.predictor.confidence
    calibration.predictor.check_rows(calibration.predictor.order_statistics, level)
    result = _monitor(source, [Judge(calibration, level, level)], None, store, windows, session)
    return result | {"notes": result["notes"] + reuse_notes(source, calibration)}


def _monitor(
    source: Source,
    judges: Sequence[Judge],
    assign: Callable[[Rows], Ints] | None,
    store: Store,
    windows: Windows,
    session: Session,
) -> Result:
    """The verdict is on the last judge's version."""
    source, pool = with_clock(source, windows), session.pool
    judges = [replace(judge, share=_SAMPLED_ROWS / source.rows) for judge in judges]
    while True:  # If another run records first, the rows must be compared with its rows too.
        history = session.stage("read history", History.read, store, windows)
        clock = None if windows.by_time else align(source, history.stretches, pool)
        edges = {kind: spans(history.of(kind)) for kind in KINDS}
        each_batch = Pass(windows, judges, assign, clock, edges, source.layout)
        tallies = session.stage("tally", source.fold, pool, each_batch) or Tallies({})
        stretches = []
        if clock and (new := source.rows - clock.starts[-1]):
            stretches.append(Stretch(clock.places[-1], new, tallies.digests.tolist(), tallies.pending > 0))
        if result := session.stage("review", _record, history, store, judges, tallies, stretches):
            return result


def _record(
    history: History, store: Store, judges: Sequence[Judge], tallies: Tallies, stretches: list[Stretch]
) -> Result | None:
    changes = {}
    for kind in KINDS:
        added, dropped = reconcile(history.of(kind), tallies.cells(kind, judges, suspect=True))
        changes[kind] = (added + tallies.cells(kind, judges, suspect=False), dropped)
    before = sum(cell.rows for cell in history.of("judged"))
    entry = history.entry({judge.version: judge.subject() for judge in judges}, stretches, changes)
    history.apply(entry)
    review = history.review()
    changed = any(added for added, _ in changes.values()) or stretches or not history.is_latest
    if changed and not history.record(store, entry, _standing(review)):
        return None
    result = review.result(judges[-1].version, judges[-1].target)
    offered = sum(int(t.sums["rows"].sum()) for (kind, _), t in tallies.tallies.items() if kind == "judged")
    new = result["rows"] - before
    left_out = {
        "had been counted before, or overlap rows that had": offered - new,
        "are from the time range that their version was calibrated on": tallies.calibrated,
        "were invalid": tallies.skipped,
    }
    notes = [f"Left out {rows:,} rows that {why}." for why, rows in left_out.items() if rows]
    return result | {"rows_new": new, "notes": result["notes"] + notes}


def _standing(review: Review) -> dict[str, Any]:
    return {
        "version": review.judged[-1].version if review.judged else None,
        "level": review.controller_level,
        "alarms": {version: episode.since for version, episode in review.watch.episodes.items()},
        "awaiting": sorted({cell.version for cell in review.seen if cell.window in review.pending}),
    }
