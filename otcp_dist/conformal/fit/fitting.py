"""From fit rows to a region that lacks only its thresholds: pose the problem, then finish it once solved."""

from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import methods
from otcp_dist.conformal.adapt import neighbors
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.adapt.scale import Scale
from otcp_dist.conformal.base import Cases, Predictor
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.whitening import Whitening, by_size, spread
from otcp_dist.conformal.label_sets import LabelSets, label_errors
from otcp_dist.conformal.methods import labels
from otcp_dist.conformal.region import Region
from otcp_dist.errors import InputError
from otcp_dist.mapping import Mapper
from otcp_dist.settings.fit import FitSettings


@dataclass(frozen=True)
class Draft:
    cases: Cases
    problem: Problem
    adapter: Scale | Neighbors | None = None

    @property
    def needs_transport(self) -> bool:
        return self.problem.settings.method not in ("lac", "aps")

    def scores_of(self, cases: Cases) -> Floats:
        """Return more fit rows' scores as the problem has them."""
        if self.adapter is None or cases.features is None:
            return _scores(cases)
        return self.adapter.frame(cases.features).standardise(_scores(cases))


def methods_for(task: str) -> list[str]:
    return [*(labels.METHODS if task == "classification" else methods.METHODS), "auto"]


def check_settings(task: str, adapts: bool, settings: FitSettings) -> None:
    """Refuse settings that do not suit the task, before any row is read."""
    if settings.method not in (allowed := methods_for(task)):
        raise InputError(f"--method {settings.method} is not for {task}. Choose from {', '.join(allowed)}.")
    if task == "classification" and adapts:
        raise InputError(
            "--adapt is not for label sets, which already follow the probabilities. Try --group."
        )
    if (task, settings.reference) in (("classification", "ball"), ("regression", "simplex")):
        raise InputError(f"--reference {settings.reference} is not for {task}. Leave it out.")


def pose(cases: Cases, task: str, settings: FitSettings, run: Mapper) -> Draft:
    scores = _scores(cases)
    if task == "classification":
        return Draft(cases, Problem.pose(scores, settings, Whitening.scaling(np.ones(scores.shape[1])), True))
    simplex = task == "scores" and settings.reference != "ball"
    if simplex and (scores < 0).any():
        raise InputError(
            "Some scores are negative. Pass --reference ball if they are signed errors; "
            "if lower is better, shift them to start at zero and pass --reference simplex."
        )
    adapter: Scale | Neighbors | None = None
    if cases.features is not None and settings.adapt_method == "scale":
        adapter = Scale.fit(cases.features, scores, simplex, settings, run)
        scores = adapter.frame(cases.features).standardise(scores)
    elif cases.features is not None:
        scores = scores[: neighbors.MAX_ROWS]
        adapter = Neighbors.fit(cases.features[: len(scores)], scores, settings.neighbors, simplex)
        scores = scores[: neighbors.MAX_ROWS // 2]
        scores = adapter.own_frame(len(scores), run).standardise(scores)
    whitening = Whitening.scaling(spread(scores)) if simplex else by_size(scores, settings.confidence)
    return Draft(cases, Problem.pose(scores, settings, whitening, simplex), adapter)


def finish(draft: Draft, names: tuple[str, ...], run: Mapper) -> Predictor:
    cases, problem, adapter, settings = draft.cases, draft.problem, draft.adapter, draft.problem.settings
    if cases.label is not None and cases.prediction is not None:
        ordering = labels.fit_label_ordering(problem, cases.prediction, cases.label)
        return LabelSets(
            names=names, confidence=settings.confidence, ordering=ordering, allow_empty=settings.allow_empty
        )
    region = Region(
        names=names, confidence=settings.confidence, shape=methods.fit_shape(problem, run), adapter=adapter
    )
    if isinstance(adapter, Neighbors) and region.method == "otcp":
        adapter, shape = adapter.with_transport(problem, region.shape, _scores(cases), run)
        return replace(region, adapter=adapter, shape=shape)
    return region


def _scores(cases: Cases) -> Floats:
    if cases.scores is not None:
        return cases.scores
    assert cases.prediction is not None
    assert cases.label is not None
    return abs(label_errors(cases.prediction, cases.label))
