"""The rank map of a potential, and the quantile map that inverts it."""

from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.kernels.simd import LANES
from otcp_dist.transport import kernels


@dataclass(frozen=True)
class TransportMap:
    """The gradient of the convex function `max_j <U_j, s> - potential_j`, or of its softmax.

    Points and ranks are (d, n) float32 columns.
    """

    grid: Floats
    potential: Floats
    """(m,), or (k, m) for k maps that each serve an equal run of the points."""
    temperature: float
    """Zero gives the hard map."""

    def __call__(self, points: Floats) -> Floats:
        """Return the ranks."""
        potentials = np.atleast_2d(self.potential).astype(np.float32)
        if len(potentials) == points.shape[1] > 1:  # Each map needs a whole vector to itself.
            return np.ascontiguousarray(self(np.repeat(points, LANES, axis=1))[:, ::LANES])
        if self.temperature > 0:
            return kernels.smooth_ranks(points, self.grid, potentials, self.temperature)
        return self.grid.T.take(kernels.hard_cells(points, self.grid, potentials), axis=1)

    def inverse(self, ranks: Floats, reach: float) -> Floats:
        """Return points with these ranks, up to the grid's resolution.

        A rank outside the grid's convex hull has no such point; it gets one about `reach` from zero.
        """
        outputs, rows = ranks.shape
        if self.potential.ndim == 2:
            maps = (replace(self, potential=potential) for potential in self.potential)
            blocks = [one._invert(rank[None], reach) for one, rank in zip(maps, ranks.T, strict=True)]
        else:
            step = max(1, 2**20 // (len(self.grid) + outputs**2))
            blocks = [self._invert(ranks.T[at : at + step], reach) for at in range(0, rows, step)]
        return np.concatenate([np.empty((0, outputs)), *blocks]).T

    def _invert(self, ranks: Floats, reach: float) -> Floats:
        # Newton's method needs a start near the answer, so it follows the answer as the temperature falls.
        final = max(self.temperature, 1e-3)
        points: Floats = np.zeros(ranks.shape)
        for temperature in final * 3.0 ** np.arange(max(0, int(-np.log(final) / np.log(3))), -1, -1):
            conjugate = _Conjugate(self.grid.astype(np.float64), self.potential, temperature, reach)
            points = conjugate.minimise(points, ranks)
        return points


@dataclass(frozen=True)
class _Conjugate:
    """`T log sum exp((<U_j, s> - potential_j) / T) - <rank, s>`, plus a wall that begins at `reach`."""

    grid: Floats
    potential: Floats
    temperature: float
    reach: float

    def minimise(self, points: Floats, ranks: Floats) -> Floats:
        active = np.arange(len(points))
        damping = np.full(len(points), 0.1)
        value, weights = self._evaluate(points, ranks)
        for _ in range(60):
            gradient, hessian = self._derivatives(points[active], ranks[active], weights[active])
            slope = np.linalg.norm(gradient, axis=1)
            hessian += (damping[active] * slope + 1e-12)[:, None, None] * np.eye(points.shape[1])
            trial = points[active] - np.linalg.solve(hessian, gradient[..., None])[..., 0]
            trial_value, trial_weights = self._evaluate(trial, ranks[active])
            better = trial_value <= value[active]
            moved = active[better]
            points[moved], value[moved], weights[moved] = (
                trial[better],
                trial_value[better],
                trial_weights[better],
            )
            damping[active] *= np.where(better, 0.3, 8.0)
            active = active[slope > 1e-5]
            if not len(active):
                break
        return points

    def _evaluate(self, points: Floats, ranks: Floats) -> tuple[Floats, Floats]:
        gains = points @ self.grid.T - self.potential
        best = gains.max(axis=1)
        weights = np.exp(np.maximum((gains - best[:, None]) / self.temperature, -60))
        total = weights.sum(axis=1)
        wall = np.maximum(np.linalg.norm(points, axis=1) - self.reach, 0) ** 2 / 2
        value = best + self.temperature * np.log(total) - (points * ranks).sum(axis=1) + wall
        return value, weights / total[:, None]

    def _derivatives(self, points: Floats, ranks: Floats, weights: Floats) -> tuple[Floats, Floats]:
        outputs = points.shape[1]
        mean = weights @ self.grid
        squares = weights @ _outer(self.grid).reshape(len(self.grid), -1)
        hessian = (squares.reshape(-1, outputs, outputs) - _outer(mean)) / self.temperature
        length = np.maximum(np.linalg.norm(points, axis=1, keepdims=True), self.reach)
        beyond = 1 - self.reach / length
        hessian += beyond[..., None] * np.eye(outputs)
        hessian += ((beyond > 0) * (1 - beyond))[..., None] * _outer(points / length)
        return mean - ranks + beyond * points, hessian


def _outer(rows: Floats) -> Floats:
    return rows[:, :, None] * rows[:, None, :]
