"""Ellipsoids that take over from an ordering at levels far from the one that it was fitted for.

Take two outputs, one of which is exact in 97% of rows. The smallest 90% region is a thin strip. To reach 99%
by growing that strip, it would have to become hundreds of times too long. So from about 97% on, the region is
the strip together with an ellipsoid that was fitted for 99%. Most tables need no such splice, and get none.
"""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.whitening import Whitening, by_size, log_ellipsoid_sizes, towards_smallest

_OTHER_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)
"""The levels that people ask for. An ellipsoid is tried at each."""
_TAIL_ROWS = 2
"""A level is tried only if this many fit rows lie beyond it."""
_GLANCE_ROWS = 2048
_GLANCE_STEPS = 4
"""A few steps on a few rows show whether a level is worth a whole fit."""
_TAKEOVER_STEPS = 64
"""This places a splice to within a few thousandths of the rows."""
_SLIGHT = math.log(1.1)
_PROMISING = math.log(1.15)
_WORTHWHILE = math.log(1.25)
"""Gains in log width. A level is fitted if a glance is promising, and spliced in if the fit is worthwhile.
The splice begins where the gain is still slight. All are well under 1.5, the most that a refit may gain."""


@dataclass(frozen=True)
class Splice:
    """Joins an ordering to ellipsoids: one of the two serves up to `start`, and the other from there on.

    Beyond `start`, a region is the last region of the first, together with a region of the second.
    """

    start: float
    outward: bool
    """Whether the ellipsoids come second, and so serve the higher levels."""
    whitening: Whitening
    factor: float
    """Turns distances under that whitening into the units of the values."""

    def apply(self, scores: Floats, values: Floats) -> Floats:
        """Return the joined ordering's values."""
        distances = np.float32(self.factor) * self.whitening.distances(scores)
        first, second = (values, distances) if self.outward else (distances, values)
        start = np.float32(self.start)
        # This is above `start`, keeps the second's order, and soon comes close to the second's own value.
        return np.where(first <= start, first, np.hypot(start, second))

    def parts(self, threshold: float) -> tuple[float, float]:
        """Return the old values' threshold and the ellipsoid's radius, whose regions make up this one."""
        first = min(threshold, self.start)
        second = math.sqrt(max(threshold**2 - self.start**2, 0))
        old, distance = (first, second) if self.outward else (second, first)
        return old, distance / self.factor


def fit_splices(
    scores: Floats, values: Floats, whitening: Whitening, confidence: float
) -> tuple[Splice, ...]:
    """Return the splices, to apply in turn, for fit rows whose values grow with this whitening's distance."""
    splices = []
    higher = [level for level in _OTHER_LEVELS if level > confidence]
    lower = [level for level in reversed(_OTHER_LEVELS) if level < confidence]
    for levels in (higher, lower):
        current, since = whitening, confidence
        for level in levels:
            better = _better_whitening(scores, current, level)
            if better is not None:
                share = _takeover(scores, values, current, better, since, level)
                splices.append(_splice(values, better, better.distances(scores), share, level))
                values = splices[-1].apply(scores, values)
                current, since = better, level
    return tuple(splices)


def _splice(values: Floats, whitening: Whitening, distances: Floats, share: float, level: float) -> Splice:
    """Change over at this share of the rows. The second ordering's values are about twice the first's."""

    def quantile(numbers: Floats, share: float) -> float:
        found = float(np.quantile(numbers, share, method="lower"))
        # Rows that tie at the centre tell no size, and whitened units are then as good as any.
        return found if found > 1e-6 else 1.0

    if level > share:
        start = quantile(values, share)
        return Splice(start, True, whitening, 2 * start / quantile(distances, level))
    start = quantile(values, share) / 2
    return Splice(start, False, whitening, start / quantile(distances, share))


def _better_whitening(scores: Floats, current: Whitening, level: float) -> Whitening | None:
    """Return a whitening for this level, if its ellipsoid is clearly narrower there."""
    if len(scores) * (1 - level) < _TAIL_ROWS:
        return None
    # Four rows for each output beyond the level, where there are so many, keep chance gains slight.
    few = scores[: max(_GLANCE_ROWS, round(4 * scores.shape[1] / (1 - level)))]
    glance = next(islice(towards_smallest(few, level), _GLANCE_STEPS, None))
    if _gains(few, current, glance, np.array([level]))[0] < _PROMISING:
        return None
    better = by_size(scores, level)
    if _gains(scores, current, better, np.array([level]))[0] < _WORTHWHILE:
        return None
    return better


def _takeover(
    scores: Floats, values: Floats, current: Whitening, better: Whitening, since: float, level: float
) -> float:
    """Return the share of the rows, on the way to the level, at which the better whitening starts to gain."""
    shares = np.linspace(since, level, _TAKEOVER_STEPS)
    # The values can blow up a little sooner than the distances that they are made from.
    inflation = np.quantile(values, shares, method="lower") / (
        np.quantile(current.distances(scores), shares, method="lower") + 1e-6
    )
    well_served = (_gains(scores, current, better, shares) < _SLIGHT) & (inflation <= 2 * inflation[0])
    last = np.flatnonzero(well_served[:-1]).max(initial=0)
    # Whichever serves the lower levels must stop short of the share at which it blows up.
    return float(min(shares[last], shares[last + 1]))


def _gains(scores: Floats, current: Whitening, other: Whitening, shares: Floats) -> Floats:
    """Return by how much, in log width, the other ellipsoid is narrower at each share of the rows."""
    places = (shares * len(scores)).astype(int)
    before, after = (
        log_ellipsoid_sizes(whitening, np.sort(whitening.distances(scores))[places])
        for whitening in (current, other)
    )
    gains: Floats = (before - after) / scores.shape[1]
    return gains
