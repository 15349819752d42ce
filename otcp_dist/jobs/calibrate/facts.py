"""What a version records about how it was made, and what `calibrate` reports of that."""

import math
from typing import Any

from otcp_dist.conformal.base import Predictor
from otcp_dist.conformal.fit.fitting import Draft
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.whitening import degenerate_outputs
from otcp_dist.conformal.methods.labels import Transported
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.jobs.calibrate.fit_rows import Sample
from otcp_dist.jobs.calibrate.split import Blocks
from otcp_dist.jobs.residuals import profile_of
from otcp_dist.store.calibration import Calibration
from otcp_dist.transport.solvers import merge

Facts = dict[str, Any]

_REPORTED = (
    *("task", "method", "confidence", "rows", "rows_fit", "rows_threshold", "blocks_threshold"),
    *(
        "pending",
        "skipped",
        "threshold",
        "solver",
        "smoothing",
        "envelope_share",
        "grid_size",
        "chunks",
        "rows_solved",
    ),
)


def of_build(region: Predictor, sample: Sample, draft: Draft) -> Facts:
    counts, blocks, fit_rows = sample.counts, sample.split.blocks, sample.for_shape
    of_thresholds = _of_thresholds(region, blocks)
    return {
        "method": region.method,
        "confidence": region.confidence,
        "rows": counts.rows,
        "rows_fit": sample.fit_rows if blocks else counts.known - of_thresholds["rows_threshold"],
        **of_thresholds,
        "blocks_threshold": blocks.count - blocks.count // 2 if blocks else None,
        "pending": counts.rows - counts.known,
        "skipped": counts.skipped,
        **_of_transport(region, draft),
        "fingerprint": None,
        "notes": [] if fit_rows.scores is None else _degenerate(region.names, fit_rows.scores),
        "settings": draft.problem.settings.model_dump(mode="json"),
        "profile": profile_of(fit_rows),
    }


def of_renewal(before: Facts, region: Predictor, blocks: Blocks | None) -> Facts:
    after = before | _of_thresholds(region, blocks)
    ends = [*(before["time_range"] or ()), *(after["time_range"] or ())]
    rows = after["rows_fit"] + after["rows_threshold"]
    return after | {"rows": rows, "pending": 0, "time_range": [min(ends), max(ends)] if ends else None}


def summary(calibration: Calibration) -> Facts:
    region, facts = calibration.region, calibration.facts | {"task": calibration.layout.task}
    reported = {name: facts[name] for name in _REPORTED if facts.get(name) is not None}
    notes = list(facts["notes"])
    if isinstance(region, Region) and region.volumes and not (region.adapter or region.groups.grouped):
        log_size = float(region.volumes.logs[0])
        reported["size"] = math.exp(log_size) if log_size < 709 else None
    if facts["blocks_threshold"]:
        notes.append(
            "Rows were split by block. If rows in a block depend on each other, the guarantee is "
            f"approximate, and its sample size is the {facts['blocks_threshold']:,} threshold blocks."
        )
    if region.groups.grouped:
        reported["groups"] = len(region.groups.names)
    if region.groups.grouped and region.groups.names[-1] == OTHER:
        notes.append(
            f"{len(region.groups.names) - 1:,} groups have their own threshold. Thin and unseen groups "
            f'share that of "{OTHER}", which has {region.order_statistics.rows[-1]:,} threshold rows.'
        )
    return reported | {"max_confidence": region.max_confidence, "notes": notes}


def _of_thresholds(region: Predictor, blocks: Blocks | None) -> Facts:
    return {
        "rows_threshold": int(region.order_statistics.rows.sum()),
        "blocks_threshold": blocks.count if blocks else None,
        "block_width": blocks.width if blocks else None,
        "time_range": list(blocks.time_range) if blocks and blocks.time_range else None,
        # With groups, that of the last: "other", where there is one.
        "threshold": float(region.thresholds()[-1]),
    }


def _of_transport(region: Predictor, draft: Draft) -> Facts:
    if not draft.problem.solutions:
        return {}
    merged = merge(draft.problem.solutions)
    facts: Facts = {
        "solver": draft.problem.settings.solver,
        "grid_size": len(merged.potential),
        "chunks": merged.chunks,
        "rows_solved": merged.rows,
        "transport_cost": merged.cost,
        "marginal_error": merged.marginal_error,
    }
    if isinstance(region, Region):
        facts["smoothing"] = region.shape.ranks.transport.temperature
        if isinstance(envelope := getattr(region.shape.ordering, "inner", None), Envelope):
            facts["envelope_share"] = envelope.share
    elif isinstance(ordering := getattr(region, "ordering", None), Transported):
        facts |= {
            "smoothing": ordering.ranks.transport.temperature,
            "envelope_share": ordering.envelope.share,
        }
    return facts


def _degenerate(names: tuple[str, ...], scores: Any) -> list[str]:
    constant, dependent = (
        [n for n, hit in zip(names, hits, strict=True) if hit] for hits in degenerate_outputs(scores)
    )
    notes = []
    if constant:
        notes.append(f"The error of {', '.join(constant)} is constant, so the region has no width there.")
    if dependent:
        notes.append(f"The errors of {', '.join(dependent)} are linearly dependent, so the region is flat.")
    return notes
