"""From fit rows to a region that lacks only its thresholds: pose the problem, then finish it once solved."""

from dataclasses import dataclass, replace

from otcp_dist.arrays import Floats
from otcp_dist.conformal import methods
from otcp_dist.conformal.adapt import neighbors
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.adapt.scale import Scale
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.whitening import Whitening, by_size, spread
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_assessment import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.mapping import Mapper
from otcp_dist.settings.fit import FitSettings


@dataclass(frozen=True)
class Draft:
    """A region in the making: its fit rows, their transport problem, and the adapter that it was posed in."""

    cases: RegionCases
    problem: Problem
    adapter: Scale | Neighbors | None = None

    def scores_of(self, cases: RegionCases) -> Floats:
        """Return more fit rows' scores as the problem has them."""
        if self.adapter is None:
            return cases.scores
        return self.adapter.frame(cases.features).standardise(cases.scores)


def pose(cases: RegionCases, simplex: bool, settings: FitSettings, run: Mapper) -> Draft:
    """Fit the adapter and the whitening. `simplex` says that lower scores are better."""
    scores = cases.scores
    if simplex and (scores < 0).any():
        raise InputError(
            "Some scores are negative. Pass --reference ball if they are signed errors; "
            "if lower is better, shift them to start at zero and pass --reference simplex."
        )
    adapter: Scale | Neighbors | None = None
    adapts = cases.features.shape[1] > 0
    if adapts and settings.adapt_method == "scale":
        adapter = Scale.fit(cases.features, scores, simplex, settings, run)
        scores = adapter.frame(cases.features).standardise(scores)
    elif adapts:
        scores = scores[: neighbors.MAX_ROWS]
        adapter = Neighbors.fit(cases.features[: len(scores)], scores, settings.neighbors, simplex)
        scores = scores[: neighbors.MAX_ROWS // 2]
        scores = adapter.own_frame(len(scores), run).standardise(scores)
    whitening = Whitening.scaling(spread(scores)) if simplex else by_size(scores, settings.confidence)
    return Draft(cases, Problem.pose(scores, settings, whitening, simplex), adapter)


def finish(draft: Draft, names: tuple[str, ...], run: Mapper) -> Region:
    """Fit the method's ordering to a solved draft."""
    problem, adapter = draft.problem, draft.adapter
    shape = methods.fit_shape(problem, run)
    region = Region(names=names, confidence=problem.settings.confidence, shape=shape, adapter=adapter)
    if isinstance(adapter, Neighbors) and region.method == "otcp":
        adapter, shape = adapter.with_transport(problem, shape, draft.cases.scores, run)
        return replace(region, adapter=adapter, shape=shape)
    return region
