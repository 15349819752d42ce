"""What the record keeps of each row: who served it, whether it was covered, and how wide its region was."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.conformal.base import Assessment, Predictor
from otcp_dist.jobs.monitor.identity import Identities, has_repeats, numbered
from otcp_dist.jobs.monitor.spill import with_constants
from otcp_dist.jobs.monitor.totals import P_VALUE_ROWS, cells_of_table, drawn, error_rows
from otcp_dist.monitoring.cells import Cell
from otcp_dist.monitoring.controller import p_value_bins
from otcp_dist.monitoring.diagnosis import standardize
from otcp_dist.monitoring.tally import encode
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.record.subjects import subject_of, watched_groups
from otcp_dist.store.schema.history import NOT_SAMPLED, ROWS
from otcp_dist.tasks.rows import Rows

_MANY_IDS, _SAFETY = 1 << 16, 0.9
"""A batch draws as if it had this share of its rows, in case a few of them are repeats that went unseen."""
ENTRIES = pa.schema(
    [
        *ROWS,
        ("by_id", pa.bool_()),
        ("order", pa.int64()),
        ("unseen", pa.bool_()),  # Whether the row is a fair test of the version that assessed it.
        ("again", pa.bool_()),  # Whether that was in a second pass.
    ]
)
"""An entry is one delivery of a row, on its way to be merged with any others."""


def outcomes(
    calibration: Calibration, served: Predictor[Any], rows: Rows[Any], identities: Identities, windows: Ints
) -> dict[str, Any]:
    """Return the record's columns for some rows. One that is the same in all of them is a single value.

    `served` is the version's predictor at the level that was served.
    """
    predictor, delivered = calibration.predictor, served.assess(rows.cases)
    columns: dict[str, Any] = {
        "window": windows,
        "key": identities.key,
        "content": identities.content,
        "version": int(str(calibration.version)[1:]),
        "level": served.confidence,
        "known": rows.known,
        "width": delivered.width.astype(np.float32),
    }
    columns |= _steps(delivered) | _samples(calibration, rows, identities, windows)
    if not rows.known.any():
        return columns | {"covered": 0, "member": 0, "group": 0}
    own = delivered if served.confidence == predictor.confidence else predictor.assess(rows.cases)
    return columns | {
        "covered": _where_known(delivered.covered, rows.known),
        "member": _where_known(own.member, rows.known),
        "group": _watched_places(predictor, own.group),
    }


def divided(columns: Mapping[str, Any]) -> tuple[dict[str, pa.Scalar], pa.Table]:
    """Return the single values among the columns of some entries, and a table of the others."""
    arrays = {name: each for name, each in columns.items() if isinstance(each, np.ndarray | pa.Array)}
    constants = {
        name: pa.scalar(columns[name], ENTRIES.field(name).type) for name in columns if name not in arrays
    }
    return constants, pa.table(arrays)


def in_full(table: pa.Table) -> pa.Table:
    """Give each column the record's type. Until then, outcomes that are yes or no take one bit."""
    return table.cast(pa.schema(ENTRIES.field(name).with_nullable(True) for name in table.column_names))


def cells_of(calibration: Calibration, rows: Rows[Any], level: float, window: int) -> Cell:
    """Return the totals that the record would have, if a version served these rows in one window."""
    identities = Identities.of(rows, calibration.layout, rows.position)
    served = calibration.at(level).predictor
    columns = outcomes(calibration, served, rows, identities, np.full(len(rows), window))
    constants, table = divided(columns | {"copy": identities.copies()})
    _, [cell] = cells_of_table(
        in_full(with_constants(table, constants)), {str(calibration.version): subject_of(calibration)}
    )
    return cell


def _where_known(outcome: Array, known: Bools) -> Array:
    return outcome & known if outcome.dtype == bool else np.where(known, outcome, 0).astype(np.float32)


def _watched_places(predictor: Predictor[Any], groups: Ints) -> Ints | int:
    """Return each row's place among the groups that have an alarm. The others share the next place."""
    watched = watched_groups(predictor)
    if not len(watched):
        return 0
    places = np.full(len(predictor.groups.names), len(watched), np.int16)
    places[watched] = np.arange(len(watched))
    return places[groups]


def _steps(assessment: Assessment[Any]) -> dict[str, Any]:
    if not assessment.steps.any():
        return {"steps": 0, "steps_covered": 0, "step_values": None}
    started = assessment.steps > 0
    return {
        "steps": assessment.steps.astype(np.int16),
        "steps_covered": assessment.steps_covered.astype(np.int16),
        "step_values": _packed(assessment.cases.step_values[started].astype("<f8"), started),
    }


def _samples(
    calibration: Calibration, rows: Rows[Any], identities: Identities, windows: Ints
) -> dict[str, Any]:
    """Work out p-values and ranks, which are costly, for the rows that may be in their window's sample.

    A batch has no more of a window's rows than the window has, so it draws all that the window will.
    """
    predictor, task = calibration.predictor, calibration.layout.task
    distinct, codes = encode(windows)
    counted, tied = rows.known, np.zeros(len(rows), bool)
    if rows.known.any() and has_repeats(_telling_keys(identities)):
        numbers = numbered(identities.key)
        counted = rows.known & (np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0)
        # Copies are drawn by their numbers, which only the whole window can tell.
        tied = rows.known & ~identities.by_id & (np.bincount(numbers)[numbers] > 1)
    window_rows = np.bincount(codes, counted) if len(distinct) > 1 else np.array([np.count_nonzero(counted)])

    window_rows = _SAFETY * window_rows

    bins = np.full(len(rows), NOT_SAMPLED, np.uint8)
    chosen = rows.known & drawn(identities.content, codes, window_rows, P_VALUE_ROWS) | tied
    if chosen.any():
        bins[chosen] = p_value_bins(predictor.assess(rows.cases.take(chosen)).p_value)

    chosen = (
        rows.known & drawn(identities.content, codes, window_rows, error_rows(len(predictor.names))) | tied
    )
    if not chosen.any():
        return {"p_value_bin": bins, "errors": None}
    assessment = predictor.assess(rows.cases.take(chosen))
    errors = standardize(task.diagnosed_errors(assessment), calibration.details.profile)
    if not task.errors_are_bounded:
        errors = np.hstack([errors, assessment.rank])
    return {"p_value_bin": bins, "errors": _packed(errors.astype("<f2"), chosen)}


def _telling_keys(identities: Identities) -> Ints:
    """Return enough keys to show any repeats that matter. Of many ids, a sixteenth will do."""
    if len(identities) < _MANY_IDS or not identities.by_id[0]:
        return identities.key
    return identities.key[identities.key < np.uint64(1 << 60)]


def _packed(present_rows: Array, present: Bools) -> pa.Array:
    """Return the bytes of each row of a matrix, with a null for each row that is not `present` in it."""
    row_bytes = present_rows.shape[1] * present_rows.itemsize
    offsets = np.zeros(len(present) + 1, np.int32)
    np.cumsum(present, out=offsets[1:])
    buffers = [np.packbits(present, bitorder="little"), offsets * row_bytes, present_rows.tobytes()]
    return pa.Array.from_buffers(pa.binary(), len(present), [pa.py_buffer(each) for each in buffers])
