"""What we are compared with, where it is not a library of its own."""

import numpy as np

from otcp_dist import Region, fit_region
from otcp_dist.conformal.geometry.volume import log_ball_volume
from otcp_dist.conformal.thresholds.order_statistics import threshold_position
from otcp_dist.runtime.hashing import hashed


def ellipsoid_volume(scores: np.ndarray, seed: int) -> float:
    """The textbook conformal ellipsoid at 90%, by plain mean and covariance, on the split that we make."""
    shuffled = scores[np.argsort(hashed(np.arange(len(scores)), seed))]
    fit, rest = np.split(shuffled, [min(len(scores) // 2, 2**16)])
    factor = np.linalg.cholesky(np.cov(fit.T))
    distances = np.sort(np.linalg.norm(np.linalg.solve(factor, (rest - fit.mean(axis=0)).T), axis=0))
    radius, outputs = distances[threshold_position(len(rest), 0.9) - 1], scores.shape[1]
    return float(np.exp(log_ball_volume(outputs)) * radius**outputs * np.diag(factor).prod())


def published(scores: np.ndarray, **options) -> Region:
    """The authors' recipe, fitted on half of the rows: one dense exact solve, with as many grid points."""
    return fit_region(scores, method="published", fit_rows=len(scores) // 2, **options)


def blocked_argmax(
    points: np.ndarray, grid: np.ndarray, potential: np.ndarray, block: int = 128
) -> np.ndarray:
    """A matrix product and an `argmax`, in blocks that stay in cache. The potential rides in the product."""
    lifted = np.vstack([grid.T, -potential]).astype(points.dtype)
    points = np.column_stack([points, np.ones(len(points), points.dtype)])
    return np.concatenate(
        [(points[at : at + block] @ lifted).argmax(axis=1) for at in range(0, len(points), block)]
    )
