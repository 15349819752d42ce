"""The columns that `score` writes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.base import Assessment
from otcp_dist.conformal.methods.labels import pairs_of
from otcp_dist.kernels.compiled import kernel
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.arrow import from_numpy, from_strings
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


def scored_batch(calibration: Calibration, rows: Rows, found: Assessment) -> pa.RecordBatch:
    region, layout, count = calibration.region, calibration.layout, len(rows)
    assert found.size is not None
    columns = {
        "id": rows.id,
        "version": _coded(np.zeros(count, np.int32), [str(calibration.version)]),
        "confidence": from_numpy(np.full(count, region.confidence)),
        "size": from_numpy(found.size),
    }
    if layout.group:
        columns["threshold_group"] = _coded(found.group, region.groups.names)
    if found.sets is not None:
        columns["set"] = _sets(found.sets, region.names)
    for place, name in enumerate(region.names):
        if found.lower is not None and found.upper is not None:
            columns[f"lower_{name}"] = from_numpy(found.lower[:, place])
            columns[f"upper_{name}"] = from_numpy(found.upper[:, place])
    if found.p_value is not None:
        columns["covered"] = from_numpy(found.covered, rows.known)
        columns["p_value"] = from_numpy(found.p_value, rows.known)
    if found.rank is not None:
        for name, rank in zip(region.names, found.rank.T, strict=True):
            columns[f"rank_{name}"] = from_numpy(rank, rows.known)
        columns["missed_by"] = _missed_by(rows, found, region.names)
    columns |= {carried_name(name, region.names): array for name, array in _inputs(layout, rows).items()}
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _inputs(layout: Layout, rows: Rows) -> dict[str, pa.Array]:
    """What it takes to judge a row later, when its true values arrive."""
    columns = dict(rows.extra)
    for names, matrix in ((layout.predictions, rows.prediction), (layout.features, rows.features)):
        if matrix is not None:
            columns |= {
                name: from_numpy(column) for name, column in zip(names, matrix.T, strict=True) if name
            }
    if layout.time and rows.time is not None:
        columns[layout.time] = from_numpy(rows.time).view(pa.timestamp("us", "UTC"))
    texts = {layout.group: rows.group, layout.model_version: rows.model_version}
    return {name: array for name, array in texts.items() if name} | columns


def _coded(codes: Ints, names: Sequence[str], valid: Bools | None = None) -> pa.Array:
    """Parquet takes the codes as they are, and readers get plain text."""
    return pa.DictionaryArray.from_arrays(from_numpy(codes, valid), from_strings(names), safe=False)


def _sets(sets: Bools, names: Sequence[str]) -> pa.Array:
    rows, labels = pairs_of(sets)
    offsets = np.append(0, np.bincount(rows, minlength=len(sets)).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(from_numpy(offsets), _coded(labels.astype(np.int32), names))


def _missed_by(rows: Rows, found: Assessment, names: Sequence[str]) -> pa.Array:
    missed = rows.known & ~found.covered
    which = np.flatnonzero(missed)
    predictions = (
        np.broadcast_to(0.0, (len(rows), len(names))) if rows.prediction is None else rows.prediction
    )
    assert rows.scores is not None
    assert found.lower is not None
    assert found.upper is not None
    assert found.rank is not None
    masks = _drivers(which, predictions, rows.scores, found.lower, found.upper, found.rank)
    distinct, places = np.unique(masks, return_inverse=True)
    codes = np.zeros(len(rows), np.int32)
    codes[which] = places
    texts = [
        ",".join(name for bit, name in enumerate(names) if mask >> bit & 1) for mask in distinct.tolist()
    ]
    return _coded(codes, texts or [""], missed)


@kernel("i8[::1]", "f8[:, :]", "f8[:, :]", "f8[:, :]", "f8[:, :]", "f4[:, :]")
def _drivers(
    which: Ints, predictions: Floats, scores: Floats, lower: Array, upper: Array, rank: Array
) -> Array:
    """Set a bit for each output outside its own bounds; if none is, for those that lead the rank."""
    masks = np.zeros(len(which), np.uint64)
    for place, row in enumerate(which):
        outside = leading = np.uint64(0)
        largest = np.float32(0)
        for k in range(rank.shape[1]):
            largest = max(largest, abs(rank[row, k]))
        for k in range(rank.shape[1]):
            truth = predictions[row, k] + scores[row, k]
            outside |= np.uint64(not lower[row, k] <= truth <= upper[row, k]) << np.uint64(k)
            leading |= np.uint64(abs(rank[row, k]) >= 0.7 * largest) << np.uint64(k)
        masks[place] = outside if outside else leading
    return masks
