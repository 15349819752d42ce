"""How far a measured coverage can be from the level by chance alone."""

import math

_Z = 1.959964


def coverage_interval(coverage: float, units: float, threshold_units: float) -> tuple[float, float]:
    """Return a 95% Wilson interval for the coverage that the method gives, over calibration sets.

    Units are rows, or blocks where rows depend on each other. The threshold is itself an estimate, so
    more test rows never shrink the interval below the calibration set's own error.

    >>> [round(end, 3) for end in coverage_interval(0.9, 10**9, 500)]
    [0.871, 0.923]
    """
    weight = _Z**2 * (1 / units + 1 / threshold_units)
    centre = (coverage + weight / 2) / (1 + weight)
    half = math.sqrt(weight * coverage * (1 - coverage) + weight**2 / 4) / (1 + weight)
    return max(0.0, centre - half), min(1.0, centre + half)
