"""Monitor: add a table's rows to the model's history, and say whether coverage has drifted."""

from collections import Counter
from dataclasses import replace

from otcp_dist.errors import InputError
from otcp_dist.jobs.checks import require_truth, reuse_notes
from otcp_dist.jobs.monitor.feed import Feed, scoring_version
from otcp_dist.jobs.monitor.labels import join_labels
from otcp_dist.jobs.monitor.passes import Change
from otcp_dist.jobs.monitor.recording import Recorded, record
from otcp_dist.monitoring.windows import Windows, time_label
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.monitor import MonitorJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History, chosen_windows
from otcp_dist.store.record.runs import writing
from otcp_dist.store.served import calibrated_range
from otcp_dist.store.versions import Store
from otcp_dist.tables.table import open_table


def run(job: MonitorJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    calibration = session.stage("load", Calibration.load, store, job.version)
    windows = chosen_windows(store, job)
    if job.replace and not windows.by_time:
        raise InputError("--replace needs windows of time, which say where a row belongs. Try --window 1d.")
    if job.labels is None:
        recorded, notes = _count_table(job, calibration, store, windows, session)
    else:
        recorded, notes = _count_scores(job, store, windows, session)
        calibration = Calibration.load(
            store, max(recorded.versions, key=lambda name: int(name[1:]), default=None)
        )
    _require_something_counted(recorded.counts, calibration)
    return review(store, windows, calibration, recorded, session, notes)


def review(
    store: Store,
    windows: Windows,
    calibration: Calibration,
    recorded: Recorded,
    session: Session,
    notes: list[str],
) -> Result:
    """Return the history with the verdict on a version, and what a run did to it."""
    result: Result = session.stage(
        "review",
        History.read,
        store,
        windows,
        lambda history: history.review(calibration, recorded.first_window),
    )
    return result | {
        "rows_new": recorded.counts["new"],
        "notes": result["notes"] + notes + _notes(recorded.counts),
    }


def _count_table(
    job: MonitorJob, calibration: Calibration, store: Store, windows: Windows, session: Session
) -> tuple[Recorded, list[str]]:
    feed = Feed(session.stage("plan", open_table, job.data, job, session.pool.map), job)
    source = feed.source(calibration.layout, Windows(1, by_time=False), session.pool)
    require_truth(source, " For the output of score, pass --labels.")
    calibration.predictor.thresholds(job.confidence)  # To refuse a level that it cannot serve.
    is_told = job.version is not None or job.confidence is not None
    change = Change(windows, [(feed, calibration)], job.confidence, replaces=job.replace)
    recorded = record(store, replace(change, forgets_servings=job.replace and is_told), session)
    return recorded, reuse_notes(source, calibration)


def _count_scores(
    job: MonitorJob, store: Store, windows: Windows, session: Session
) -> tuple[Recorded, list[str]]:
    if job.version is not None or job.confidence is not None:
        raise InputError("With --labels, each row counts as it was scored. Drop --version and --confidence.")
    scores, labels = (open_table(data, job, session.pool.map) for data in (job.data, job.labels))
    calibration = Calibration.load(store, scoring_version(scores))
    layout = calibration.layout
    if windows.by_time:
        layout = replace(layout, time=layout.time or "time")
    with writing(store) as run:
        late = session.stage(
            "join", join_labels, scores, labels, layout, job, run.folder.scratch, session.pool
        )
        if not late.counts["matched"]:
            advice = (
                late.notes()[-1]
                if late.counts["unclear"]
                else "Check --id, and that the two belong together."
            )
            raise InputError(f"No {late.by} in {labels.name} names a row of {scores.name}. {advice}")
        feeds = [(Feed(late.table, job, scored=True), calibration)]
        change = Change(windows, feeds, replaces=job.replace, forgets_servings=job.replace)
        return record(store, change, session), late.notes()


def _require_something_counted(counts: Counter[str], calibration: Calibration) -> None:
    """A run whose every row was left out must not end as if all were well."""
    if counts["kept"]:
        return
    span = calibrated_range(calibration)
    if counts["calibrated"] and span:
        raise InputError(
            f"Nothing was counted: the rows are from the time that {calibration.version} was calibrated on "
            f"({time_label(span[0])} to {time_label(span[1])}). Monitor later rows, or use `otcp evaluate`."
        )
    raise InputError(f"Nothing was counted. {' '.join(_notes(counts))} Correct the table.")


def _notes(counts: Counter[str]) -> list[str]:
    others = ("new", "corrected", "calibrated", "stuck", "stray")
    sentences = {
        "Corrected {:,} rows.": counts["corrected"],
        "Withdrew the true values of {:,} rows, which are no longer in the data.": counts["withdrawn"],
        "Left out {:,} rows that had been counted before.": counts["known"]
        - sum(counts[name] for name in others),
        "Left out {:,} rows that are from the time range that their version was calibrated on.": counts[
            "calibrated"
        ],
        "Left out {:,} rows whose version has been pruned, or needs other columns.": counts["stuck"],
        "Left out {:,} rows that are dated over a year ahead.": counts["stray"],
        "Left out {:,} rows that were invalid.": counts["invalid"],
    }
    return [sentence.format(rows) for sentence, rows in sentences.items() if rows > 0]
