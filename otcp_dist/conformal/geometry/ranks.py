"""Ranks of scores: whiten, transport, then spread the radii evenly."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.transport import kernels
from otcp_dist.transport.maps import TransportMap

_KNOTS = 1025


@dataclass(frozen=True)
class RankMap:
    whitening: Whitening
    transport: TransportMap
    simplex: bool
    shares: Curve
    """The share of fit rows within each radius. Smoothing pulls radii inward, and this undoes it."""
    reach: float
    """The farthest fit row's distance."""

    @classmethod
    def fit(cls, whitening: Whitening, transport: TransportMap, simplex: bool, points: Floats) -> Self:
        reach = float(kernels.norms(points, False).max())
        shares = Curve(0.0, 1.0, np.linspace(0, 1, _KNOTS))
        if transport.temperature > 0:
            radii = np.sort(kernels.norms(transport(points), simplex)).astype(np.float64)
            low = float(radii[0]) if simplex else 0.0
            high = max(float(radii[-1]), low + 1e-6)
            levels = np.arange(len(radii) + 1) / (len(radii) + 1)
            shares = Curve(
                low, high, np.interp(np.linspace(low, high, _KNOTS), np.append(low, radii), levels)
            )
        return cls(whitening, transport, simplex, shares, max(reach, 1.0))

    def with_potential(self, potential: Floats) -> Self:
        return replace(self, transport=replace(self.transport, potential=potential))

    def quantile(self, ranks: Floats) -> Floats:
        """Return (n, d) scores with these ranks."""
        shares = np.linalg.norm(ranks, ord=1 if self.simplex else 2, axis=1)
        radii = np.interp(shares, self.shares.heights, self.shares.knots)
        points = self.transport.inverse(ranks.T * radii / np.maximum(shares, 1e-30), self.reach)
        return self.whitening.invert(np.maximum(points, 0) if self.simplex else points)


class View:
    """Some scores as a rank map sees them. Each step is computed once, when first needed."""

    def __init__(self, ranks: RankMap, scores: Floats) -> None:
        self.map = ranks
        self.scores = scores
        self._points: Floats | None = None
        self._image: tuple[Floats, Floats] | None = None

    # Before Python 3.12, `cached_property` holds one lock for all instances, which would serialise threads.
    @property
    def points(self) -> Floats:
        if self._points is None:
            self._points = self.map.whitening(self.scores)
        return self._points

    @property
    def distances(self) -> Floats:
        return kernels.norms(self.points, self.map.simplex)

    @property
    def radii(self) -> Floats:
        return self._transported()[1]

    @property
    def ranks(self) -> Floats:
        """(n, d), in the unit ball, with radii close to uniform."""
        image, radii = self._transported()
        ranks: Floats = (image * (self.map.shares(radii) / np.maximum(radii, np.float32(1e-30)))).T
        return ranks

    def _transported(self) -> tuple[Floats, Floats]:
        if self._image is None:
            image = self.map.transport(self.points)
            self._image = image, kernels.norms(image, self.map.simplex)
        return self._image
