"""The split conformal recipe: draw the fit rows, fit on them, and take thresholds from the others."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from otcp_dist.conformal.base import ThresholdRows
from otcp_dist.conformal.thresholds.groups import Groups, is_large, rows_for_own_threshold
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.jobs.calibrate import facts
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.calibrate.fit_rows import Draw, draw, draw_all
from otcp_dist.jobs.calibrate.split import Split
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.base import FitRows
from otcp_dist.tasks.rows import Rows


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    drawn = session.stage("sample", draw, source, settings, session.pool)
    fitted = _fit(source, drawn, settings, session)
    calibration = _with_thresholds(fitted, source, drawn.split, drawn.typical.cases, session)
    counts, threshold_rows = drawn.counts, calibration.facts.rows_threshold
    rows_fit = drawn.fit_rows if drawn.split.blocks else counts.known.total() - threshold_rows
    return calibration.with_facts(rows=counts.rows, rows_fit=rows_fit)


def fit(source: Source, settings: FitSettings, session: Session) -> Calibration:
    return _fit(source, session.stage("sample", draw_all, source, settings, session.pool), settings, session)


def renew(calibration: Calibration, source: Source, session: Session) -> Calibration:
    blocks = Blocks.find(source, 0, session.pool)
    split = Split(0, blocks and blocks.all_on_one_side(fit=False), cutoff=0)
    return _with_thresholds(calibration, source, split, None, session).with_facts(pending=0)


def _fit(source: Source, drawn: Draw, settings: FitSettings, session: Session) -> Calibration:
    layout = source.layout
    groups = _choose_groups(drawn, settings.confidence) if layout.grouped else Groups()
    rest = partial(drawn.rest, source, session.pool)
    fit_rows = FitRows(drawn.for_shape, drawn.rows, rest, groups, drawn.threshold_rows)
    fitted = layout.task.fit(fit_rows, layout, settings, session)
    details = facts.details_of(layout, drawn.typical.cases, settings)
    # A time column that nobody named need not be there, or be readable, in later tables.
    stored = replace(layout, time=None) if layout.time_is_unnamed else layout
    return Calibration(fitted.predictor, stored, facts.of_fit(fitted, drawn, settings), details)


def _choose_groups(drawn: Draw, confidence: float) -> Groups:
    needed, enough = rows_needed(confidence), rows_for_own_threshold(confidence)
    threshold_rows, blocks = drawn.threshold_rows, drawn.split.blocks
    if blocks is None:
        large = [name for name, rows in drawn.counts.known.items() if is_large(rows, confidence)]
    else:
        large = [name for name, rows in threshold_rows.items() if rows >= enough]
    if blocks and len(drawn.rows):
        # However many rows a group has, in a few blocks they are a small sample.
        seen_in = _blocks_by_group(drawn.rows, blocks)
        least = min(needed, max(seen_in.values()) + 1) // 2
        large = [name for name in large if seen_in[name] >= least]
    return Groups.choose(large, threshold_rows, confidence)


def _blocks_by_group(rows: Rows, blocks: Blocks) -> Counter[str]:
    group = rows.cases.group
    _, block = np.unique(blocks.hashes(rows), return_inverse=True)
    _, firsts = np.unique(block * len(group.names) + group.codes, return_index=True)
    return Counter(group.take(firsts).counts())


def _with_thresholds(
    fitted: Calibration, source: Source, split: Split, typical: Any, session: Session
) -> Calibration:
    def add_up(function: Callable[[Any], Any]) -> Any:
        return source.fold(session.pool, partial(_on_threshold_rows, split, function))

    blocks = split.blocks
    named_blocks = blocks.threshold_blocks if blocks and blocks.named else None
    threshold_rows = ThresholdRows(source.rows, add_up, typical, named_blocks)
    predictor = session.stage("threshold", fitted.predictor.calibrated, threshold_rows)
    return replace(fitted, predictor=predictor, facts=facts.with_thresholds(fitted.facts, predictor, blocks))


def _on_threshold_rows(split: Split, function: Callable[[Any], Any], rows: Rows) -> Any:
    chosen, cases = split.is_threshold(rows), rows.cases.for_calibration()
    return function(cases if chosen.all() else cases.take(chosen))
