"""The split conformal recipe: draw the fit rows, fit on them, and take thresholds from the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

from otcp_dist.conformal.base import ThresholdRows
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.jobs.calibrate import facts
from otcp_dist.jobs.calibrate.fit_rows import Sample, draw
from otcp_dist.jobs.calibrate.split import Blocks, Split
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.base import FitRows
from otcp_dist.tasks.rows import Rows


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    pool, layout = session.pool, source.layout
    sample = session.stage("sample", draw, source, settings, pool)
    groups = _groups(source, sample, settings)
    fit_rows = FitRows(sample.for_shape, sample.rows, partial(sample.rest, source, pool), groups)
    fitted = layout.task.fit(fit_rows, layout, settings, session)
    threshold_rows = ThresholdRows(
        source.rows, partial(_add_up, source, sample.split, pool), sample.rows.cases
    )
    predictor = session.stage("threshold", fitted.predictor.calibrated, threshold_rows)
    details = facts.details_of(layout, fit_rows.rows.cases, settings)
    return Calibration(predictor, layout, facts.of_build(predictor, fitted, sample), details)


def renew(calibration: Calibration, source: Source, session: Session) -> Calibration:
    threshold_rows: ThresholdRows[Any] = ThresholdRows(
        source.rows, partial(_add_up, source, None, session.pool)
    )
    predictor = session.stage("threshold", calibration.predictor.calibrated, threshold_rows)
    renewed = facts.of_renewal(calibration.facts, predictor, Blocks.find(source, 0, session.pool))
    return Calibration(predictor, calibration.layout, renewed, calibration.details)


def _groups(source: Source, sample: Sample, settings: FitSettings) -> Groups:
    layout, needed = source.layout, rows_needed(settings.confidence)
    if not layout.grouped:
        return Groups()
    if sample.split.blocks:
        # A block lands on one side whole, so a group needs several, however many rows each of them has.
        rows = sample.few_from_each_block(2 + needed // 8)
        threshold_rows = len(rows)
    else:
        rows, threshold_rows = sample.rows, sample.counts.known - sample.fit_rows
    classes = len(layout.names) if layout.group_by_label else None
    return Groups.fit(rows.cases.group.counts(), threshold_rows, needed, classes)


def _add_up(source: Source, split: Split | None, pool: Pool, function: Callable[[Any], Any]) -> Any:
    return source.fold(pool, partial(_on_threshold_rows, split, function))


def _on_threshold_rows(split: Split | None, function: Callable[[Any], Any], rows: Rows[Any]) -> Any:
    chosen = rows.known if split is None else split.is_threshold(rows)
    cases = rows.cases.for_calibration()
    return function(cases if chosen.all() else cases.take(chosen))
