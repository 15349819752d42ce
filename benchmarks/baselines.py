"""What we are compared with, in plain NumPy and POT."""

import numpy as np
import ot

from otcp_dist.conformal.geometry.volume import log_ball_volume
from otcp_dist.conformal.thresholds.order_statistics import threshold_position
from otcp_dist.runtime.hashing import hashed
from otcp_dist.transport.grid import reference_grid


def ellipsoid_volume(scores: np.ndarray, seed: int) -> float:
    """The textbook conformal ellipsoid at 90%, by plain mean and covariance, on the split that we make."""
    shuffled = scores[np.argsort(hashed(np.arange(len(scores)), seed))]
    fit, rest = np.split(shuffled, [min(len(scores) // 2, 2**16)])
    factor = np.linalg.cholesky(np.cov(fit.T))
    distances = np.sort(np.linalg.norm(np.linalg.solve(factor, (rest - fit.mean(axis=0)).T), axis=0))
    radius, outputs = distances[threshold_position(len(rest), 0.9) - 1], scores.shape[1]
    return float(np.exp(log_ball_volume(outputs)) * radius**outputs * np.diag(factor).prod())


class Published:
    """The published recipe: one dense exact solve, with as many grid points as fit rows."""

    def __init__(self, fit: np.ndarray, simplex: bool = False) -> None:
        self.grid = reference_grid(*fit.shape, simplex=simplex).astype(float)
        self.radii = np.arange(1, len(fit) + 1) / len(fit)
        solution = ot.solve(ot.dist(self.grid, fit) / 2, max_iter=10**9)
        self.potential = (self.grid**2).sum(axis=1) / 2 - solution.potentials[0]

    def plain_radius(self, scores: np.ndarray) -> np.ndarray:
        return self.radii[np.argmax(scores @ self.grid.T - self.potential, axis=1)]

    def radius(self, scores: np.ndarray) -> np.ndarray:
        return self.radii[blocked_argmax(scores, self.grid, self.potential)]


def blocked_argmax(
    points: np.ndarray, grid: np.ndarray, potential: np.ndarray, block: int = 128
) -> np.ndarray:
    """A matrix product and an `argmax`, in blocks that stay in cache. The potential rides in the product."""
    lifted = np.vstack([grid.T, -potential]).astype(points.dtype)
    points = np.column_stack([points, np.ones(len(points), points.dtype)])
    return np.concatenate(
        [(points[at : at + block] @ lifted).argmax(axis=1) for at in range(0, len(points), block)]
    )
