"""Join late true values to the scores in a model's outbox, as files that scheduled jobs can learn from."""

import posixpath
import tempfile
import time
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from otcp_dist.files import (
    absolute,
    for_each,
    list_names,
    open_location,
    reaching,
    read_files,
    write_atomically,
)
from otcp_dist.jobs.monitor.labels import POSITION, side_by_side, truths_in
from otcp_dist.jobs.score.columns import carried_name
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import OUTPUT_SUFFIX, File, list_files
from otcp_dist.tables.output import MANIFEST
from otcp_dist.tables.partition import FilePiece
from otcp_dist.tables.table import Table, open_table
from otcp_dist.tasks.layout import Layout

_JOINED = "_labelled"
"""Readers of the outbox skip a folder whose name starts with an underscore."""


def join_outcomes(job: WatchJob, store: Store) -> tuple[list[File], list[str]]:
    """Bring the joined files up to date, unless nothing has changed. Return them, and notes."""
    if job.labels is None:
        return [], []
    outbox = absolute(str(job.outbox)).rstrip("/")
    folders = _scored_lately(outbox, job.label_days)
    labels = list_files(job.labels, allow_empty=True)
    key = key_of(outbox, folders, [(file.url, file.stamp) for file in labels])
    if (note := recall(store, "labels", key)) is None:
        kept, note = _rejoin(job, store, outbox, list(folders), labels)
        _remove_others(outbox, list(folders), kept)
        remember(store, "labels", key, note)
    return list_files(f"{outbox}/{_JOINED}", allow_empty=True), [note]


def _scored_lately(outbox: str, days: float) -> dict[str, float]:
    """Return when each finished folder of scores was written, by its path within the outbox."""
    fs, root = open_location(outbox)
    with reaching(outbox):
        found = fs.find(root, detail=True)
    written = {
        posixpath.relpath(posixpath.dirname(path), root): info.get("mtime")
        or info["LastModified"].timestamp()
        for path, info in found.items()
        if posixpath.basename(path) == MANIFEST
    }
    return {folder: when for folder, when in written.items() if when > time.time() - days * 86_400}


def _rejoin(
    job: WatchJob, store: Store, outbox: str, folders: list[str], files: list[File]
) -> tuple[set[str], str]:
    """Return the paths of the folders' joined files, and a note."""
    if not (folders and files):
        return set(), f"There is nothing to join in {job.labels if folders else outbox} now."
    layout, joined, kept = Calibration.load(store).layout, 0, set()
    scored = open_table([f"{outbox}/{folder}" for folder in folders], job)
    labels = open_table([file.url for file in files], job)
    names = _input_names(layout, scored) | dict(
        zip(truths_in(labels, job, layout), layout.truths, strict=True)
    )
    fs, root = open_location(outbox)
    with (
        tempfile.TemporaryDirectory(prefix="otcp-labels-") as scratch,
        side_by_side(job, layout, scored, labels, Path(scratch)) as database,
    ):
        for url, rows, data in _by_file(database, scored, names, Path(scratch, "part.parquet")):
            part = posixpath.relpath(open_location(url)[1], root).removesuffix(OUTPUT_SUFFIX)
            joined += rows
            kept.add(path := f"{root}/{_JOINED}/{part}.parquet")
            with reaching(outbox):
                if read_files(fs, [path]) != [data]:  # A file that is left alone is not read again.
                    write_atomically(fs, path, data)
    return kept, f"{joined:,} of the {scored.rows:,} rows scored lately are in {job.labels}."


def _remove_others(outbox: str, folders: list[str], kept: set[str]) -> None:
    """Remove these folders' joined files whose true values, or scores, have since been taken away."""
    fs, root = open_location(f"{outbox}/{_JOINED}")
    with reaching(outbox):
        paths = [f"{root}/{each}/{name}" for each in folders for name in list_names(fs, f"{root}/{each}")]
        for_each(fs, fs.rm_file, [path for path in paths if path.endswith(".parquet") and path not in kept])


def _input_names(layout: Layout, scored: Table) -> dict[str, str]:
    """Say what the model's tables call the columns that `score` carried along."""
    singles = (layout.group, layout.time, layout.block, layout.model_version)
    inputs = filter(None, (*layout.predictions, *layout.features, *singles))
    found = {scored.columns.find(carried_name(name, layout.names)): name for name in inputs}
    return {"id": layout.id or "id"} | {own: name for own, name in found.items() if own}


def _by_file(
    database: Any, scored: Table, names: Mapping[str, str], draft: Path
) -> Iterator[tuple[str, int, bytes]]:
    """Yield each file of scores that has labelled rows, their count, and those rows as Parquet."""
    database.execute(f"CREATE TABLE joined AS FROM scored JOIN labels USING (id) ORDER BY {POSITION}")
    columns = ", ".join(f"{_quoted(own)} AS {_quoted(name)}" for own, name in names.items())
    pieces = (cast(FilePiece, piece) for partition in scored.partitions for piece in partition.pieces)
    start = 0
    for url, run in groupby(pieces, lambda piece: piece.file.url):
        stop = start + sum(piece.rows for piece in run)
        rows = database.table("joined").filter(f"{POSITION} >= {start} AND {POSITION} < {stop}")
        if count := len(rows):
            rows.project(columns).write_parquet(str(draft))
            yield url, count, draft.read_bytes()
        start = stop


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
