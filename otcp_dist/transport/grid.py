"""The reference grid that scores are transported to."""

import numpy as np

from otcp_dist.arrays import Floats

_BALANCING_STEPS = 20
"""Enough for the covariance to be round to well within a percent."""


def reference_grid(size: int, outputs: int, *, simplex: bool = False, seed: int = 0) -> Floats:
    """Return the (m, d) points `(j / m) * direction_j`: the ball of radius `c` holds a share `c` of them.

    Directions are quasi-random, on the unit sphere or (with L1 radii) on the simplex.

    >>> abs(reference_grid(4, 1)).ravel().tolist()
    [0.25, 0.5, 0.75, 1.0]
    """
    radii = np.arange(1, size + 1)[:, None] / size
    if simplex:
        directions = _on_simplex(size, outputs, seed)
    elif outputs == 1:
        directions = np.resize([1.0, -1.0], (size, 1))
    else:
        directions = _balance(_on_sphere(size, outputs, seed), radii)
    return (radii * directions).astype(np.float32)


def _balance(directions: Floats, radii: Floats) -> Floats:
    """Nudge the directions until the grid has mean zero and a round covariance.

    A very smooth map is linear, with the grid's covariance for its matrix. In many dimensions, the few
    percent by which quasi-random points miss being round would compound into a far larger region.
    """
    size, outputs = directions.shape
    if size < 2 * outputs + 2:  # So few opposite pairs cannot span the space.
        return directions
    for _ in range(_BALANCING_STEPS):
        points = radii * directions
        spread, axes = np.linalg.eigh(points.T @ points)
        directions = (directions - points.sum(axis=0) / radii.sum()) @ (axes / np.sqrt(spread)) @ axes.T
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions


def _on_sphere(size: int, outputs: int, seed: int) -> Floats:
    from scipy.constants import golden
    from scipy.special import ndtri

    if outputs == 2:
        # The golden spiral fills a disc more evenly than Sobol angles, so half as many points will do.
        angle = 2 * np.pi * (np.arange(size) / golden + _uniform(1, 1, seed)[0, 0])
        return np.column_stack([np.cos(angle), np.sin(angle)])
    normal = ndtri(_uniform((size + 1) // 2, outputs, seed))
    pairs = np.stack([normal, -normal], axis=1).reshape(-1, outputs)[:size]
    directions: Floats = pairs / np.linalg.norm(pairs, axis=1, keepdims=True)
    return directions


def _on_simplex(size: int, outputs: int, seed: int) -> Floats:
    spacings = -np.log(_uniform(size, outputs, seed))
    directions: Floats = spacings / spacings.sum(axis=1, keepdims=True)
    return directions


def _uniform(size: int, dimensions: int, seed: int) -> Floats:
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, rng=seed).random_base2((size - 1).bit_length())[:size]
    inside: Floats = points + 2.0**-31  # Sobol points are multiples of 2**-30, and may be zero.
    return inside
