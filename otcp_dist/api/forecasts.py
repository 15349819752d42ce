"""Bands around forecasts in data frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.bands.examples import latest_of_some_series
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.keys import as_text
from otcp_dist.runtime.session import open_session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.table import open_table
from otcp_dist.tasks.forecasts.output import BANDS, LongRows, carried_name
from otcp_dist.tasks.forecasts.steps import Steps, keys_only, read_steps
from otcp_dist.tasks.forecasts.task import Forecasts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def fit_bands(cv: Any, confidence_level: float = 0.9, **options: Any) -> Bands:
    """Calibrate bands on a long table of past forecasts, such as a library's `cross_validation` returns.

    Options are the flags of `calibrate`: `series` (by default `unique_id`), `time`, `cutoff`, `target`,
    `prediction`, `adapt`, `min`, `max`, `seed` and so on.

    >>> import pandas as pd
    >>> series, ds = np.indices((20, 120)).reshape(2, -1)
    >>> cv = pd.DataFrame({"unique_id": series, "cutoff": ds // 4 * 4, "ds": ds + 1, "pred": 0.0})
    >>> bands = fit_bands(cv.assign(y=np.random.default_rng(0).normal(size=len(cv))))
    >>> future = pd.DataFrame({"unique_id": 7, "ds": [121, 122], "pred": 0.0})
    >>> bands.predict(future)["step_upper"].round().tolist()
    [2.0, 2.0]
    """
    job = CompareJob.parse({"confidence": confidence_level, "series": "unique_id", **options, "data": cv})
    with open_session(job) as session:
        return Bands(build(Source.open(job, session.pool), FitSettings.of(job), session))


@dataclass(frozen=True, repr=False)
class Bands:
    """Calibrated bands for whole paths, single steps and totals. `fit_bands` and `load` return it."""

    calibration: Calibration

    def __repr__(self) -> str:
        return f"Bands(confidence={self.confidence}, horizon={self.horizon})"

    @property
    def confidence(self) -> float:
        return self.calibration.predictor.confidence

    @property
    def max_confidence(self) -> float:
        return self.calibration.predictor.max_confidence

    @property
    def horizon(self) -> int:
        return self._predictor.horizon

    @property
    def notes(self) -> tuple[str, ...]:
        """How the paths were split, and so which guarantee holds."""
        return self.calibration.facts.notes

    def predict(self, forecasts: Any, confidence_level: float | None = None, **options: Any) -> Any:
        """Return a pandas, Polars or Arrow table with the six bounds added, and its rows in their order.

        Options name its columns, if they differ from the calibration table's. Its true values are not used.
        """
        if hasattr(forecasts, "collect_schema") and hasattr(forecasts, "collect"):
            return self.predict(forecasts.collect(), confidence_level, **options).lazy()
        if not any(hasattr(forecasts, method) for method in ("iloc", "with_columns", "append_column")):
            raise InputError(
                f"The forecasts are a {type(forecasts).__name__}. Give a pandas, Polars or Arrow table, "
                "or use otcp_dist.score for files."
            )
        bounds = np.full((len(BANDS), len(forecasts)), np.nan)
        for paths in self._read(forecasts, options, with_truth=False) if len(forecasts) else ():
            long = LongRows(paths)
            found = long.bands(self._predictor.assess(paths, confidence_level))
            bounds[:, long.position.to_numpy()] = list(found.values())
        return _with_columns(forecasts, dict(zip(BANDS, bounds, strict=True)))

    def plot(self, forecasts: Any, series: Any = None, history: Any = None, **options: Any) -> Figure:
        """Return a fan chart of the latest path of one series or a list of them; by default of a few.

        `history` is a long table of earlier true values, such as the model's training data.
        """
        from otcp_dist.report.fan import fan_figure

        paths = Paths.concat(list(self._read(forecasts, options, with_truth=True)))
        if series is None:
            paths = latest_of_some_series(paths)
        else:
            names = as_text(series if isinstance(series, list | tuple) else [series]).to_pylist()
            paths = Paths.concat([_latest_of(paths, name) for name in names])
        pasts = {} if history is None else self._pasts(history, paths, options)
        return fan_figure(self.calibration, paths, pasts)

    def _read(self, forecasts: Any, options: Mapping[str, Any], with_truth: bool) -> Iterator[Paths]:
        job = CompareJob.parse({**options, "data": forecasts})
        with open_session(job) as session:
            source = Source.open(job, session.pool, self.calibration.layout)
            if not with_truth:
                source = replace(source, layout=replace(source.layout, truths=()))
            for part in source.parts:
                yield from (rows.cases for rows in source.layout.task.batches_to_score(part, source.layout))

    def _pasts(
        self, history: Any, paths: Paths, options: Mapping[str, Any]
    ) -> dict[str, tuple[Ints, Floats]]:
        layout = replace(keys_only(self.calibration.layout), truths=self.calibration.layout.truths)
        form = replace(cast(Forecasts, layout.task).form, cutoff=None)
        table = open_table(history, ColumnSettings.parse(options))
        table.columns.require(layout.truths[0], "The history must have the true values.")
        batches = (steps for part in table.partitions for steps in read_steps(part, layout, form))
        steps = Steps.concat([each.take(np.isin(each.series, paths.series)) for each in batches])
        steps = steps.take(np.argsort(steps.time))
        own = (steps.take(steps.series == series) for series in paths.series)
        return {
            name: (each.time, each.truth)
            for name, each in zip(paths.series_names.to_pylist(), own, strict=True)
        }

    @property
    def _predictor(self) -> BandPredictor:
        return cast(BandPredictor, self.calibration.predictor)


def _latest_of(paths: Paths, name: str) -> Paths:
    own = np.flatnonzero(pc.equal(paths.series_names, name))
    if not len(own):
        raise InputError(
            f"The forecasts have no series {name!r}. Name one such as {paths.series_names[0].as_py()!r}."
        )
    return latest_of_some_series(paths, own)


def _with_columns(table: Any, columns: dict[str, Any]) -> Any:
    """A column of the table that has one of these names is kept as `input_NAME`, as `score` keeps it."""
    if isinstance(table, pa.Table):
        table = table.rename_columns([carried_name(n) if n in columns else n for n in table.column_names])
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        return table
    renamed = {name: carried_name(name) for name in columns if name in table.columns}
    if hasattr(table, "iloc"):
        return table.rename(columns=renamed).assign(**columns)
    return table.rename(renamed).with_columns(**columns)
