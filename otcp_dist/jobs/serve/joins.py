"""Keeps, in the record, each file of recent scores with the true values that have come for it."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from otcp_dist.files import absolute
from otcp_dist.jobs.monitor.feed import LEVEL, VERSION
from otcp_dist.jobs.monitor.labels import LabelledPartition, join_labels, labelled
from otcp_dist.jobs.monitor.spill import Spill
from otcp_dist.runtime.pool import Pool
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History, upgrade_record
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Head, Joined, Joins
from otcp_dist.store.record.rows import to_parquet
from otcp_dist.store.record.runs import Run, writing
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import File, list_files
from otcp_dist.tables.output import finished_folders
from otcp_dist.tables.partition import FilePiece, Partition
from otcp_dist.tables.table import open_table
from otcp_dist.tables.writing import write_parquet
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.scored import carried_name

_BATCH_VALUES = 1 << 21


def join_outbox(job: WatchJob, store: Store, pool: Pool) -> Joins:
    """Bring the joined files up to date, unless no file of scores or of labels has changed."""
    if job.labels is None or store.current() is None:
        return Joins()
    upgrade_record(store)
    while True:
        # The head is read before the folders are listed, so that an older listing never replaces a newer.
        name, earlier = History.read(store, None, lambda history: (history.head.joins, history.joins()))
        folders, labels = _scored_lately(job), list_files(job.labels, allow_empty=True)
        key = key_of(folders, [(file.url, file.stamp) for file in labels], job.id, job.target, job.label)
        if key == earlier.key:
            return earlier
        with writing(store) as run:
            joins = replace(_rejoin(job, run, earlier, list(folders), labels, pool), key=key)
            if _commit(run, name, earlier, joins):
                return joins


def _scored_lately(job: WatchJob) -> dict[str, float]:
    """Return when each folder of scores that may still get true values was finished, by its URL."""
    outbox, since = absolute(str(job.outbox)).rstrip("/"), time.time() - job.label_days * 86_400
    finished = {folder: when.timestamp() for folder, when in finished_folders(outbox).items()}
    return {f"{outbox}/{folder}": when for folder, when in finished.items() if when > since}


def _rejoin(
    job: WatchJob, run: Run, earlier: Joins, folders: Sequence[str], labels: Sequence[File], pool: Pool
) -> Joins:
    """Join these folders anew. What was joined to older ones stays as it is."""
    renewed = set(folders)
    files = {url: each for url, each in earlier.files.items() if url.rpartition("/")[0] not in renewed}
    scored = [file for folder in folders for file in list_files(folder, allow_empty=True)]
    if not (scored and labels):
        return Joins(
            note=f"There is nothing to join in {job.labels if scored else job.outbox} now.", files=files
        )
    layout = Calibration.load(run.store).layout
    scores, given = (open_table(list(each), job, pool.map) for each in (scored, labels))
    late = join_labels(scores, given, layout, job, run.folder.scratch, pool)
    by_file = list(_by_file(late.table.partitions, late.truths, late.matches))
    tasks = [(file, partition, earlier.files.get(file.url)) for file, partition in by_file]
    for (file, _), joined in zip(by_file, pool.map(partial(_write, run.folder, layout), tasks), strict=True):
        if joined is not None:
            files[file.url] = joined
            if joined != earlier.files.get(file.url):
                run.folder.written.add(joined.name)
    note = f"{late.counts['matched']:,} of the {scores.rows:,} rows scored lately are in {job.labels}."
    # True values outlast the scores that are joined, so it is no news that some have no row.
    notes = replace(late, counts=Counter(unclear=late.counts["unclear"])).notes()
    return Joins(note=" ".join([note, *notes]), files=files)


def _by_file(
    partitions: Sequence[Partition], truths: pa.Schema, matches: Sequence[Spill]
) -> Iterator[tuple[File, LabelledPartition]]:
    pieces = [piece for each in partitions for piece in each.pieces if isinstance(piece, FilePiece)]
    start = 0
    for file, own in groupby(pieces, lambda piece: piece.file):
        partition = labelled(replace(partitions[0], start=start, pieces=tuple(own)), truths, matches)
        yield file, partition
        start += partition.rows


def _write(
    folder: Folder, layout: Layout, task: tuple[File, LabelledPartition, Joined | None]
) -> Joined | None:
    """Write one file's input columns beside its true values, unless those are as they were."""
    file, partition, earlier = task
    matched = partition.matched()
    if matched is None:
        return None
    own_positions = pa.array(np.subtract(matched["position"].to_numpy(), partition.start))
    values = to_parquet(matched.set_column(0, "position", own_positions), {})
    digest = key_of(file.stamp, hashlib.sha256(values).hexdigest())
    if earlier and earlier.digest == digest:
        return earlier
    # All that `score` did not work out itself is kept, since versions may differ in their inputs.
    names = partition.pieces[0].schema.names
    kept = [
        name for name in names if name in ("id", VERSION, LEVEL) or carried_name(name, layout.names) == name
    ]
    kept = list(dict.fromkeys([*kept, *partition.truths.names]))
    name = folder.new_name("labelled.parquet")
    batches = partition.batches(kept, _BATCH_VALUES // len(kept))
    write_parquet(folder.location(name), (pa.table(batch.columns) for batch in batches))
    version = next(partition.batches([VERSION], 1)).columns[VERSION][0].as_py()
    return Joined(name, earlier.name if earlier else None, digest, key_of(kept), version, time.time())


def _commit(run: Run, replaced: str | None, earlier: Joins, joins: Joins) -> bool:
    """Return False if another run has joined meanwhile."""
    name = run.folder.write_json("joins", joins, "joins")
    before = {*earlier.names(), *filter(None, [replaced])}
    while True:
        number, head = Head.read(run.store)
        if head.joins != replaced:
            return False
        if run.commit(replace(head, joins=name), number, before, {name, *joins.names()}):
            return True
