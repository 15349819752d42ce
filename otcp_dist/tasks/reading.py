"""Stream a partition of a table as checked rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.keys import Keys
from otcp_dist.tables.partition import Partition
from otcp_dist.tables.times import read_times
from otcp_dist.tables.values import Values
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

BATCH_ROWS = 1 << 17
"""Enough that Python's share of the work is small."""
_BATCH_VALUES = 1 << 21
"""A batch of a wide table is cut to 16 MB of numbers."""


def read_rows(partition: Partition, layout: Layout) -> Iterator[Rows[Any]]:
    """Stream a partition, on one thread. With `skip_invalid`, a batch may come out empty."""
    shared = (layout.id, layout.group, layout.time, layout.block, layout.model_version)
    named = (*layout.task.columns_read(layout), *shared, *layout.extra)
    columns = list(dict.fromkeys(name for name in named if name))
    size = min(BATCH_ROWS, _BATCH_VALUES // max(len(columns), len(layout.names)))
    # A key, a feature, or a column that is copied to the output, may be text that only looks like a number.
    as_written = {*shared, *layout.extra, *layout.features, *(layout.model.features if layout.model else ())}
    measured = layout.truths if layout.task.sizes_are_volumes else ()
    numbers = {name for name in (*measured, *layout.predictions) if name} - as_written
    for batch in partition.batches(columns, size, numbers):
        values = Values(batch, partition.spelling, layout.skip_invalid)
        rows = _read_batch(values, partition, layout)
        if values.invalid is not None:
            rows = replace(rows.take(~values.invalid), skipped=int(values.invalid.sum()))
        yield rows


def _read_batch(values: Values, partition: Partition, layout: Layout) -> Rows[Any]:
    batch = values.batch
    position = np.arange(batch.start, batch.start + batch.rows, dtype=np.int64)
    group = values.keys(layout.group) if layout.group else Keys.single(batch.rows)
    with np.errstate(invalid="ignore", over="ignore"):
        cases, known = layout.task.read(values, layout, group)

    def as_in_whole_table(name: str) -> pa.Array:
        return partition.in_common_type(name, values.column(name))

    model_version = None
    if layout.model_version:
        model_version = values.keys(layout.model_version).to_arrow().dictionary_decode()
    return Rows(
        position,
        known,
        cases,
        time=read_times(values, layout.time) if layout.time else None,
        block=values.hashes(layout.block) if layout.block else None,
        id=as_in_whole_table(layout.id) if layout.id else pa.array(position),
        model_version=model_version,
        extra={name: as_in_whole_table(name) for name in layout.extra},
    )
