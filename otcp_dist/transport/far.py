"""Far values, drawn in on a log scale, so that in float32 they keep their order and have finite squares."""

import numpy as np

from otcp_dist.arrays import Floats

FAR = 1e11
"""Standardised values up to this are left as they are."""
GROWTH = FAR / 16
"""What each further factor of `e` adds. The largest ratio of two float64s then comes to 1e13, whose square
is within float32 even after a whitening has multiplied it by 1e5."""


def standardised(scores: Floats, centre: Floats, scale: Floats) -> Floats:
    """Return `(scores - centre) / scale`, with far values drawn in as the kernels do it.

    >>> standardised(np.array([[3.0, 1e20, -1e300]]), np.zeros(3), np.ones(3)).round(-8).tolist()
    [[0.0, 229500000000.0, -4259000000000.0]]
    """
    deviations = scores - centre
    with np.errstate(over="ignore"):
        values: Floats = deviations / scale
    far = abs(values) > FAR
    if far.any():
        logs = np.log(abs(deviations[far])) - np.log(np.broadcast_to(scale, far.shape)[far])
        values[far] = np.sign(values[far]) * (FAR + GROWTH * (logs - np.log(FAR)))
    return values


def deviations(values: Floats, scale: Floats) -> Floats:
    """Undo `standardised`, but for the centre. The result is cut so that widths are still finite."""
    largest = np.finfo(np.float64).max / 4
    with np.errstate(over="ignore"):
        result = values * scale
        far = abs(values) > FAR
        if far.any():
            logs = (abs(values) - FAR) / GROWTH + np.log(FAR) + np.log(scale)
            result = np.where(far, np.copysign(np.exp(logs), values), result)
    clipped: Floats = np.clip(result, -largest, largest)
    return clipped
