"""Ranks of scores: whiten, transport, then spread the radii evenly."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.transport import kernels
from otcp_dist.transport.inverse import invert
from otcp_dist.transport.maps import TransportMap

FOLLOWED_OUTPUTS = 8
"""Up to this many outputs the grid follows the scores' shape, so a quantile can be the exact inverse."""
_KNOTS = 1025
"""Shares are tabulated to about a thousandth, finer than the fit rows know them."""
_TOLERANCE = 2e-3
"""How near a quantile's image must come, as a share of the median radius. One more step is then taken."""
_HESSIAN_ENTRIES = 2**18
"""Quantiles are found in batches whose Hessians have this many entries, so that they stay in cache."""
_HALVINGS = 16
"""On a log scale, these narrow even a range of 1e20 to a thousandth."""
_TINY = np.float32(1e-30)
"""Stands in for a radius of zero in a division."""


@dataclass(frozen=True)
class RankMap:
    """The centre-outward ranks of Hallin and others (arXiv:1806.01238), on whitened scores, and back.

    A rank is a point of the unit ball. Its direction says which way a score lies, and its radius is about
    the share of scores that are more central.
    """

    whitening: Whitening
    transport: TransportMap
    simplex: bool
    """Whether scores are never negative and lower is better. Radii and distances are then L1 norms."""
    shares: Curve
    """The share of fit rows within each radius. Smoothing pulls radii inward, and this undoes it."""
    reach: float
    """The farthest fit row's distance."""
    quantile_temperature: float = 0.0
    quantile_shares: Curve | None = None
    """If set, `quantile` inverts the smoother map that has this temperature and these shares."""

    @classmethod
    def fit(cls, whitening: Whitening, transport: TransportMap, simplex: bool, points: Floats) -> Self:
        """`points` are the whitened fit rows."""
        reach = max(float(kernels.norms(points, False).max()), 1.0)
        return cls(whitening, transport, simplex, _shares(transport, simplex, points), reach)

    def with_quantiles(self, points: Floats) -> Self:
        """Prepare a smoother map for `quantile`, if this one is too sharp for its number of outputs."""
        temperature = resolving_temperature(len(points))
        # With few outputs, a somewhat sharper map's contours are off by little, and exactness is worth more.
        sharpest = temperature / 8 if len(points) <= FOLLOWED_OUTPUTS else temperature
        if self.simplex or self.transport.temperature >= sharpest:
            return self
        shares = _shares(replace(self.transport, temperature=temperature), self.simplex, points)
        return replace(self, quantile_temperature=temperature, quantile_shares=shares)

    def with_potential(self, potential: Floats) -> Self:
        return replace(self, transport=replace(self.transport, potential=potential))

    def quantile(self, ranks: Floats) -> Floats:
        """Return (n, d) scores with these (n, d) ranks."""
        if self.quantile_shares is not None:
            transport = replace(self.transport, temperature=self.quantile_temperature)
            return RankMap(self.whitening, transport, False, self.quantile_shares, self.reach).quantile(ranks)
        if self.transport.potential.ndim == 2:  # Each row has its own map, so the rows cannot be cut up.
            return self._quantile(ranks)
        batch = max(64, _HESSIAN_ENTRIES // ranks.shape[1] ** 2)
        return in_batches(lambda rows: self._quantile(ranks[rows]), len(ranks), batch)

    def _quantile(self, ranks: Floats) -> Floats:
        columns = np.ascontiguousarray(ranks.T, np.float32)
        shares = kernels.norms(columns, self.simplex)
        radii = self.shares.inverse(shares)
        tolerance = _TOLERANCE * float(self.shares.inverse(np.array([0.5]))[0])
        points = invert(self.transport, columns * (radii / np.maximum(shares, _TINY)), self.reach, tolerance)
        if self.simplex:
            points = self._at_radii(np.maximum(points, 0) + _TOLERANCE * abs(columns), radii)
        return self.whitening.invert(points)

    def _at_radii(self, points: Floats, radii: Floats) -> Floats:
        """Move each point along its ray until its image has the radius.

        Non-negative scores reach only some of the simplex's directions, so the nearest must do for the rest.
        """
        directions = points / np.maximum(kernels.norms(points, False), _TINY)

        def falls_short(distances: Floats) -> Bools:
            return kernels.norms(self.transport(directions * distances.astype(np.float32)), True) < radii

        ones = np.ones(len(radii))
        return directions * bisect(falls_short, _TOLERANCE * ones, self.reach * ones)


def bisect(holds: Callable[[Floats], Bools], low: Floats, high: Floats) -> Floats:
    """Return, for each row, about the largest number between its positive limits at which the test holds."""
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        held = holds(middle)
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    return low


def resolving_temperature(outputs: int) -> float:
    """Return the least temperature at which a few hundred grid points stand for every direction.

    Under a sharper map, real scores' images gather near the grid points, and a rank that lies between those
    belongs to a score far out. The formula follows where that sets in for Gaussian scores. At a temperature
    of `outputs` the map is as good as linear.

    >>> [resolving_temperature(outputs) for outputs in (2, 5, 8, 48)]
    [0.0, 0.16, 1.0, 48.0]
    """
    return min(max(outputs - 3, 0) ** 2 / 25, float(outputs))


def _shares(transport: TransportMap, simplex: bool, points: Floats) -> Curve:
    if transport.temperature == 0:  # The grid's own radii are uniform.
        return Curve(0.0, 1.0, np.linspace(0, 1, _KNOTS))
    radii = np.sort(kernels.norms(transport(points), simplex)).astype(np.float64)
    low = float(radii[0]) if simplex else 0.0
    high = max(float(radii[-1]), low + 1e-6)  # If all fit rows are alike, the curve still needs a width.
    levels = np.arange(len(radii) + 1) / (len(radii) + 1)
    return Curve(low, high, np.interp(np.linspace(low, high, _KNOTS), np.append(low, radii), levels))


class View:
    """Some (n, d) scores as a rank map sees them. Each step is computed once, when first needed."""

    def __init__(self, ranks: RankMap, scores: Floats) -> None:
        self.map = ranks
        self.scores = scores
        self._points: Floats | None = None
        self._image: tuple[Floats, Floats] | None = None

    # Before Python 3.12, `cached_property` holds one lock for all instances, which would serialise threads.
    @property
    def points(self) -> Floats:
        """(d, n): the whitened scores."""
        if self._points is None:
            self._points = self.map.whitening(self.scores)
        return self._points

    @property
    def distances(self) -> Floats:
        """The points' norms."""
        return kernels.norms(self.points, self.map.simplex)

    @property
    def radii(self) -> Floats:
        """The norms of the points' images, before they are spread evenly."""
        return self._transported()[1]

    @property
    def ranks(self) -> Floats:
        """(n, d), in the unit ball, with radii close to uniform."""
        image, radii = self._transported()
        ranks: Floats = (image * (self.map.shares(radii) / np.maximum(radii, _TINY))).T
        return ranks

    def _transported(self) -> tuple[Floats, Floats]:
        if self._image is None:
            image = self.map.transport(self.points)
            self._image = image, kernels.norms(image, self.map.simplex)
        return self._image
