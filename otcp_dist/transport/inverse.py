"""The quantile map: Newton's method on the rank map, for many ranks at once.

The point whose image is `u` minimises the convex function `T log sum exp((<U_j, s> - potential_j) / T) -
<u, s>`. Its gradient is the image less `u`, and its Hessian is the grid's covariance under the softmax, over
`T`. An image outside the grid's convex hull has no such point, so a wall is added that begins at `reach`.
"""

from dataclasses import replace

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.kernels.compiled import kernel
from otcp_dist.transport.kernels import norms, softmax_means
from otcp_dist.transport.maps import TransportMap

_COLDEST = 1e-3
"""The hard map has no inverse. At this temperature the smooth one differs by less than the grid's spacing."""
_EASY = 1 / 8
"""From this temperature up, Newton's method converges quickly from zero."""
_COOLING = 4.0
"""Colder maps are reached in stages this far apart, each starting from the last one's answer."""
_MAX_STEPS = 50
"""Most ranks take about five."""


def invert(transport: TransportMap, images: Floats, reach: float, tolerance: float) -> Floats:
    """Return (d, n) points whose images are within the tolerance of these, or else about `reach` out."""
    if transport.potential.ndim == 2:
        points = np.empty(images.shape, np.float32)
        for row, potential in enumerate(transport.potential):
            own = replace(transport, potential=potential)
            points[:, [row]] = invert(own, images[:, [row]], reach, tolerance)
        return points
    images = np.ascontiguousarray(images, np.float32)
    points = np.zeros_like(images)
    final = max(transport.temperature, _COLDEST)
    stages = int(np.ceil(np.log(max(_EASY / final, 1)) / np.log(_COOLING)))
    for stage in range(stages, 0, -1):
        warmer = replace(transport, temperature=final * _COOLING**stage)
        # A stage only has to come within the next one's blur.
        points = _minimise(warmer, images, points, reach, max(tolerance, warmer.temperature / _COOLING))
    return _minimise(replace(transport, temperature=final), images, points, reach, tolerance)


def _minimise(
    transport: TransportMap, images: Floats, start: Floats, reach: float, tolerance: float
) -> Floats:
    """Take damped Newton steps, and drop each point from the work once it has converged."""
    grid, temperature = transport.grid, transport.temperature
    potentials = transport.potential[None].astype(np.float32)
    first, second = np.tril_indices(grid.shape[1])
    terms = np.ascontiguousarray(np.hstack([grid, grid[:, first] * grid[:, second]]))

    result, rows = start.copy(), np.arange(start.shape[1])
    points, steps, descents = start, np.zeros_like(start), np.zeros(len(rows), np.float32)
    for _ in range(_MAX_STEPS):
        moments = softmax_means(points, grid, potentials, temperature, terms)
        gradients, newton = _newton_steps(points, images, moments, temperature, reach)
        converged = norms(gradients, False) <= tolerance
        # Where the function now climbs half as fast as it fell, the last step went too far: take half back.
        overshot = (np.einsum("kn,kn->n", gradients, steps) > descents / 2) & ~converged
        descents = np.where(overshot, descents / 2, -np.einsum("kn,kn->n", gradients, newton))
        steps = np.where(overshot, steps / 2, newton)
        points = points + np.where(overshot, -steps, steps)
        if converged.any():
            result[:, rows[converged]] = points.compress(converged, axis=1)
            going_on = np.flatnonzero(~converged)
            rows, descents = rows[going_on], descents[going_on]
            points, steps, images = (array.take(going_on, axis=1) for array in (points, steps, images))
        if not len(rows):
            break
    result[:, rows] = points
    return result


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f8", "f8")
def _newton_steps(
    points: Array, images: Array, moments: Array, temperature: float, reach: float
) -> tuple[Array, Array]:
    """Return the (d, n) gradients and steps, given the means of the grid and of its pairwise products.

    Rows are the innermost loop throughout, so that it is vectorised.
    """
    outputs, rows = points.shape
    coldness, wall_unit = np.float32(1 / temperature), np.float32(1 / reach**2)
    squares, slopes = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    for a in range(outputs):
        for i in range(rows):
            squares[i] += points[a, i] * points[a, i]
    # The wall is `(reach * excess) ** 2 / 4`.
    excess = np.maximum(squares * wall_unit - np.float32(1), np.float32(0))
    gradients = np.empty((outputs, rows), np.float32)
    for a in range(outputs):
        for i in range(rows):
            gradients[a, i] = moments[a, i] - images[a, i] + excess[i] * points[a, i]
            slopes[i] += gradients[a, i] * gradients[a, i]
    # The damping keeps a step within 4 more than the point's distance. The last term outweighs rounding.
    diagonal = excess + np.sqrt(slopes) / (np.float32(4) + np.sqrt(squares)) + np.float32(1e-6) * coldness
    bend = (excess > 0).astype(np.float32) * (wall_unit + wall_unit)

    hessian = np.empty((outputs, outputs, rows), np.float32)
    pair = outputs
    for a in range(outputs):
        for b in range(a + 1):
            for i in range(rows):
                covariance = moments[pair, i] - moments[a, i] * moments[b, i]
                hessian[a, b, i] = covariance * coldness + bend[i] * points[a, i] * points[b, i]
            pair += 1
        for i in range(rows):
            hessian[a, a, i] += diagonal[i]

    # Gaussian elimination on the lower triangle, then back substitution.
    steps, factors = -gradients, np.empty(rows, np.float32)
    for pivot in range(outputs):
        for a in range(pivot + 1, outputs):
            for i in range(rows):
                factors[i] = hessian[a, pivot, i] / hessian[pivot, pivot, i]
            for b in range(pivot + 1, a + 1):
                for i in range(rows):
                    hessian[a, b, i] -= factors[i] * hessian[b, pivot, i]
            for i in range(rows):
                steps[a, i] -= factors[i] * steps[pivot, i]
    for pivot in range(outputs - 1, -1, -1):
        for a in range(pivot + 1, outputs):
            for i in range(rows):
                steps[pivot, i] -= hessian[a, pivot, i] * steps[a, i]
        for i in range(rows):
            steps[pivot, i] /= hessian[pivot, pivot, i]
    return gradients, steps
