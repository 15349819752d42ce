"""Adds up the record's rows into cells: one for each window, version and level."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.jobs.monitor.hashes import absorb
from otcp_dist.jobs.monitor.identity import numbered, occurrences
from otcp_dist.kernels.compiled import kernel
from otcp_dist.monitoring.cells import Cell, Detail, Subject
from otcp_dist.monitoring.controller import P_VALUE_EDGES
from otcp_dist.monitoring.tally import count, encode
from otcp_dist.store.schema.history import NOT_SAMPLED

P_VALUE_ROWS = 2048
"""About this many rows of a window keep their p-value. That tells the controller its coverage to 0.007."""


def error_rows(outputs: int) -> int:
    """Return about how many rows of a window keep their errors: at most 64 kB of them."""
    return min(256, 32_768 // outputs)


def drawn(hashes: Ints, codes: Ints, rows: Array, wanted: float) -> Bools:
    """Draw about `wanted` of the `rows[code]` rows of each code, by their 32-bit hashes."""
    share = np.minimum(1, wanted / np.maximum(rows, 1))
    highest = (share * (2**32 - 1)).astype(np.uint32)
    return hashes <= (highest[0] if len(highest) == 1 else highest[codes])


def cells_of_table(
    table: pa.Table, subjects: Mapping[str, Subject], shards: int = 1
) -> tuple[pa.Table, list[Cell]]:
    """Return the rows with their samples thinned to size, and their totals.

    The table holds whole windows, or one of a window's `shards`.
    """
    window, version, level = (table[name].to_numpy() for name in ("window", "version", "level"))
    _, window_codes = encode(window)
    one_serving = (version == version[0]).all() and (level == level[0]).all()
    codes = window_codes if one_serving else numbered(window, version, level.view(np.int64))
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    own = [subjects[f"v{number}"] for number in version[examples].tolist()]

    names = ("known", "covered", "member", "width", "steps", "steps_covered", "group")
    dimensions = np.array([subject.dimension for subject in own], np.int64)
    places = 1 + max(len(subject.groups) for subject in own)
    sums, groups = _add_up(codes, dimensions, places, *(table[name].to_numpy() for name in names))

    window_rows = shards * np.bincount(window_codes[examples], sums[:, 0])
    table = _thinned(table, window_codes, window_rows, error_rows(max(len(subject.names) for subject in own)))
    bins = table["p_value_bin"].to_numpy()
    sampled = np.flatnonzero(bins != NOT_SAMPLED)
    p_values = count(codes[sampled], len(own), bins[sampled], len(P_VALUE_EDGES))
    errors = _errors_by_code(table["errors"], codes, len(own))

    cells = []
    for code, (example, subject) in enumerate(zip(examples.tolist(), own, strict=True)):
        rows, pending, covered, member, size, width, steps, steps_covered = sums[code].tolist()
        detail = Detail(groups[code, : len(subject.groups)], p_values[code], *_moments(errors[code], subject))
        cell = Cell(
            window=int(window[example]),
            version=f"v{version[example]}",
            confidence=float(level[example]),
            promised=subject.confidence,
            rows=int(rows),
            pending=int(pending),
            covered=covered,
            member=member,
            sized=int(rows + pending),
            size=size,
            width=width,
            steps=int(steps),
            steps_covered=int(steps_covered),
            detail=detail,
        )
        cells.append(cell)
    return table, cells


def _thinned(table: pa.Table, codes: Ints, window_rows: Array, wanted_errors: int) -> pa.Table:
    hashes = table["content"].to_numpy()
    if table["copy"].to_numpy().any():
        # Rows that are alike in everything must be drawn one by one, not all or none.
        repeat = occurrences(hashes)
        hashes = np.where(repeat > 0, absorb(hashes.astype(np.uint64), [repeat]).astype(np.uint32), hashes)
    bins = table["p_value_bin"].to_numpy().copy()
    bins[~drawn(hashes, codes, window_rows, P_VALUE_ROWS)] = NOT_SAMPLED
    errors = pc.if_else(drawn(hashes, codes, window_rows, wanted_errors), table["errors"], None)
    return with_columns(table, p_value_bin=bins, errors=errors)


def with_columns(table: pa.Table, **columns: Array | pa.Array) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def _errors_by_code(errors: pa.ChunkedArray, codes: Ints, size: int) -> list[list[bytes]]:
    present = np.flatnonzero(errors.is_valid().to_numpy())
    present = present[np.argsort(codes[present], kind="stable")]
    edges = np.searchsorted(codes[present], np.arange(size + 1)).tolist()
    packed = errors.take(present).to_pylist()
    return [packed[start:stop] for start, stop in pairwise(edges)]


def _moments(packed: list[bytes], subject: Subject) -> tuple[int, Floats]:
    """Return the number of rows, and the sums of their errors, squares and ranks."""
    outputs = len(subject.names)
    moments = np.zeros((3, outputs))
    if packed:
        values = np.frombuffer(b"".join(packed), "<f2").astype(np.float64).reshape(len(packed), -1, outputs)
        errors, ranks = values[:, 0], values[:, 1:]
        moments[:] = errors.sum(axis=0), (errors**2).sum(axis=0), ranks.sum(axis=(0, 1))
    return len(packed), moments


@kernel(
    "i8[::1]", "i8[::1]", "i8", "b1[::1]", "f4[::1]", "f4[::1]", "f4[::1]", "i2[::1]", "i2[::1]", "i2[::1]"
)
def _add_up(
    codes: Ints,
    dimensions: Ints,
    places: int,
    known: Bools,
    covered: Floats,
    member: Floats,
    width: Floats,
    steps: Ints,
    steps_covered: Ints,
    group: Ints,
) -> tuple[Floats, Floats]:
    sums, groups = np.zeros((len(dimensions), 8)), np.zeros((len(dimensions), places, 2))
    for row in range(len(codes)):
        code = codes[row]
        sums[code, 0] += known[row]
        sums[code, 1] += not known[row]
        sums[code, 2] += covered[row]
        sums[code, 3] += member[row]
        sums[code, 4] += np.float64(width[row]) ** dimensions[code]
        sums[code, 5] += width[row]
        sums[code, 6] += steps[row]
        sums[code, 7] += steps_covered[row]
        groups[code, group[row], 0] += known[row]
        groups[code, group[row], 1] += member[row]
    return sums, groups
