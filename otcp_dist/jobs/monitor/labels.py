"""Joining true values that arrive late to the output of `score`, on disk, so that memory stays bounded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.counting import Judge
from otcp_dist.jobs.score.columns import carried_name
from otcp_dist.keys import as_text
from otcp_dist.runtime.source import Source
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.settings.monitor import MonitorJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store, version_name
from otcp_dist.tables.arrow import from_numpy, to_numpy
from otcp_dist.tables.table import Table, open_table
from otcp_dist.tables.values import Values
from otcp_dist.tasks.binding import bind_layout
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import BATCH_ROWS
from otcp_dist.tasks.rows import Rows

_SCORED = "With --labels, DATA must be the output of `otcp score`."
_JUDGE, POSITION = "otcp_judge", "otcp_position"
Readers = dict[str, tuple[str, Callable[[str, Values], pa.Array]]]
"""For each column of a database table, the column that it is read from, and how."""


@dataclass(frozen=True)
class Labelled:
    source: Source
    judges: list[Judge]
    """One for each version and level that scored some rows, the newest version last."""
    notes: list[str]

    @staticmethod
    def assign(rows: Rows) -> Ints:
        return to_numpy(rows.extra[_JUDGE])


def join_labels(job: MonitorJob, layout: Layout, store: Store, folder: Path) -> Labelled:
    """Write to the folder the scored rows, in their order, with whichever true values have arrived."""
    if job.version is not None or job.confidence is not None:
        raise InputError(
            "With --labels, each row is judged as it was scored. Drop --version and --confidence."
        )
    scored, labels = open_table(job.data, job), open_table(job.labels, job)
    settings, joined = ColumnSettings.of(job, id="id"), str(folder / "joined.parquet")
    with side_by_side(job, layout, scored, labels, folder) as database:
        judges = _judges(database, store)
        notes = _join(database, joined, scored, labels)
    table = open_table(joined, settings)
    bound = bind_layout(_as_scored(judges[-1].calibration.layout), table, settings)
    return Labelled(Source(table, bound.carrying([_JUDGE])), judges, notes)


@contextmanager
def side_by_side(
    job: ColumnSettings, layout: Layout, scored: Table, labels: Table, folder: Path
) -> Iterator[Any]:
    """Open a database in the folder, with the tables `scored` and `labels`. Each has a unique `id`."""
    import duckdb

    options: dict[str, Any] = {"memory_limit": "800MB", "autoinstall_known_extensions": False}
    with duckdb.connect(folder / "join.duckdb", config=options) as database:
        database.execute("SET enable_progress_bar = false").fetchall()
        for name, (table, readers) in _readers(job, layout, scored, labels).items():
            _load(database, name, table, readers, job.skip_invalid)
        yield database


def truths_in(labels: Table, job: ColumnSettings, layout: Layout) -> tuple[str, ...]:
    truths = layout.task.find_truths(layout, labels.columns, job)
    if not truths:
        raise InputError(
            f"{labels.name} has no true values for predictions. Name them with --target or --label."
        )
    return truths


def _as_scored(layout: Layout) -> Layout:
    """`score` renames the input columns whose names it needs for its own."""
    return replace(
        layout,
        features=tuple(carried_name(name, layout.names) for name in layout.features),
        group=layout.group and carried_name(layout.group, layout.names),
        model_version=None,
    )


def _readers(
    job: ColumnSettings, layout: Layout, scored: Table, labels: Table
) -> dict[str, tuple[Table, Readers]]:
    own = [scored.columns.require(name, _SCORED) for name in ("id", "version", "confidence")]
    truths = truths_in(labels, job, layout)
    key = labels.columns.require(
        job.id or labels.columns.find(layout.id or "id") or "id", "Name it with --id."
    )
    whole = all(pa.types.is_integer(t.schema.field(n).type) for t, n in ((scored, own[0]), (labels, key)))
    # Versions may differ in their inputs, so all that `score` did not work out itself is kept.
    spread_set = [f"set_{place}" for place in range(scored.partitions[0].widths.get("set", 0))]
    kept = [
        name
        for name in scored.schema.names
        if carried_name(name, layout.names) == name and name not in (*truths, *spread_set)
    ]
    from_scored: Readers = {name: (name, partial(_as_stored, scored)) for name in [*own[1:], *kept]}
    from_scored |= {"id": (own[0], partial(_id, scored, whole)), POSITION: (own[0], _positions)}
    from_labels: Readers = {name: (name, partial(_truth, layout)) for name in truths}
    from_labels["id"] = (key, partial(_id, labels, whole))
    return {"scored": (scored, from_scored), "labels": (labels, from_labels)}


def _as_stored(table: Table, name: str, values: Values) -> pa.Array:
    return table.partitions[0].in_common_type(name, values.column(name))


def _id(table: Table, whole: bool, name: str, values: Values) -> pa.Array:
    """Unless both tables hold integers, ids are compared as text, so that 7, 7.0 and "7" agree."""
    ids = _as_stored(table, name, values) if whole else as_text(values.column(name))
    if ids.null_count:
        row = int(np.argmax(to_numpy(ids.is_null())))
        raise InputError(
            f"{values.batch.where(row)}: the id is missing, so the row cannot be joined. Give it one."
        )
    return ids


def _truth(layout: Layout, name: str, values: Values) -> pa.Array:
    return layout.task.read_truth(values, layout, name)


def _positions(name: str, values: Values) -> pa.Array:
    return from_numpy(np.arange(values.batch.rows) + values.batch.start)


def _load(database: Any, name: str, table: Table, readers: Readers, skip: bool) -> None:
    """Copy a table into the database, a batch at a time, and refuse it if an id repeats."""
    for partition in table.partitions:
        for batch in partition.batches([source for source, _ in readers.values()], BATCH_ROWS):
            values = Values(batch, partition.spelling, skip)
            rows = database.from_arrow(
                pa.table({column: read(source, values) for column, (source, read) in readers.items()})
            )
            (rows.insert_into if batch.start else rows.create)(name)
    repeats = database.execute(f"SELECT min(id) FROM (SELECT id FROM {name} GROUP BY id HAVING count(*) > 1)")
    if (repeat := repeats.fetchall()[0][0]) is not None:
        raise InputError(
            f"{table.name}: id {str(repeat)[:60]!r} occurs twice. Give each row an id of its own."
        )


def _judges(database: Any, store: Store) -> list[Judge]:
    database.execute(
        "CREATE TABLE judges AS SELECT *, row_number() OVER (ORDER BY length(version), version, confidence) "
        f"- 1 AS {_JUDGE} FROM (SELECT DISTINCT version::VARCHAR AS version, confidence FROM scored)"
    )
    used = database.execute(f"SELECT version, confidence FROM judges ORDER BY {_JUDGE}").fetchall()
    loaded = {name: Calibration.load(store, version_name(name)) for name in {name for name, _ in used}}
    if len({(each.layout.names, each.layout.features, each.layout.group) for each in loaded.values()}) > 1:
        raise InputError(
            "The rows were scored by versions with different columns. Monitor each output alone."
        )
    return [Judge(loaded[name], float(level), loaded[name].predictor.confidence) for name, level in used]


def _join(database: Any, path: str, scored: Table, labels: Table) -> list[str]:
    strays = database.execute("SELECT count(*) FROM labels ANTI JOIN scored USING (id)").fetchall()[0][0]
    if strays == labels.rows:
        raise InputError(
            f"No id in {labels.name} is in {scored.name}. Check --id, and that the two belong together."
        )
    database.sql(
        f"SELECT * EXCLUDE ({POSITION}) FROM scored JOIN judges USING (version, confidence) "
        f"LEFT JOIN labels USING (id) ORDER BY {POSITION}"
    ).write_parquet(path)
    return [f"Left out {strays:,} true values whose id was not scored."] if strays else []
