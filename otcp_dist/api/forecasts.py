"""Bands around forecasts in data frames."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.runtime.session import open_session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.forecasts.output import BANDS, LongRows, carried_name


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
        job = CompareJob.parse({**options, "data": forecasts})
        with open_session(job) as session:
            source = Source.open(job, session.pool, self.calibration.layout)
            source = replace(source, layout=replace(source.layout, truths=()))
            for part in source.parts:
                for rows in source.reader(part):
                    long = LongRows(rows.cases)
                    found = long.bands(self._predictor.assess(rows.cases, confidence_level))
                    bounds[:, long.position.to_numpy()] = list(found.values())
        return _with_columns(forecasts, dict(zip(BANDS, bounds, strict=True)))

    @property
    def _predictor(self) -> BandPredictor:
        predictor: BandPredictor = self.calibration.predictor  # type: ignore[assignment]
        return predictor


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
