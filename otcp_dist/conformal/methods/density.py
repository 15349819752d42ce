"""Method `density`: by a mixture of Gaussians grown from the cells of a coarse transport."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.batches import cores
from otcp_dist.conformal.fit.problem import Problem, solvable
from otcp_dist.conformal.geometry.boxed import Boxed
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.whitening import Whitening, by_covariance
from otcp_dist.conformal.methods import ellipsoid
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.kernels import hard_cells
from otcp_dist.transport.solvers import Solver

_STEPS = 12
"""Of EM. Stopping early keeps the components broad, and the mixtures different enough to average."""
_MAX_TERMS = 2**23
"""The most entries in the table of the rows' products: 64 MB."""
_COARSENINGS = (1, 1.6, 2.6, 4.2, 7)
"""Each mixture has this many times fewer components than the finest."""
_CELL_ROWS = 1024
"""The cells only start EM off, so one chunk of rows is enough to solve for them."""


@dataclass(frozen=True)
class Density:
    """Orders by falling density, whose regions are the smallest there are if the density is right.

    This follows Lei, Robins and Wasserman (arXiv:1111.1418), with a mixture for their kernel estimate. The
    value is the number of standard deviations at which one Gaussian would have fallen as far.
    """

    mixture: Mixture
    """Over whitened points."""
    whitening: Whitening | None = None
    """The mixture's own. With None it shares the rank map's, as in stores of format 1."""

    def units(self, ranks: RankMap) -> Whitening:
        return self.whitening or ranks.whitening

    def values(self, view: View) -> Floats:
        fall = np.float32(self._ceiling) - self.mixture.log_density(self.units(view.map)(view.scores))
        deviations: Floats = np.sqrt(2 * np.maximum(fall, 0))
        return deviations

    def proposal(self, ranks: RankMap, threshold: float) -> Proposal:
        """Stretch each component to the ellipsoid in which it alone reaches the level, and a copy beyond."""
        mixture, outputs = self.mixture, self.mixture.means.shape[1]
        # Its neighbours add to a component's density, so it is taken to reach a factor of `e` farther down.
        squared_radii = np.maximum(threshold**2 + 2 * (mixture.log_peaks - self._ceiling) + 2, 1)
        stretch = np.sqrt(squared_radii / (outputs + 1))
        roots = mixture.roots / stretch[:, None, None]
        wider = roots / (1 + 0.7 / math.sqrt(outputs))  # A Gaussian's radius varies by that much.
        # Draw mostly by volume, and partly by weight, so that no component goes without.
        log_volumes = mixture.log_weights - mixture.log_peaks + outputs * np.log(stretch)
        log_weights = np.logaddexp(log_volumes - np.logaddexp.reduce(log_volumes), mixture.log_weights - 1)
        return Proposal(
            Mixture.of(
                np.append(log_weights, log_weights - 1),
                np.tile(mixture.means, (2, 1)),
                np.concatenate([roots, wider]),
            )
        )

    @property
    def _ceiling(self) -> float:
        """A log density above any that the mixture reaches, so that no two values tie at zero."""
        return float(np.logaddexp.reduce(self.mixture.log_peaks)) + 0.5


def fit(problem: Problem) -> Shape:
    """Average several mixtures from fine to coarse, which does better than the best one of them."""
    if problem.rows < folds.MIN_ROWS:
        return replace(ellipsoid.fit(problem), method="density")
    view = View(problem.rank_map(), problem.scores)
    confidence, outputs = problem.settings.confidence, problem.outputs
    # The problem's units suit one level, and the mixture must serve every level.
    whitening = by_covariance(view.scores)
    terms = problem.rows * (outputs + 1) * (outputs + 2) / 2
    points = solvable(whitening(view.scores))[:: math.ceil(terms / _MAX_TERMS)].astype(np.float64)

    # A component needs rows for its mean and for its covariance. Beyond 128 of them, scoring is slow.
    rows_each = outputs * (8 + outputs / 3) + 12
    finest = min(len(points) / rows_each, 20 * outputs, 128)
    sizes = [max(1, round(finest / coarser)) for coarser in _COARSENINGS]
    with ThreadPoolExecutor(cores()) as threads:
        mixtures = list(threads.map(partial(_grow, points), sizes, itertools.count(problem.settings.seed)))
    density = Density(Mixture.joined(mixtures), whitening)
    return Shape("density", view.map, Boxed.fit(density, view, confidence))


def _grow(points: Floats, size: int, seed: int) -> Mixture:
    """Run EM from the transport's cells. Both steps are one product with the rows' quadratic terms."""
    rows, outputs = points.shape
    extended = np.vstack([np.ones(rows), points.T])
    first, second = np.triu_indices(outputs + 1)
    terms = extended[first] * extended[second]
    shares = _cells(points, size, seed)
    for _ in range(_STEPS):
        moments = np.empty((len(shares), outputs + 1, outputs + 1))
        moments[:, first, second] = moments[:, second, first] = shares @ terms.T
        log_weights, means, roots = _gaussians(moments)
        # Each component's weighted log density, as a quadratic form in `(1, x)`.
        affine = np.concatenate([-roots @ means[..., None], roots], axis=2)
        form = -0.5 * affine.swapaxes(1, 2) @ affine
        form[:, 0, 0] += log_weights + np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        logs = (form[:, first, second] * np.where(first == second, 1, 2)) @ terms
        logs -= logs.max(axis=0)
        weights = np.exp(np.maximum(logs.astype(np.float32), -30))  # Lower ones would be slow subnormals.
        shares = weights / weights.sum(axis=0)
    return Mixture.of(log_weights, means, roots)


def _cells(points: Floats, size: int, seed: int) -> Floats:
    """Return the (k, n) indicators of the cells that hold any rows."""
    grid = reference_grid(size, points.shape[1], seed=seed)
    potential = Solver(grid)(points[:: 1 + len(points) // _CELL_ROWS]).potential
    cells = hard_cells(np.ascontiguousarray(points.T, np.float32), grid, potential[None].astype(np.float32))
    indicators: Floats = (cells == np.unique(cells)[:, None]).astype(np.float32)
    return indicators


def _gaussians(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Turn sums of `(1, x)(1, x)'` into log weights, means and roots. Small cells are kept round."""
    counts, outputs = moments[:, 0, 0], moments.shape[1] - 1
    means = moments[:, 0, 1:] / counts[:, None]
    scatter = moments[:, 1:, 1:] - counts[:, None, None] * means[:, :, None] * means[:, None, :]
    # The prior is as many rows as outputs, from a round Gaussian of the cell's own size. Its two small terms
    # give a size to a cell of one row, and to one of tied rows.
    round_variance = (np.trace(scatter, axis1=1, axis2=2) / outputs + 0.1) / (counts + 1)
    prior = (outputs * round_variance + 1e-6 * counts)[:, None, None] * np.eye(outputs)
    covariance = (scatter + prior) / (counts + outputs)[:, None, None]
    return np.log(counts / counts.sum()), means, np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
