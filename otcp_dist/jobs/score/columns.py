"""The columns that `score` writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.conformal.base import Assessment
from otcp_dist.keys import Keys
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_OWN = ("id", "version", "confidence", "size", "threshold_group", "set", "covered", "p_value", "missed_by")


def carried_name(column: str, names: Sequence[str]) -> str:
    """Return what the output calls an input column: its own name, unless the output needs that.

    >>> carried_name("station", ["no2"]), carried_name("Size", ["no2"])
    ('station', 'input_Size')
    """
    taken = {*_OWN, *(f"{kind}_{name}".lower() for kind in ("lower", "upper", "rank") for name in names)}
    return f"input_{column}" if column.lower() in taken else column


def scored_batch(calibration: Calibration, rows: Rows[Any], assessment: Assessment[Any]) -> pa.RecordBatch:
    predictor, layout = calibration.predictor, calibration.layout
    columns = {
        "id": rows.id,
        "version": Keys((str(calibration.version),), np.zeros(len(rows), np.int32)).to_arrow(),
        "confidence": pa.array(np.full(len(rows), predictor.confidence)),
        "size": pa.array(np.ascontiguousarray(assessment.size)),
    }
    if layout.group:
        columns["threshold_group"] = Keys(predictor.groups.names, assessment.group).to_arrow()
    columns |= layout.task.output_columns(rows, layout, assessment)
    columns |= {carried_name(name, layout.names): array for name, array in _inputs(layout, rows).items()}
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _inputs(layout: Layout, rows: Rows[Any]) -> dict[str, pa.Array]:
    """What it takes to assess a row later, when its true values arrive."""
    columns = {}
    if layout.group:
        columns[layout.group] = rows.cases.group.to_arrow()
    if layout.model_version:
        columns[layout.model_version] = rows.model_version
    columns |= rows.extra
    columns |= {name: pa.array(each) for name, each in layout.task.input_columns(rows.cases, layout).items()}
    if layout.time:
        columns[layout.time] = pa.array(rows.clock).view(pa.timestamp("us", "UTC"))
    return columns
