"""Choose the temperature and the envelope's share by size, on fit rows that the map was not solved on."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.transport.kernels import norms

# Plainest first. A high temperature and a large share both tend to the plain distance.
_TEMPERATURES = 2.0 ** np.arange(0, -6, -1)
_SHARES = (2.0, 1.1, 0.8, 0.3)
_FIXED_SHARE = 0.5
_ROWS = 4096


class Candidates(Protocol):
    """What a region's size is counted in: weighted draws, or other labels."""

    def place(self, ranks: RankMap) -> tuple[Floats, Floats]:
        """Return the radius and the distance of each candidate."""

    def log_size(self, values: Floats, thresholds: Floats) -> float:
        """Return the mean log size of the regions, given each candidate's value."""


def fit_envelope(
    problem: Problem, candidates: Callable[[int, Floats], Candidates]
) -> tuple[RankMap, Envelope]:
    """Tune if asked, then fit on all rows. `candidates` gets a fold, and its rows' distances."""
    smoothing = problem.settings.smoothing
    temperature, share = _tune(problem, candidates) if smoothing == "auto" else (smoothing, _FIXED_SHARE)
    points = problem.whitening(problem.scores)
    ranks = problem.rank_map(temperature, points)
    return ranks, Envelope.fit(ranks, np.sort(norms(points, problem.simplex)), share)


def _tune(problem: Problem, candidates_for: Callable[[int, Floats], Candidates]) -> tuple[float, float]:
    # The simplex's points crowd together as outputs grow, and so do their gains.
    temperatures = _TEMPERATURES / (np.sqrt(problem.outputs) if problem.simplex else 1)
    log_sizes = [np.zeros((len(temperatures), len(_SHARES)))]
    for fold, rest in problem.held_out():
        points = problem.whitening(rest.scores[:: 1 + rest.rows // (2 * _ROWS)])
        distances = np.sort(norms(points, problem.simplex))
        held = problem.parts[fold]
        candidates = candidates_for(fold, norms(problem.whitening(held), problem.simplex))
        rank_maps = (rest.rank_map(temperature, points) for temperature in temperatures)
        confidence = problem.settings.confidence
        log_sizes.append(
            np.array([_judge(View(r, held), distances, candidates, confidence) for r in rank_maps])
        )
    mean = np.mean(log_sizes[1:] or log_sizes, axis=0)
    row, column = np.unravel_index(folds.first_good_enough(mean.ravel(), problem.rows), mean.shape)
    return float(temperatures[row]), _SHARES[column]


def _judge(held: View, sorted_distances: Floats, candidates: Candidates, confidence: float) -> list[float]:
    placed = candidates.place(held.map)
    envelopes = (Envelope.fit(held.map, sorted_distances, share) for share in _SHARES)
    return [
        candidates.log_size(
            envelope.combine(*placed), folds.thresholds_near(envelope.values(held), confidence)
        )
        for envelope in envelopes
    ]


def farthest_threshold(distances: Floats, confidence: float) -> float:
    """Return about how far out the loosest envelope lets a region reach."""
    return float(np.quantile(distances, 1 - min(_SHARES) * (1 - confidence) / 2))
