"""From fit rows to a region that lacks only its thresholds: pose the problem, then finish it once solved."""

from dataclasses import dataclass, replace

from otcp_dist.conformal import methods
from otcp_dist.conformal.adapt import neighbors
from otcp_dist.conformal.adapt.framing import Framing
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.conformal.geometry.whitening import by_scale, by_size, spread
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.mapping import Mapper
from otcp_dist.settings.fit import FitSettings


@dataclass(frozen=True)
class Draft:
    """A region in the making: its fit rows, their transport problem, and the frame that it was posed in."""

    cases: RegionCases
    problem: Problem
    framing: Framing


def pose(cases: RegionCases, framing: Framing, simplex: bool, settings: FitSettings, run: Mapper) -> Draft:
    """Fit the whitening. `simplex` says that lower scores are better."""
    if isinstance(framing.adapter, Neighbors):
        # Each of these rows is left out of its own neighbourhood.
        scores = framing.adapter.scores[: neighbors.MAX_ROWS // 2]
        scores = framing.adapter.own_frame(len(scores), run).standardise(scores)
    else:
        scores = cases.in_frame(framing)
    whitening = by_scale(scores) if simplex else by_size(scores, settings.confidence)
    return Draft(cases, Problem.pose(scores, settings, whitening, simplex), framing)


def finish(draft: Draft, names: tuple[str, ...], run: Mapper) -> Region:
    """Fit the method's ordering to a solved draft."""
    problem, framing, adapter = draft.problem, draft.framing, draft.framing.adapter
    shape = methods.fit_shape(problem, run)
    region = Region(
        names=names,
        confidence=problem.settings.confidence,
        shape=shape,
        group_scales=framing.group_scales,
        coding=framing.coding,
        adapter=adapter,
    )
    if isinstance(adapter, Neighbors):
        region = replace(region, mean_log_volume=_mean_log_volume(draft.cases.sliced(slice(256)), framing))
        if shape.method == "otcp":
            adapter, shape = adapter.with_transport(problem, shape, adapter.scores, run)
        return replace(region, adapter=adapter, shape=shape)
    frame = draft.cases.frame(framing)
    if frame is None:
        return region
    region = replace(region, mean_log_volume=float(frame.log_volumes.mean()))
    if frame.correlations is None:
        return region
    standardised = frame.standardise(draft.cases.scores)
    values = shape.values(frame.decorrelate(standardised))
    centre = standardised[values.argmin()].copy()
    boxes = NestedBoxes.enclosing(standardised, values, centre, spread(standardised - centre), False)
    return replace(region, boxes=boxes)


def _mean_log_volume(cases: RegionCases, framing: Framing) -> float:
    frame = cases.frame(framing)
    return 0.0 if frame is None else float(frame.log_volumes.mean())
