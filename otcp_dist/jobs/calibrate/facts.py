"""Gather a version's facts, and say what `calibrate` reports of them."""

from dataclasses import asdict, replace
from typing import Any

from otcp_dist.conformal.base import Cases, Predictor
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.jobs.calibrate.fit_rows import Sample
from otcp_dist.jobs.calibrate.split import Blocks
from otcp_dist.monitoring.diagnosis import profile
from otcp_dist.runtime.session import Result
from otcp_dist.settings.fit import FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.facts import Details, Facts
from otcp_dist.tasks.base import Fitted
from otcp_dist.tasks.layout import Layout

_PROFILE_NUMBERS = 400_000
"""Enough that a profile's own error is far below any change that a diagnosis reports."""


def of_build(predictor: Predictor[Any], fitted: Fitted[Any], sample: Sample) -> Facts:
    counts, blocks = sample.counts, sample.split.blocks
    return Facts(
        method=predictor.method,
        confidence=predictor.confidence,
        rows=counts.rows,
        rows_fit=sample.fit_rows if blocks else counts.known - predictor.threshold_rows,
        rows_threshold=predictor.threshold_rows,
        threshold=float(predictor.thresholds()[-1]),
        pending=counts.rows - counts.known,
        skipped=counts.skipped,
        blocks_threshold=blocks.count - blocks.count // 2 if blocks else None,
        block_width=blocks.width if blocks else None,
        time_range=blocks.time_range if blocks else None,
        notes=fitted.notes,
        **(asdict(fitted.transport) if fitted.transport else {}),
    )


def of_renewal(before: Facts, predictor: Predictor[Any], blocks: Blocks | None) -> Facts:
    ends = list(before.time_range or ())
    if blocks and blocks.time_range:
        ends += blocks.time_range
    return replace(
        before,
        rows=before.rows_fit + predictor.threshold_rows,
        rows_threshold=predictor.threshold_rows,
        threshold=float(predictor.thresholds()[-1]),
        pending=0,
        blocks_threshold=blocks.count if blocks else None,
        block_width=blocks.width if blocks else None,
        time_range=(min(ends), max(ends)) if ends else None,
    )


def details_of(layout: Layout, fit_cases: Cases, settings: FitSettings) -> Details:
    errors = layout.task.signed_errors(fit_cases)
    thinned = errors[:: 1 + errors.size // _PROFILE_NUMBERS]
    return Details(settings.model_dump(mode="json"), profile(thinned, layout.task.errors_are_bounded))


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
    notes, groups = list(facts.notes), predictor.groups
    if facts.blocks_threshold:
        notes.append(
            "Rows were split by block. If rows in a block depend on each other, the guarantee is "
            f"approximate, and its sample size is the {facts.blocks_threshold:,} threshold blocks."
        )
    if groups.grouped and groups.names[-1] == OTHER:
        notes.append(
            f"{len(groups.names) - 1:,} groups have their own threshold. Thin and unseen groups "
            f'share that of "{OTHER}", which has {predictor.order_statistics.rows[-1]:,} threshold rows.'
        )
    return notes
