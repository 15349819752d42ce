"""The columns that `score` writes for a table whose rows are its cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.conformal.base import Assessment
from otcp_dist.keys import Keys
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_OWN = frozenset(
    {"id", "version", "confidence", "size", "width", "threshold_group", "set"}
    | {"covered", "recall", "p_value", "missed_by"}
)


def carried_name(column: str, names: Sequence[str]) -> str:
    """Return what the output calls an input column: its own name, unless the output needs that.

    >>> carried_name("station", ["no2"]), carried_name("Size", ["no2"])
    ('station', 'input_Size')
    """
    taken = {*_OWN, *(f"{kind}_{name}".lower() for kind in ("lower", "upper", "rank") for name in names)}
    return f"input_{column}" if column.lower() in taken else column


def row_by_row(rows: Rows[Any], layout: Layout, assessment: Assessment[Any]) -> dict[str, pa.Array]:
    columns = {"id": rows.id, "size": pa.array(np.ascontiguousarray(assessment.size))}
    if layout.task.sizes_are_volumes:
        columns["width"] = pa.array(np.ascontiguousarray(assessment.width))
    if layout.group:
        columns["threshold_group"] = Keys(assessment.predictor.groups.names, assessment.group).to_arrow()
    columns |= layout.task.output_columns(rows, layout, assessment)
    return columns | {carried_name(name, layout.names): each for name, each in _inputs(layout, rows).items()}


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
