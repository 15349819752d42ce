"""Rows: a checked batch of a table, as the arrays that the jobs work on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.tables.arrow import from_numpy
from otcp_dist.tables.partition import Partition
from otcp_dist.tables.times import read_times
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.layout import Layout

BATCH_ROWS = 1 << 17
_BATCH_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class Rows:
    """`n` rows. Matrices are float64 in Fortran order, and what the layout lacks is None."""

    position: Ints
    """Each row's position in the data set."""
    known: Bools
    """False for a pending row: one whose true values have not all arrived."""
    prediction: Floats | None = None
    """(n, d) predictions, or class probabilities."""
    scores: Floats | None = None
    """(n, d) `y - prediction`, or the ready scores. Zero in pending rows."""
    label: Ints | None = None
    """The index of each row's class, or -1 in pending rows."""
    features: Floats | None = None
    """(n, f), with NaN for missing values."""
    time: Ints | None = None
    """Microseconds since 1970, in UTC."""
    block: Ints | None = None
    """A hash of each row's block."""
    id: pa.Array = None
    group: pa.Array = None
    model_version: pa.Array = None
    extra: dict[str, pa.Array] = field(default_factory=dict)
    skipped: int = 0
    """How many invalid rows were dropped from the batch. `take` keeps the count, and `concat` adds it up."""

    def __len__(self) -> int:
        return len(self.position)

    def take(self, which: Array) -> Rows:
        """Return the rows of a mask, or those at some indices."""
        indices = np.flatnonzero(which) if which.dtype == bool else which
        return _combine([self], lambda columns: _take(columns[0], indices))

    @staticmethod
    def concat(parts: Sequence[Rows]) -> Rows:
        """Join batches of one layout."""
        return parts[0] if len(parts) == 1 else _combine(parts, _join)

    def only_fit_columns(self) -> Rows:
        """Drop what a calibration does not need: ids, extra columns, and a regression's predictions."""
        prediction = self.prediction if self.scores is None else None
        return replace(self, prediction=prediction, id=None, extra={})


def _combine(parts: Sequence[Rows], function: Callable[[list[Any]], Any]) -> Rows:
    names = [each.name for each in fields(Rows) if each.name not in ("extra", "skipped")]
    columns = {name: [getattr(part, name) for part in parts] for name in names}
    return Rows(
        **{name: function(arrays) for name, arrays in columns.items() if arrays[0] is not None},
        extra={name: function([part.extra[name] for part in parts]) for name in parts[0].extra},
        skipped=sum(part.skipped for part in parts),
    )


def _take(column: Any, indices: Ints) -> Any:
    if isinstance(column, np.ndarray):
        return column.T.take(indices, axis=-1).T
    return column.take(from_numpy(indices))


def _join(columns: list[Any]) -> Any:
    if isinstance(columns[0], np.ndarray):
        return np.asfortranarray(np.concatenate([column.T for column in columns], axis=-1).T)
    return pa.concat_arrays(columns)


def read_rows(partition: Partition, layout: Layout) -> Iterator[Rows]:
    """Stream a partition, on one thread. With `skip_invalid`, a batch may come out empty."""
    inputs = layout.model.features if layout.model else layout.predictions
    singles = (layout.id, layout.group, layout.time, layout.block, layout.model_version)
    named = (*layout.truths, *inputs, *layout.features, *singles, *layout.extra)
    columns = list(dict.fromkeys(filter(None, named)))
    size = min(BATCH_ROWS, _BATCH_VALUES // max(len(columns), len(layout.names)))
    for batch in partition.batches(columns, size):
        values = Values(batch, partition.spelling, layout.skip_invalid)
        rows = _read_batch(values, partition, layout)
        if values.invalid is not None:
            rows = replace(rows.take(~values.invalid), skipped=int(values.invalid.sum()))
        yield rows


def _read_batch(values: Values, partition: Partition, layout: Layout) -> Rows:
    position = np.arange(values.batch.start, values.batch.start + values.batch.rows, dtype=np.int64)
    if layout.model:
        matrices.add_predictions(values, layout, layout.model)
    return Rows(
        position,
        **matrices.read_task(values, layout),
        features=matrices.read_features(values, layout.features) if layout.features else None,
        time=read_times(values, layout.time) if layout.time else None,
        block=values.hashes(layout.block) if layout.block else None,
        id=partition.in_common_type(layout.id, values.column(layout.id))
        if layout.id
        else from_numpy(position),
        group=values.keys(layout.group) if layout.group else None,
        model_version=values.keys(layout.model_version) if layout.model_version else None,
        extra={name: partition.in_common_type(name, values.column(name)) for name in layout.extra},
    )
