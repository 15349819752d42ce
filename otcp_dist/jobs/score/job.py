"""Score: apply one version to a table, and write a row of Parquet for each of its rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import partial

import numpy as np
import pyarrow as pa

from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.errors import InputError
from otcp_dist.files import absolute
from otcp_dist.jobs.score.columns import scored_batch
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.jobs import ScoreJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tables.output import Output
from otcp_dist.tables.partition import Partition
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import read_rows


def run(job: ScoreJob, session: Session) -> Result:
    calibration = session.stage("load", _load, job)
    source = session.stage("plan", Source.open, job, session.pool, calibration.layout)
    table, layout = source.table, source.layout
    if not layout.time and (time := table.columns.find("time")):
        layout = layout.carrying([time])
    if layout.block:
        layout = layout.carrying([layout.block])
    level = calibration.predictor.confidence
    facts = {
        "store": absolute(job.store),
        "name": job.name,
        "version": calibration.version,
        "confidence": level,
    }
    reading = job.model_dump(exclude={"data", "workers", "scheduler"})
    output = Output(
        job.out, repr([facts, calibration.facts, table.fingerprint, reading]), len(table.partitions)
    )
    finished = output.begin(table.files)
    left = [partition for partition in table.partitions if partition.index not in finished]
    session.stage("score", session.pool.map, partial(_score_partition, calibration, layout, output), left)
    totals: Counter[str] = Counter()
    for counts in session.stage("commit", output.commit, facts):
        totals.update(counts)
    return facts | {"out": output.url, "parts": output.parts, "resumed": len(finished)} | _summary(totals)


def _load(job: ScoreJob) -> Calibration:
    store = Store(job.store, job.name)
    calibration, confidence = Calibration.load(store, job.version), job.confidence
    if job.follow_controller:
        from otcp_dist.store.history import controller_level

        if confidence is not None and confidence != calibration.predictor.confidence:
            raise InputError("--follow-controller sets the level itself. Leave --confidence out.")
        confidence = controller_level(store, calibration)
    return calibration.at(confidence)


def _score_partition(calibration: Calibration, layout: Layout, output: Output, partition: Partition) -> None:
    calibration, groups = replace(calibration, layout=layout), calibration.predictor.groups
    counts: Counter[str] = Counter()

    def batches() -> Iterator[pa.RecordBatch]:
        for rows in read_rows(partition, layout):
            assessment = calibration.assess(rows)
            yield scored_batch(calibration, rows, assessment)
            counts.update(asdict(Coverage.of(assessment, rows.known)), skipped=rows.skipped)
            if layout.group and groups.names[-1] == OTHER:
                counts["other"] += int(np.count_nonzero(assessment.group == len(groups.names) - 1))

    output.write_part(partition.index, batches(), lambda: dict(counts))


def _summary(totals: Counter[str]) -> Result:
    coverage = Coverage(**{each.name: totals[each.name] for each in fields(Coverage)})
    notes = []
    if totals["other"]:
        notes.append(f'{totals["other"]:,} rows of thin or unseen groups took the threshold of "{OTHER}".')
    counts = {"rows": coverage.rows, "pending": coverage.pending, "skipped": totals["skipped"]}
    return counts | coverage.figures() | {"notes": notes}
