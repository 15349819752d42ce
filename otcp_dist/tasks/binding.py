"""Find a layout in a table: anew for a calibration, or as a stored version remembers it."""

from dataclasses import replace
from functools import partial

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import NO_TIME, CalibrationColumns, ColumnSettings
from otcp_dist.tables.model import bind_model, open_model
from otcp_dist.tables.names import Columns, listing
from otcp_dist.tables.partition import MapTasks, Partition
from otcp_dist.tables.table import Table
from otcp_dist.tables.times import read_times
from otcp_dist.tables.values import Values
from otcp_dist.tasks import roles
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import BATCH_ROWS
from otcp_dist.tasks.registry import choose_task

_FEWEST_TIMES = 20
"""With fewer distinct times, a split by time would leave the threshold under ten blocks."""


def resolve_layout(table: Table, settings: CalibrationColumns, map_tasks: MapTasks = map) -> Layout:
    """Work out the task and its columns for a calibration, from the flags and the default names."""
    model = open_model(table, settings)
    own = choose_task(table.columns, settings, model).resolve(table, settings, model, map_tasks)
    columns = roles.with_computed(table.columns, own.predictions if model else ())
    layout = replace(
        own,
        id=_optional(columns, "--id", settings.id, "id"),
        group=None if own.group_by_label else _optional(columns, "--group", settings.group),
        time=_time(columns, settings, own),
        block=_optional(columns, "--block", settings.block, own.block),
        model_version=_optional(columns, "--model-version", settings.model_version),
        model_fingerprint=model.fingerprint if model else None,
        model_features=model.features if model else (),
        model=model,
        skip_invalid=settings.skip_invalid,
    )
    _check_names(layout, table.name)
    _check_inputs(layout)
    if layout.time or settings.time:
        return layout
    found = _usable_time(table, map_tasks)
    return replace(layout, time=found, time_is_unnamed=found is not None)


def bind_layout(stored: Layout, table: Table, settings: ColumnSettings) -> Layout:
    """Fit a layout to another table. Flags win over remembered names, and those over the defaults."""
    model = bind_model(table, settings, stored.model_fingerprint, stored.model_features)
    own = stored.task.bind(stored, table, settings, model)
    columns = roles.with_computed(table.columns, own.predictions if model else ())
    return replace(
        own,
        group=own.group and columns.require(own.group, roles.CALIBRATED_WITH_IT),
        id=_optional(columns, "--id", settings.id, own.id, "id"),
        time=_time(columns, settings, own),
        block=_optional(columns, "--block", getattr(settings, "block", None), own.block),
        model_version=_optional(columns, "--model-version", settings.model_version, own.model_version),
        model=model,
        skip_invalid=settings.skip_invalid,
    )


def _time(columns: Columns, settings: ColumnSettings, own: Layout) -> str | None:
    if settings.time == NO_TIME:
        return None
    return _optional(columns, "--time", settings.time, own.time)


def _usable_time(table: Table, map_tasks: MapTasks) -> str | None:
    """Return the column called `time`, if every row has a time there and enough of them differ."""
    try:
        column = table.columns.find("time")
        if column is None:
            return None
        times = set().union(*map_tasks(partial(_some_times, column), table.partitions))
    except InputError:  # It may be a duration, or a count of steps.
        return None
    return column if len(times) >= _FEWEST_TIMES else None


def _some_times(column: str, partition: Partition) -> set[int]:
    times: set[int] = set()
    for batch in partition.batches([column], BATCH_ROWS):
        read = read_times(Values(batch, partition.spelling, skip_invalid=False), column)
        if len(times) < _FEWEST_TIMES:
            times.update(np.unique(read)[:_FEWEST_TIMES].tolist())
    return times


def _optional(columns: Columns, flag: str, given: str | None, *fallbacks: str | None) -> str | None:
    """Return the column that a flag names, which must exist, or else the first fallback that does."""
    if given:
        return columns.require(given, f"Check {flag}.")
    for name in fallbacks:
        if name and columns.find(name):
            return columns.find(name)
    return None


def _check_names(layout: Layout, where: str) -> None:
    repeated = [name for name in dict.fromkeys(layout.names) if layout.names.count(name) > 1]
    if repeated:
        raise InputError(f"{where}: several columns stand for {listing(repeated)}. Rename or drop one.")


def _check_inputs(layout: Layout) -> None:
    inputs = {
        "--adapt": layout.features,
        "--group": (layout.group,),
        "--features": layout.model_features,
        f"--{layout.task.flags[-1]}": layout.predictions,
    }
    for flag, columns in inputs.items():
        leaked = [name for name in layout.truths if name in columns]
        if leaked:
            raise InputError(
                f"{flag} takes in {listing(leaked)}, which is unknown at prediction time. Leave it out."
            )
