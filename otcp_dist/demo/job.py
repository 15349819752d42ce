"""The demo: make up predictions, then run the jobs on them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from otcp_dist.conformal.region import Region
from otcp_dist.demo.synthetic import mixture_residuals, prediction_table
from otcp_dist.errors import InputError
from otcp_dist.report.pictures import region_figure
from otcp_dist.runtime.session import Result
from otcp_dist.settings.jobs import DemoJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store

RunJob = Callable[[str, dict[str, Any]], Result]

_MARKER = ".otcp-demo"
_PARTITIONS = 8
_DAYS, _CALM_DAYS, _DAILY_ROWS = 90, 60, 500


def run(job: DemoJob, run_job: RunJob) -> Result:
    """`run_job` takes a job's name and its settings."""
    folder = _claim(Path(job.dir).expanduser().absolute())
    rng = np.random.default_rng(0)
    store, history, new = str(folder / "store"), folder / "calibration", folder / "test"
    _write(history, job.rows, 0, rng)
    _write(new, job.rows // 5, job.rows, rng)
    calibrated = run_job("calibrate", {"data": str(history), "store": store})
    scored = run_job("score", {"data": str(new), "store": store, "out": str(folder / "scored")})
    evaluated = run_job("evaluate", {"data": str(new), "store": store})
    region = cast(Region, Calibration.load(Store(store)).predictor)
    region_figure(region, mixture_residuals(2500, rng)).savefig(folder / "region.png", dpi=130)
    # A later demo in this folder continues the stream, as the monitor counts no row twice.
    first_day = _DAYS * (int(calibrated["version"][1:]) - 1)
    stream = folder / "stream.parquet"
    pq.write_table(_drifting_stream(first_day, rng), stream)
    monitored = run_job("monitor", {"data": str(stream), "store": store, "time": "time", "window": "1d"})
    report = run_job("report", {"store": store, "out": str(folder / "report.html")})
    return {
        "calibration_rows": calibrated["rows"],
        "test_rows": evaluated["rows"],
        "confidence": calibrated["confidence"],
        "coverage": evaluated["coverage"],
        "mean_size": evaluated["mean_size"],
        "planted_drift": f"After {_CALM_DAYS} calm days of a stream, the true values of north begin to rise.",
        "monitor_says": monitored["verdict"],
        "data": str(history),
        "store": store,
        "scored": scored["out"],
        "picture": str(folder / "region.png"),
        "report": report["out"],
    }


def _drifting_stream(first_day: int, rng: np.random.Generator) -> pa.Table:
    days = np.arange(_DAYS * _DAILY_ROWS) / _DAILY_ROWS
    residuals = mixture_residuals(len(days), rng)
    residuals[:, 1] += np.interp(days, [_CALM_DAYS, _DAYS], [0, 0.3])
    times = np.datetime64("2026-01-01", "s") + np.rint((first_day + days) * 86_400).astype(np.int64)
    return prediction_table(residuals, rng).append_column("time", pa.array(times))


def _claim(folder: Path) -> Path:
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files, which the demo might overwrite. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    return folder


def _write(folder: Path, rows: int, first_id: int, rng: np.random.Generator) -> None:
    folder.mkdir(exist_ok=True)
    table = prediction_table(mixture_residuals(rows, rng), rng, first_id)
    size = -(-rows // _PARTITIONS)
    for part in range(_PARTITIONS):
        pq.write_table(table.slice(part * size, size), folder / f"part-{part}.parquet")
