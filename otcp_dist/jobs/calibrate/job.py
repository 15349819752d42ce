"""Calibrate: plan, sample, solve, merge, set the threshold, publish."""

from dataclasses import replace
from functools import partial

import numpy as np

from otcp_dist.conformal.base import Predictor
from otcp_dist.conformal.fit import fitting
from otcp_dist.conformal.fit.fitting import Draft
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics, rows_needed
from otcp_dist.conformal.thresholds.streaming import Sieve, Summary, select
from otcp_dist.jobs.calibrate import facts
from otcp_dist.jobs.calibrate.fit_rows import Sample, draw
from otcp_dist.jobs.calibrate.split import Blocks, Split
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source, kept
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CalibrateJob
from otcp_dist.store.calibration import Calibration, cases_of, group_sizes
from otcp_dist.store.versions import Store
from otcp_dist.tasks.rows import Rows
from otcp_dist.transport.solvers import merge


def run(job: CalibrateJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    source = session.stage("plan", Source.open, job, session.pool)
    calibration = build(source, FitSettings.of(job), session)
    calibration = replace(calibration, facts=calibration.facts | {"fingerprint": source.table.fingerprint})
    calibration = session.stage("publish", calibration.publish, store, job.promote)
    return {
        "version": calibration.version,
        "store": store.url,
        "name": job.name,
        **facts.summary(calibration),
    }


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    """Fit on the fit rows, and take thresholds from the others."""
    pool = session.pool
    fitting.check_settings(source.layout.task, bool(source.layout.features), settings)
    sample = session.stage("sample", draw, source, settings, pool)
    draft = session.stage("solve", solve, source, sample, settings, pool)
    region = session.stage("merge", _finish, source, sample, draft, pool)
    region = session.stage("threshold", _with_thresholds, region, source, sample, pool)
    return Calibration(region, source.layout, facts.of_build(region, sample, draft))


def renew(calibration: Calibration, source: Source, session: Session) -> Calibration:
    """Keep the map, and take new thresholds from all of the source's rows, which it must never have seen."""
    region = session.stage("threshold", _with_thresholds, calibration.region, source, None, session.pool)
    renewed = facts.of_renewal(calibration.facts, region, Blocks.survey(source, 0, session.pool))
    return Calibration(region, calibration.layout, renewed)


def solve(source: Source, sample: Sample, settings: FitSettings, pool: Pool) -> Draft:
    draft = fitting.pose(cases_of(sample.for_shape, Groups()), source.layout.task, settings, pool.map)
    if not draft.needs_transport:
        return draft
    problem = draft.problem
    by_fold = problem.chunks_by_fold()
    solved = iter(pool.map(problem.solver, [chunk for chunks in by_fold for chunk in chunks]))
    solutions = [merge([next(solved) for _ in chunks]) for chunks in by_fold]
    for rows in sample.rest(source, pool) if settings.fit_rows else ():
        chunks = problem.chunks(draft.scores_of(cases_of(rows, Groups())))
        solutions.append(merge(pool.map(problem.solver, chunks)))
    return replace(draft, problem=problem.solved(solutions))


def _finish(source: Source, sample: Sample, draft: Draft, pool: Pool) -> Predictor:
    layout = source.layout
    region = fitting.finish(draft, layout.names, pool.map)
    if isinstance(region, Region):
        region = replace(region, feature_names=layout.features)
    if isinstance(region, LabelSets):
        region = replace(region, by_label=layout.group_by_label)
    if not (layout.group or layout.group_by_label):
        return region
    needed = rows_needed(region.confidence)
    if sample.split.blocks:
        # A block lands on one side whole, so a group needs several, however many rows each of them has.
        rows = sample.few_from_each_block(2 + needed // 8, layout.group_by_label)
        threshold_rows = len(rows)
    else:
        rows, threshold_rows = sample.rows, sample.counts.known - sample.fit_rows
    classes = len(layout.names) if layout.group_by_label else None
    groups = Groups.fit(group_sizes(layout, rows), threshold_rows, needed, classes)
    return replace(region, groups=groups)


def _with_thresholds(region: Predictor, source: Source, sample: Sample | None, pool: Pool) -> Predictor:
    region, split = region.with_order_statistics(OrderStatistics.empty()), sample.split if sample else None

    def scan(sieve: Sieve) -> Summary:
        nothing = sieve(np.empty(0, np.float32), np.empty(0, np.int32))
        return source.fold(pool, partial(_summarise, region, split, sieve)) or nothing

    alike = (lambda: region.values(cases_of(sample.rows, region.groups))) if sample else None
    groups = len(region.groups.names)
    return region.with_order_statistics(
        select(scan, source.rows, groups, region.confidence, region.check_rows, alike)
    )


def _summarise(region: Predictor, split: Split | None, sieve: Sieve, rows: Rows) -> Summary:
    rows = kept(rows.only_fit_columns(), rows.known if split is None else split.is_threshold(rows))
    cases = cases_of(rows, region.groups)
    return sieve(region.values(cases), region.threshold_groups(cases))
