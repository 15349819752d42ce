"""Choose the temperature and the envelope's share by size, on fit rows that the map was not solved on."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem, temperature_unit
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ranks import RankMap, View, resolving_temperature
from otcp_dist.transport.kernels import norms

# Plainest first. A high temperature and a large share both tend to the plain distance.
_TEMPERATURES = 2.0 ** np.arange(0, -6, -1)
_SHARES = (2.0, 1.1, 0.8, 0.3)
_FIXED_SHARE = 0.5
"""With a temperature that the user set: the radius decides, and the distance only cuts off far reaches."""
_ROWS = 8192
"""A trial map's radii are spread over at most this many rows, which place its quantiles well enough."""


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
    if smoothing == "auto":
        temperature, share = _tune(problem, candidates)
    else:
        temperature, share = smoothing, _FIXED_SHARE
    ranks = problem.rank_map(temperature)
    return ranks, Envelope.fit(ranks, np.sort(View(ranks, problem.scores).distances), share)


def _tune(problem: Problem, candidates_for: Callable[[int, Floats], Candidates]) -> tuple[float, float]:
    """Return the plainest temperature and share whose held-out regions are about the smallest."""
    temperatures = _TEMPERATURES * temperature_unit(problem.outputs, problem.simplex)
    if not problem.simplex and resolving_temperature(problem.outputs) > temperatures[0]:
        # With many outputs the smoothest setting must be smoother still, and the sharpest is of no use.
        temperatures = np.append(resolving_temperature(problem.outputs), temperatures[:-1])
    confidence = problem.settings.confidence
    by_fold = []
    for fold, rest in problem.held_out():
        points = problem.whitening(rest.scores[:: 1 + rest.rows // _ROWS])
        distances = np.sort(norms(points, problem.simplex))
        held = problem.parts[fold]
        candidates = candidates_for(fold, norms(problem.whitening(held), problem.simplex))
        views = [View(rest.trial_map(temperature, points), held) for temperature in temperatures]
        by_fold.append([_log_sizes(view, distances, candidates, confidence) for view in views])
    if not by_fold:
        return float(temperatures[0]), _SHARES[0]
    log_sizes = np.mean(by_fold, axis=0)
    row, column = np.unravel_index(folds.first_good_enough(log_sizes.ravel(), problem.rows), log_sizes.shape)
    return float(temperatures[row]), _SHARES[column]


def _log_sizes(
    held: View, sorted_distances: Floats, candidates: Candidates, confidence: float
) -> list[float]:
    """Return, for each share, the log size of the regions that cover the held-out rows."""
    radii, distances = candidates.place(held.map)
    log_sizes = []
    for share in _SHARES:
        envelope = Envelope.fit(held.map, sorted_distances, share)
        thresholds = folds.thresholds_near(envelope.values(held), confidence)
        log_sizes.append(candidates.log_size(envelope.combine(radii, distances), thresholds))
    return log_sizes


def farthest_threshold(distances: Floats, confidence: float) -> float:
    """Return about how far out the loosest envelope lets a region reach."""
    return float(np.quantile(distances, 1 - min(_SHARES) * (1 - confidence) / 2))
