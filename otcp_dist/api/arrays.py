"""Calibrate on arrays in memory, through the same stages as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from otcp_dist.conformal.inputs import as_keys, as_matrix, column_names
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.runtime.session import open_session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob


def fit_table(columns: dict[str, Any], confidence: float, groups: Any, options: Mapping[str, Any]) -> Any:
    """Return the predictor for these columns. `groups` has a key for each row, or names a column."""
    if isinstance(groups, str):
        options = {**options, "group": groups}
    elif groups is not None:
        columns = columns | {"group": as_keys(groups, "groups").to_arrow()}
        options = {**options, "group": "group"}
    job = CompareJob.parse({"confidence": confidence, **options, "data": columns})
    with open_session(job) as session:
        return build(Source.open(job, session.pool), FitSettings.of(job), session).predictor


def as_columns(values: Any, what: str, prefix: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the names that a data frame gives its columns, or else numbers, and the columns for a table."""
    shape = values.shape if hasattr(values, "shape") else np.array(values, dtype=object).shape
    width = max(shape[1], 1) if len(shape) > 1 else 1
    matrix = as_matrix(values, what, width)
    names = tuple(column_names(values) or map(str, range(width)))
    return names, {f"{prefix}_{place}": column for place, column in enumerate(matrix.T)}
