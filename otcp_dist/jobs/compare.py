"""Compare: calibrate every method on one half of a table, and measure it on the other."""

import time
from functools import partial

from otcp_dist.arrays import Bools
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.jobs.calibrate.split import Split
from otcp_dist.jobs.evaluate.job import evaluate_source
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.runtime.hashing import LAST_HASH, even_sample
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.rows import Rows

_SAMPLED_NUMBERS = 2**20
"""The task's own figures come from an even sample of the rows, of about this many outputs in all."""


def run(job: CompareJob, session: Session) -> Result:
    source = session.stage("plan", Source.open, job, session.pool)
    seed = job.seed ^ 0x5EED  # The halves must not follow the split that each calibration makes.
    halves = Split(seed, Blocks.find(source, seed, session.pool), LAST_HASH // 2)
    first, second = source.where(partial(_in_first_half, halves)), source.where(halves.is_threshold)
    # The published recipe is slow and may have no finite size, so it is tried only if it is asked for.
    methods = [name for name in (*source.layout.task.methods, "auto") if name != "published"]
    if job.method == "published":
        methods.append(job.method)
    # The first fit in a process also pays for imports, which are no method's cost.
    session.stage("warm up", build, first, FitSettings.of(job), Session(session.pool))
    sample = session.stage("sample", _sample, second, session.pool)
    found = [
        session.stage(
            name, _try_method, first, second, sample, FitSettings.of(job, method=name), session.pool
        )
        for name in methods
    ]
    return {"task": source.layout.task.name, "confidence": job.confidence, "methods": found}


def _in_first_half(halves: Split, rows: Rows) -> Bools:
    return rows.known & ~halves.is_threshold(rows)


def _sample(source: Source, pool: Pool) -> Rows:
    share = 2 * _SAMPLED_NUMBERS / len(source.layout.names) / source.rows
    parts = source.fold(pool, lambda rows: [rows.take(even_sample(rows.position, share))])
    if not parts:
        raise InputError(f"{source.name} has too few rows to keep half of them for a comparison. Add rows.")
    return Rows.concat(parts)


def _try_method(first: Source, second: Source, sample: Rows, settings: FitSettings, pool: Pool) -> Result:
    started = time.perf_counter()
    calibration = build(first, settings, Session(pool)).at(None)
    fitted = time.perf_counter()
    coverage = second.fold(pool, partial(_coverage, calibration)) or Coverage()
    scored = time.perf_counter()
    evaluation = evaluate_source(second, calibration, Session(pool))
    return {
        "method": settings.method,
        "chosen": calibration.predictor.method,
        "rows": coverage.rows,
        **coverage.figures(),
        **calibration.layout.task.comparison(
            calibration.layout, evaluation["by"], calibration.assess(sample)
        ),
        "worst_slab": evaluation["worst_slab"] and evaluation["worst_slab"]["coverage"],
        "calibrate_seconds": fitted - started,
        "score_seconds": scored - fitted,
    }


def _coverage(calibration: Calibration, rows: Rows) -> Coverage:
    return Coverage.of(calibration.assess(rows), rows.known)
