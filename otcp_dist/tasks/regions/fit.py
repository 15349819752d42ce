"""Fit a region in stages: the frame, and then a shape without it and a shape within it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.adapt.framing import Framing
from otcp_dist.conformal.adapt.group_scales import GroupScales
from otcp_dist.conformal.fit import regions
from otcp_dist.conformal.fit.frames import FrameRows, fit_framing
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.whitening import degenerate_outputs
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tasks.base import FitRows, Fitted, Stages
from otcp_dist.tasks.layout import Layout


def fit_region(
    fit_rows: FitRows[RegionCases], layout: Layout, simplex: bool, settings: FitSettings, stages: Stages
) -> Fitted[RegionCases]:
    cases = fit_rows.rows.cases
    if simplex and (cases.scores < 0).any():
        raise InputError(
            "Some scores are negative. Pass --reference ball if they are signed errors; "
            "if lower is better, shift them to start at zero and pass --reference simplex."
        )

    def solved() -> tuple[list[regions.Draft], str]:
        framings, reason = _framings(fit_rows, layout, simplex, settings)
        drafts = []
        for framing in framings:
            draft = regions.pose(cases, framing, simplex, settings, stages.map)
            more = (rows.cases.in_frame(framing) for rows in fit_rows.rest())
            drafts.append(replace(draft, problem=solve(draft.problem, more, stages.map)))
        return drafts, reason

    def finished() -> Region:
        found = [regions.finish(draft, layout.names, stages.map) for draft in drafts]
        plain, *framed = (replace(region, groups=fit_rows.groups) for region in found)
        return replace(framed[0], plain=plain) if framed else plain

    drafts, reason = stages.stage("solve", solved)
    region = stages.stage("merge", finished)
    inner = getattr(region.shape.ordering, "inner", None)
    transport = TransportFacts.of(
        drafts[-1].problem,
        smoothing=region.shape.ranks.transport.temperature,
        envelope_share=inner.share if isinstance(inner, Envelope) else None,
    )
    notes = (*_notes_on_frame(region, layout, reason), *_notes_on_degenerate(layout.names, cases.scores))
    return Fitted(region, transport, notes)


def _framings(
    fit_rows: FitRows[RegionCases], layout: Layout, simplex: bool, settings: FitSettings
) -> tuple[list[Framing], str]:
    """Return the plain region's framing, then the adaptive one if any is kept, and why less was kept."""
    rows, held, plain = fit_rows.rows, fit_rows.held.cases, Framing()
    # The published recipe works on raw scores, unless the user names inputs.
    raw = settings.method == "published"
    if layout.group and not raw:
        plain = Framing(GroupScales.fit(held.group, held.scores, signed=not simplex))
    has_inputs = rows.cases.features.shape[1] > 0 and not raw
    if not (has_inputs or layout.features):
        return [plain], ""
    frame_rows = FrameRows(rows.cases, rows.clock, timed=rows.time is not None, named=bool(layout.features))
    framing, reason = fit_framing(frame_rows, plain, simplex, settings)
    return [plain] if framing.adapter is None else [plain, framing], reason


def _notes_on_frame(region: Region, layout: Layout, reason: str) -> tuple[str, ...]:
    if not reason:
        return ()
    inputs = "the inputs" if layout.features else "the predictions"
    if region.adapter is None:
        return (f"The region does not follow {inputs}: {reason}.",)
    return (f"Only the region's scales follow {inputs}: {reason}.",)


def _notes_on_degenerate(names: Sequence[str], scores: Floats) -> tuple[str, ...]:
    constant, dependent = (", ".join(np.array(names)[which]) for which in degenerate_outputs(scores))
    notes = []
    if constant:
        notes.append(f"The error of {constant} is constant, so the region has no width there.")
    if dependent:
        notes.append(f"The errors of {dependent} are linearly dependent, so the region is flat.")
    return tuple(notes)
