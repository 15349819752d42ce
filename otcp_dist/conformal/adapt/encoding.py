"""Numeric inputs as the network sees them: bounded, and alike in scale whatever their units."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt import kernels
from otcp_dist.conformal.geometry.whitening import spread

_LEVELS = np.linspace(0.001, 0.999, 13)
"""The quantiles at which ranks are exact. Values beyond the outer two count as those two."""
_RANK_RANGE = np.sqrt(12)
"""Uniform ranks over a range this long have a deviation of 1."""


@dataclass(frozen=True)
class Encoding:
    """Each input twice: standardised, and as its rank. A gap counts as the median, and is marked."""

    origin: Floats
    unit: Floats
    knots: Floats
    """(f, 13) float32: each input's quantiles, standardised."""
    slopes: Floats
    """(f, 12) float32: how fast the rank rises between two knots."""
    gapped: Ints
    """The inputs that had gaps among the fit rows."""

    @classmethod
    def fit(cls, inputs: Floats) -> Self:
        width = inputs.shape[1]
        origin, unit = np.zeros(width), np.ones(width)
        knots = np.zeros((width, len(_LEVELS)), np.float32)
        slopes = np.zeros((width, len(_LEVELS) - 1), np.float32)
        for place, column in enumerate(inputs.T):
            values = np.sort(column[np.isfinite(column)])
            if len(values) == 0:
                continue
            quantiles = values[(_LEVELS * len(values)).astype(int)]
            origin[place] = values[len(values) // 2]
            deviations = np.clip(values, quantiles[0], quantiles[-1]) - origin[place]
            unit[place] = spread(deviations[:, None])[0] / 1.64  # A Gaussian's deviation is then 1.
            # Heavy tails are cut, or a few rows would own every gradient. Their ranks are the highest anyway.
            knots[place] = np.clip((quantiles - origin[place]) / unit[place], -12, 12)
            slopes[place] = _rank_slopes(knots[place])
        return cls(origin, unit, knots, slopes, np.flatnonzero(np.isnan(inputs).any(axis=0)))

    def __call__(self, inputs: Floats) -> Floats:
        """Turn (n, f) inputs into float32 columns, of which the first f are the standardised values."""
        return kernels.encode(inputs, self.origin, self.unit, self.knots, self.slopes, self.gapped)

    @property
    def width(self) -> int:
        return 2 * len(self.origin) + len(self.gapped)


def evenly(rows: int, most: int) -> slice:
    """Pick at most so many rows, from every block."""
    return slice(None, None, math.ceil(rows / most))


def _rank_slopes(knots: Floats) -> Floats:
    """Knots that tie share the mean of their levels."""
    _, tie, counts = np.unique(knots, return_inverse=True, return_counts=True)
    ranks = (np.bincount(tie, _LEVELS) / counts)[tie] * _RANK_RANGE
    slopes: Floats = np.diff(ranks) / np.maximum(np.diff(knots), 1e-30)
    return slopes
