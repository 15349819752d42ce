"""A tabulated function of the radius."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.kernels.compiled import kernel


@dataclass(frozen=True)
class Curve:
    """Linear between evenly spaced knots from `low` to `high`, and flat beyond them."""

    low: float
    high: float
    heights: Floats
    """The value at each knot."""

    def __call__(self, radii: Floats) -> Floats:
        knots_per_unit = (len(self.heights) - 1) / (self.high - self.low)
        return _interpolate(radii, self.low, knots_per_unit, self.heights)

    def inverse(self, heights: Floats) -> Floats:
        """Return the radii with these heights, for a curve that never falls."""
        return np.interp(heights, self.heights, self.knots).astype(np.float32)

    @property
    def knots(self) -> Floats:
        return np.linspace(self.low, self.high, len(self.heights))


@kernel("f4[::1]", "f8", "f8", "f8[::1]")
def _interpolate(radii: Array, low: float, knots_per_unit: float, heights: Array) -> Array:
    result = np.empty(len(radii), np.float32)
    last = len(heights) - 1 - 1e-9  # Just short of the last knot, so that there is always a next one.
    for i in range(len(radii)):
        place = min(max((radii[i] - low) * knots_per_unit, 0.0), last)
        knot = np.uint32(place)
        result[i] = heights[knot] + (place - knot) * (heights[knot + np.uint32(1)] - heights[knot])
    return result
