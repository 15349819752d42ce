"""Gather a version's facts, and say what `calibrate` reports of them."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from otcp_dist.conformal.base import Cases, Predictor
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.calibrate.fit_rows import Draw
from otcp_dist.monitoring.diagnosis import profile
from otcp_dist.runtime.session import Result
from otcp_dist.settings.fit import MAX_PUBLISHED_FIT_ROWS, PUBLISHED_FIT_ROWS, FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.facts import Details, Facts
from otcp_dist.tasks.base import Fitted
from otcp_dist.tasks.layout import Layout

_PROFILE_NUMBERS = 400_000
"""Enough that a profile's own error is far below any change that a diagnosis reports."""


def of_fit(fitted: Fitted[Any], drawn: Draw, settings: FitSettings) -> Facts:
    """Return the facts of a predictor that has no thresholds yet."""
    counts, blocks, notes = drawn.counts, drawn.split.blocks, list(fitted.notes)
    if blocks and blocks.days.stray_rows:
        notes.append(
            f"{blocks.days.stray_rows:,} rows are dated far from all others, so their times were set aside. "
            "Check them for a mistyped year."
        )
    if settings.method == "published" and not settings.fit_rows and drawn.fit_rows == PUBLISHED_FIT_ROWS:
        notes.append(
            f"Method published solves one dense problem, so it was fitted on {PUBLISHED_FIT_ROWS:,} of the "
            f"rows. --fit-rows allows up to {MAX_PUBLISHED_FIT_ROWS:,}."
        )
    return Facts(
        method=fitted.predictor.method,
        confidence=fitted.predictor.confidence,
        rows=counts.rows,
        rows_fit=drawn.fit_rows,
        rows_threshold=0,
        threshold=0.0,
        pending=counts.rows - counts.known.total(),
        skipped=counts.skipped,
        time_range=blocks.days.time_range if blocks else None,
        notes=tuple(notes),
        **(asdict(fitted.transport) if fitted.transport else {}),
    )


def with_thresholds(before: Facts, predictor: Predictor[Any], blocks: Blocks | None) -> Facts:
    """`blocks` are those of the table that the threshold rows came from."""
    ends = list(before.time_range or ())
    if blocks:
        ends += blocks.days.time_range or ()
    return replace(
        before,
        rows=before.rows_fit + predictor.threshold_rows,
        rows_threshold=predictor.threshold_rows,
        threshold=float(predictor.thresholds()[-1]),
        blocks_threshold=blocks.threshold_blocks if blocks else None,
        block_width=blocks.width if blocks else None,
        time_range=(min(ends), max(ends)) if ends else None,
    )


def details_of(layout: Layout, typical: Cases, settings: FitSettings) -> Details:
    step = 1 + len(typical) * len(layout.names) // _PROFILE_NUMBERS
    errors = layout.task.signed_errors(typical.take(np.arange(0, len(typical), step)))
    return Details(settings.model_dump(mode="json"), profile(errors, layout.task.errors_are_bounded))


def summary(calibration: Calibration) -> Result:
    predictor, facts, task = calibration.predictor, calibration.facts, calibration.layout.task
    shown = {
        "task": task.name,
        "method": facts.method,
        "confidence": facts.confidence,
        "rows": facts.rows,
        "rows_fit": facts.rows_fit,
        "rows_threshold": facts.rows_threshold,
        "blocks_threshold": facts.blocks_threshold,
        "pending": facts.pending,
        "skipped": facts.skipped,
        "threshold": facts.threshold,
        "solver": facts.solver,
        "smoothing": facts.smoothing,
        "envelope_share": facts.envelope_share,
        "grid_size": facts.grid_size,
        "chunks": facts.chunks,
        "rows_solved": facts.rows_solved,
    }
    result = {name: value for name, value in shown.items() if value is not None} | task.describe(predictor)
    if predictor.groups.grouped:
        result["groups"] = len(predictor.groups.names)
    return result | {"max_confidence": predictor.max_confidence, "notes": _notes(predictor, facts)}


def _notes(predictor: Predictor[Any], facts: Facts) -> list[str]:
    notes, groups, statistics = list(facts.notes), predictor.groups, predictor.order_statistics
    if statistics.blocks:
        notes.append(
            f"Rows were split by block. The sample size is the {statistics.blocks:,} threshold blocks, and "
            "the threshold allows for a new block that differs from all of them."
        )
    elif facts.blocks_threshold:
        notes.append(
            "Rows were split by blocks of time. If rows in a block depend on each other, the guarantee is "
            f"approximate, and its sample size is the {facts.blocks_threshold:,} threshold blocks."
        )
    if groups.has_other:
        own = f"{len(groups.names) - 1:,} groups have their own threshold."
        if statistics.pooled:
            notes.append(f'{own} Unseen groups get that of "{OTHER}", which is that of all rows together.')
        else:
            notes.append(
                f'{own} Thin and unseen groups share that of "{OTHER}", '
                f"which has {statistics.rows[-1]:,} threshold rows."
            )
    return notes
