"""The Python interface. Keyword options are the commands' flags, and results are what `--json` prints."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from otcp_dist.conformal.base import Predictor, as_matrix, as_name
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.conformal.region import Region
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate import job as calibration
from otcp_dist.runtime.session import Result, open_session, run_job
from otcp_dist.runtime.source import Source
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store

Location = str | os.PathLike[str]


def fit_region(
    scores: Any, confidence_level: float = 0.9, *, groups: Any = None, features: Any = None, **options: Any
) -> Region:
    """Calibrate a region on (n, d) scores, such as `y - y_pred`. Rows with NaN are left out.

    `groups` gives each group a threshold, and `features` makes the region adapt. Options include `method`,
    `solver`, `smoothing`, `seed` and `reference="simplex"`, for scores where lower is better.

    >>> scores = np.random.default_rng(0).normal(size=(2000, 2))
    >>> fit_region(scores).contains([[0.5, -0.5], [4.0, 4.0]]).tolist()
    [True, False]
    """
    names, columns = _columns(scores, "scores", "s")
    options = {"reference": "ball", "score": tuple(columns)} | options
    feature_names: tuple[str, ...] = ()
    if features is not None:
        feature_names, more = _columns(features, "features", "x")
        columns, options = columns | more, options | {"adapt": tuple(more)}
    region = cast(Region, _fit(columns, confidence_level, groups, options))
    return replace(region, names=names, feature_names=feature_names)


def fit_label_sets(
    probabilities: Any,
    labels: Any,
    confidence_level: float = 0.9,
    *,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    **options: Any,
) -> LabelSets:
    """Calibrate label sets on (n, K) probabilities and the true labels.

    `classes` names the columns; by default a data frame's own names do, or else 0 to K - 1.
    `groups="label"` gives each class a threshold.
    """
    names, columns = _columns(probabilities, "probabilities", "p")
    if classes is not None and len(classes) != len(names):
        raise InputError(f"There are {len(names)} columns of probabilities, but {len(classes)} classes.")
    spelled = [name.removeprefix("p_") for name in names] if classes is None else map(as_name, classes)
    columns = {f"p_{name}": column for name, column in zip(spelled, columns.values(), strict=True)}
    return cast(LabelSets, _fit(columns | {"label": labels}, confidence_level, groups, options))


def load(store: Location, name: str = "default", version: str | int | None = None) -> Any:
    """Return a stored `Region` or `LabelSets`; by default the current one."""
    return Calibration.load(Store(os.fspath(store), name), version).region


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


def _fit(columns: dict[str, Any], confidence: float, groups: Any, options: Mapping[str, Any]) -> Predictor:
    if groups is not None:
        by_label = isinstance(groups, str)
        columns = columns if by_label else columns | {"group": groups}
        options = {**options, "group": groups if by_label else "group"}
    job = CompareJob.parse({"confidence": confidence, **options, "data": columns})
    with open_session(job) as session:
        return calibration.build(Source.open(job, session.pool), FitSettings.of(job), session).region


def _columns(values: Any, what: str, prefix: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the names that a data frame gives its columns, or else numbers, and the columns for a table."""
    shape = values.shape if hasattr(values, "shape") else np.array(values, dtype=object).shape
    width = max(shape[1], 1) if len(shape) > 1 else 1
    matrix = as_matrix(values, what, width)
    names = tuple(map(str, getattr(values, "column_names", getattr(values, "columns", range(width)))))
    return names, {f"{prefix}_{place}": column for place, column in enumerate(matrix.T)}
