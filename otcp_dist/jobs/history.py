"""History: a model's windows as a result, as a Parquet or CSV file, or as metrics for Prometheus."""

import io
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.csv

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, open_location, reaching, write_atomically
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.monitor import HistoryJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History, chosen_windows, last_activity
from otcp_dist.store.versions import Store
from otcp_dist.tables.writing import write_parquet

_COLUMNS = {
    "version": pa.string(),
    "confidence": pa.float64(),
    "rows": pa.int64(),
    "coverage": pa.float64(),
    "version_coverage": pa.float64(),
    "mean_size": pa.float64(),
    "mean_width": pa.float64(),
    "pending": pa.int64(),
    "alarm": pa.bool_(),
    "evidence": pa.float64(),
}
_STEP_COLUMNS = {"steps": pa.int64(), "step_coverage": pa.float64()}
_PARQUET, _CSV, _PROMETHEUS = (".parquet", ".parq", ".pq"), ".csv", ".prom"


def run(job: HistoryJob, session: Session) -> Result:
    if job.out is not None and not job.out.lower().endswith((*_PARQUET, _CSV, _PROMETHEUS)):
        raise InputError(f"--out {job.out} names no format. End it in .parquet, .csv or .prom.")
    store = Store(job.store, job.name)
    calibration = session.stage("load", Calibration.load, store)
    windows = chosen_windows(store, job)
    review = session.stage("review", History.read, store, windows, partial(whole_review, calibration))
    # The alarm is not a key of the result: to read the history is no failure, whatever it holds.
    keys = ("verdict", "version", "confidence", "rows", "pending", "coverage", "windows")
    result = {key: review[key] for key in keys}
    if job.out is not None:
        session.stage("write", _write, job.out, review, windows, store)
        result["out"] = absolute(job.out)
    return result | {"text": _metrics(review, store)} if job.prometheus else result


def whole_review(calibration: Calibration, history: History) -> Result:
    return history.review(calibration, history.extent.start)


def _write(out: str, review: Result, windows: Windows, store: Store) -> None:
    if out.lower().endswith(_PARQUET):
        write_parquet(out, [_as_table(review["windows"], windows)])
        return
    file = io.BytesIO()
    if out.lower().endswith(_CSV):
        pyarrow.csv.write_csv(_as_table(review["windows"], windows), file)
    else:
        file.write(_metrics(review, store).encode())
    fs, path = open_location(out)
    with reaching(out):
        write_atomically(fs, path, file.getvalue())


def _as_table(rows: Sequence[Result], windows: Windows) -> pa.Table:
    starts = pa.array([row["start"] for row in rows], pa.string() if windows.by_time else pa.int64())
    columns = {"start": starts.cast(pa.timestamp("s", "UTC")) if windows.by_time else starts}
    kinds = _COLUMNS | _STEP_COLUMNS if any("steps" in row for row in rows) else _COLUMNS
    return pa.table(
        columns | {name: pa.array([row.get(name) for row in rows], kind) for name, kind in kinds.items()}
    )


def _metrics(review: Result, store: Store) -> str:
    from otcp_dist.report.metrics import metrics_text

    return metrics_text(store.name, review, *last_activity(store))
