"""The ways to order score vectors. A method is one module with a `fit`, and a line in `METHODS`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.methods import box, density, ellipsoid, otcp, published
from otcp_dist.mapping import Mapper

METHODS: dict[str, Callable[[Problem], Shape]] = {
    "ellipsoid": ellipsoid.fit,
    "otcp": otcp.fit,
    "box": box.fit,
    "density": density.fit,
    "published": published.fit,
}

# What `auto` and `compare` try. Plainest first: `auto` takes the earlier of two that are about as small.
COMPARED = ["ellipsoid", "otcp", "box", "density"]
# Where lower is better, only these keep the scores near zero in the region.
_SIMPLEX_CANDIDATES = ["otcp", "box"]
_HELD_OUT_ROWS = 2000
"""Fewer than tuning holds out, since each turn here fits every method."""


def fit_shape(problem: Problem, run: Mapper) -> Shape:
    """Fit the method that the settings name, or under `auto` the one whose held-out regions are smallest."""
    method: str = problem.settings.method
    if method == "auto":
        names = _SIMPLEX_CANDIDATES if problem.simplex else COMPARED
        log_sizes = np.array(run(partial(_held_out_size, problem), names))
        method = names[folds.first_good_enough(log_sizes, problem.rows)]
    return METHODS[method](problem)


def _held_out_size(problem: Problem, method: str) -> float:
    """Return the mean log volume, or zero for every method if rows are too few to hold any out."""
    log_sizes = []
    for fold, rest in problem.held_out(_HELD_OUT_ROWS):
        shape = METHODS[method](rest)
        thresholds = folds.thresholds_near(shape.values(problem.parts[fold]), problem.settings.confidence)
        log_sizes.append(shape.ordering.volumes(shape.ranks, thresholds).logs.mean())
    return float(np.mean(log_sizes)) if log_sizes else 0.0
