"""Compare: calibrate every method on one half of a table, and judge it on the other."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.fit.fitting import methods_for
from otcp_dist.jobs.calibrate.job import build
from otcp_dist.jobs.calibrate.split import LAST_KEY, Blocks, Split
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
    halves = Split(seed, Blocks.survey(source, seed, session.pool), LAST_KEY // 2)
    first, second = source.where(partial(_in_first_half, halves)), source.where(halves.is_threshold)
    names = methods_for(source.layout.task)
    # The first fit in a process also pays for imports, which are no method's cost.
    session.stage("warm up", build, first, FitSettings.of(job, method="otcp"), Session(session.pool))
    found = [
        session.stage(m, _judge, first, second, FitSettings.of(job, method=m), session.pool) for m in names
    ]
    return {"task": source.layout.task, "confidence": job.confidence, "methods": found}


def _in_first_half(halves: Split, rows: Rows) -> Bools:
    return rows.known & ~halves.is_threshold(rows)


def _judge(first: Source, second: Source, settings: FitSettings, pool: Pool) -> Result:
    started = time.perf_counter()
    calibration = build(first, settings, Session(pool))
    calibration = replace(calibration, region=calibration.region.measured())
    fitted = time.perf_counter()
    totals = second.fold(pool, partial(_totals, calibration))
    rows, covered, size = (0, 0, math.inf) if totals is None else totals.tolist()
    return {
        "method": settings.method,
        "chosen": calibration.region.method,
        "rows": int(rows),
        "coverage": covered / rows if rows else None,
        "mean_size": size / rows if math.isfinite(size) and rows else None,
        "calibrate_seconds": fitted - started,
        "score_seconds": time.perf_counter() - fitted,
    }


def _totals(calibration: Calibration, rows: Rows) -> Floats:
    found = calibration.assess(rows, size=True)
    assert found.size is not None
    return np.array([len(rows), found.covered.sum(), found.size.sum()], np.float64)
