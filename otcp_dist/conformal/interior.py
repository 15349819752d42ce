"""Points spread evenly through a region, which tell how much of it a limit on the true values cuts away."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal.adapt import Correlations
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import LANES, drain, fill, fma, if_greater, load, splat, store, vectors

_POINTS = 1024
"""A share of one half is then found to about 3% of itself."""
_STEPS = 100
_BATCH_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class Interior:
    """The points of one region of a shape. Those at other thresholds are taken to be stretched copies."""

    centre: Floats
    sides: Floats
    """The sides of that region's box."""
    points: Floats
    """(k, d) float32: the offsets from the centre, in units of `sides`."""

    @classmethod
    def of(cls, shape: Shape, scores: Floats, confidence: float) -> Self | None:
        """Walk from the fit rows until they are uniform (ter Braak, 2006). An unbounded region has none."""
        values, rng = shape.values(scores), np.random.default_rng(0)
        threshold = np.quantile(values, confidence, method="higher")
        lower, upper = (corner[0] for corner in shape.bounds(np.array([threshold], np.float64)))
        if not np.isfinite(upper - lower).all():
            return None
        points = rng.choice(scores[values <= threshold], _POINTS)
        for _ in range(_STEPS):
            # Steps along the differences of other points suit any shape, and the longest pass between pieces.
            lengths = (4.0 * scores.shape[1]) ** -rng.random((_POINTS, 1))
            moved = points + lengths * (rng.permutation(points) - rng.permutation(points))
            inside = (shape.values(moved) <= threshold) & (moved >= lower).all(axis=1)
            points[inside] = moved[inside]
        centre, sides = points.mean(axis=0), np.maximum(upper - lower, np.finfo(np.float64).tiny)
        return cls(centre, sides, ((points - centre) / sides).astype(np.float32))

    def stretch(self, lower: Floats, upper: Floats) -> Floats:
        """Return how many times wider the regions with these (k, d) boxes are."""
        return np.asarray(np.exp(np.log(np.maximum((upper - lower) / self.sides, 1e-30)).mean(axis=1)))

    def share_within(
        self, lower: Floats, upper: Floats, stretch: Floats, correlations: Correlations | None
    ) -> Floats:
        """Return the share of each row's region within (n, d) bounds, which are in its own deviations."""
        rows, outputs = lower.shape
        shares, step = np.empty(rows), _BATCH_NUMBERS // outputs**2
        for start in range(0, rows, step):
            part = np.arange(start, min(start + step, rows))
            centre, matrices = self.centre, np.empty((0, len(part)))
            if correlations is not None:
                own = correlations.take(part)
                centre = own.invert(np.tile(self.centre, (len(part), 1)))
                axes = [
                    own.invert(np.tile(side, (len(part), 1))) / self.sides for side in np.diag(self.sides)
                ]
                matrices = np.hstack(axes).T
            units = stretch[part, None] * self.sides
            box = (np.clip((corner[part] - centre) / units, -1e30, 1e30).T for corner in (lower, upper))
            arrays = (np.ascontiguousarray(array, np.float32) for array in (*box, matrices))
            shares[part] = _count_within(self.points, *arrays)
        # A region that holds none of the points may still hold something.
        return np.maximum(shares, 0.5) / len(self.points)


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def _count_within(points: Array, lower: Array, upper: Array, matrices: Array) -> Array:
    """Count the points in each row's box, after its lower triangular matrix, which comes column by column."""
    outputs, rows = lower.shape
    counts, spare = np.empty(rows, np.float32), vectors(1)
    low, high, matrix = vectors(outputs), vectors(outputs), vectors(len(matrices))
    for start in range(0, rows, LANES):
        fill(low, lower, start)
        fill(high, upper, start)
        fill(matrix, matrices, start)
        store(spare, 0, splat(0.0))
        for point in range(len(points)):
            inside = splat(1.0)
            for k in range(outputs):
                value = splat(0.0 if len(matrices) else points[point, k])
                for j in range(k + 1 if len(matrices) else 0):
                    value = fma(load(matrix, j * outputs + k), splat(points[point, j]), value)
                inside = if_greater(load(low, k), value, splat(0.0), inside)
                inside = if_greater(value, load(high, k), splat(0.0), inside)
            store(spare, 0, load(spare, 0) + inside)
        drain(load(spare, 0), counts, start, spare)
    return counts
