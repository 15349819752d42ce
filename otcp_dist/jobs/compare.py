"""Compare: calibrate every method on one half of a table, and measure it on the other."""

import time
from functools import partial

from otcp_dist.arrays import Bools
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.jobs.calibrate.split import Split
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.runtime.hashing import LAST_HASH
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.rows import Rows


def run(job: CompareJob, session: Session) -> Result:
    source = session.stage("plan", Source.open, job, session.pool)
    seed = job.seed ^ 0x5EED  # The halves must not follow the split that each calibration makes.
    halves = Split(seed, Blocks.find(source, seed, session.pool), LAST_HASH // 2)
    first, second = source.where(partial(_in_first_half, halves)), source.where(halves.is_threshold)
    names = [name for name in (*source.layout.task.methods, "auto") if name != "published"]
    # The first fit in a process also pays for imports, which are no method's cost.
    session.stage("warm up", build, first, FitSettings.of(job, method="otcp"), Session(session.pool))
    found = [
        session.stage(m, _try_method, first, second, FitSettings.of(job, method=m), session.pool)
        for m in names
    ]
    return {"task": source.layout.task.name, "confidence": job.confidence, "methods": found}


def _in_first_half(halves: Split, rows: Rows) -> Bools:
    return rows.known & ~halves.is_threshold(rows)


def _try_method(first: Source, second: Source, settings: FitSettings, pool: Pool) -> Result:
    started = time.perf_counter()
    calibration = build(first, settings, Session(pool)).at(None)
    fitted = time.perf_counter()
    coverage = second.fold(pool, partial(_coverage, calibration)) or Coverage()
    return {
        "method": settings.method,
        "chosen": calibration.predictor.method,
        "rows": coverage.rows,
        **coverage.figures(),
        "calibrate_seconds": fitted - started,
        "score_seconds": time.perf_counter() - fitted,
    }


def _coverage(calibration: Calibration, rows: Rows) -> Coverage:
    return Coverage.of(calibration.assess(rows), rows.known)
