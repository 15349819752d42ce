"""Each job as a function."""

import os
from collections.abc import Mapping
from typing import Any

from otcp_dist.api.forecasts import Bands
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.runtime.session import Result, run_job
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store

Location = str | os.PathLike[str]


def load(store: Location, name: str = "default", version: str | int | None = None) -> Any:
    """Return a stored `Region`, `LabelSets`, `TagSets` or `Bands`; by default the current one."""
    calibration = Calibration.load(Store(os.fspath(store), name), version)
    # Bands are applied to long tables, so they need the names of the columns too.
    return Bands(calibration) if isinstance(calibration.predictor, BandPredictor) else calibration.predictor


def calibrate(data: Any, store: Location, **options: Any) -> Result:
    """Fit on a table, and store a new version. `data` is a location, or a table in memory."""
    return _run("calibrate", options, data=data, store=store)


def score(data: Any, store: Location, out: Location, **options: Any) -> Result:
    """Write each row's bounds or label set to a Parquet folder."""
    return _run("score", options, data=data, store=store, out=out)


def evaluate(data: Any, store: Location, **options: Any) -> Result:
    """Measure a version's coverage and size on a table."""
    return _run("evaluate", options, data=data, store=store)


def compare(data: Any, **options: Any) -> Result:
    """Try every method on one split of a table."""
    return _run("compare", options, data=data)


def monitor(data: Any, store: Location, **options: Any) -> Result:
    """Add a table's rows to the coverage history, and say whether coverage has drifted."""
    return _run("monitor", options, data=data, store=store)


def history(store: Location, **options: Any) -> Result:
    """Return the windows of a model's coverage history. `out=` also writes them to a file."""
    return _run("history", options, store=store)


def backtest(data: Any, **options: Any) -> Result:
    """Replay a table in time order under a recalibration policy."""
    return _run("backtest", options, data=data)


def write_report(store: Location, out: Location = "report.html", **options: Any) -> Result:
    """Write the HTML report of a model's coverage history."""
    return _run("report", options, store=store, out=out)


def watch(data: Any, store: Location, **options: Any) -> Result:
    """Monitor the files that are new since the last run, as `otcp serve` does."""
    return _run("watch", options, data=data, store=store)


def recalibrate(data: Any, store: Location, **options: Any) -> Result:
    """Take one step of a recalibration policy, behind the promotion gate."""
    return _run("recalibrate", options, data=data, store=store)


def arrivals(store: Location, **options: Any) -> Result:
    """Score the files in an `inbox` that are not yet in the `outbox`."""
    return _run("arrivals", options, store=store)


def versions(store: Location, **options: Any) -> Result:
    """List a model's versions."""
    return _run("versions", options, store=store)


def promote(version: str | int, store: Location, **options: Any) -> Result:
    """Make a version current."""
    return _run("promote", options, version=version, store=store)


def rollback(store: Location, **options: Any) -> Result:
    """Return to the version that was current before."""
    return _run("rollback", options, store=store)


def prune(store: Location, **options: Any) -> Result:
    """Delete old versions."""
    return _run("prune", options, store=store)


def _run(command: str, options: Mapping[str, Any], **arguments: Any) -> Result:
    entry = CATALOG[command]
    values = {"confidence" if key == "confidence_level" else key: value for key, value in options.items()}
    return run_job(entry, entry.settings.parse(values | arguments))
