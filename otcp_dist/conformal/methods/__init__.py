"""The ways to order score vectors. A method is one module with a `fit`, and a line in `METHODS`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.methods import box, density, ellipsoid, otcp
from otcp_dist.mapping import Mapper

# Plainest first: `auto` takes the earlier of two that are about as small.
METHODS: dict[str, Callable[[Problem], Shape]] = {
    "ellipsoid": ellipsoid.fit,
    "otcp": otcp.fit,
    "box": box.fit,
    "density": density.fit,
}


def fit_shape(problem: Problem, run: Mapper) -> Shape:
    method: str = problem.settings.method
    if method == "auto":
        # Where lower is better, only these two keep the scores near zero in the region.
        names = ["otcp", "box"] if problem.simplex else list(METHODS)
        log_sizes = np.array(run(partial(_held_out_size, problem), names))
        method = names[folds.first_good_enough(log_sizes, problem.rows)]
    return METHODS[method](problem)


def _held_out_size(problem: Problem, method: str) -> float:
    log_sizes = []
    for fold, rest in problem.held_out(enough=2000):
        shape = METHODS[method](rest)
        thresholds = folds.thresholds_near(shape.values(problem.parts[fold]), problem.settings.confidence)
        log_sizes.append(shape.ordering.volumes(shape.ranks, thresholds).logs.mean())
    return float(np.mean(log_sizes or 0))
