"""Where to draw points when a region's volume is estimated."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.geometry.mixture import Mixture, upper_triangles

_KEPT = 0.25
"""The share of the draws that stays where it was when a proposal adapts, in case the pilot missed a part."""
_STRETCHES = (1.0, 1.25, 1.6, 2.5)
"""A Gaussian that is cut to a box is narrower for it, so wider copies are drawn from too."""
_MASS_DRAWS = 64
"""For each component, to learn roughly how much of it is in the box. An error here costs only efficiency."""


@dataclass(frozen=True)
class Draws:
    """Points such that the weights of those inside a set add up to about its volume."""

    points: Floats
    """(d, n) float32."""
    log_weights: Floats
    components: Ints
    """Which Gaussian each was drawn from."""


@dataclass(frozen=True)
class Window:
    """The points for which `lower <= unmixing @ point <= upper`: a box of scores, as whitening sees it."""

    unmixing: Floats
    lower: Floats
    upper: Floats

    def draw(self, mixture: Mixture, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return so many (d, n) points from each Gaussian, all in the window, and the log weight of each.

        This is the sampler of Geweke, Hajivassiliou and Keane. Each output in turn is drawn within its
        bounds, given the earlier ones, and the weight is the chance of landing within them all.
        """
        from scipy.special import ndtr, ndtri

        means = mixture.means @ self.unmixing.T
        factors = self.unmixing @ np.linalg.inv(mixture.roots.astype(np.float64))
        triangles = upper_triangles(factors.swapaxes(1, 2)).swapaxes(1, 2)  # The Cholesky factors.
        components, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
        blocks = [(each, slice(ends[each] - counts[each], ends[each])) for each in np.flatnonzero(counts)]

        normals, outputs = np.zeros((2, len(self.lower), len(components)))
        log_weights = np.zeros(len(components))
        for k in range(len(self.lower)):
            middle, deviation = means[components, k], triangles[components, k, k]
            for each, block in blocks:
                middle[block] += triangles[each, k, :k] @ normals[:k, block]
            low, high = (self.lower[k] - middle) / deviation, (self.upper[k] - middle) / deviation
            # The normal's lower tail keeps its precision, so an interval in the upper one is mirrored.
            sign = np.where(low > 0, -1.0, 1.0)
            start = ndtr(np.minimum(sign * low, sign * high))
            chance = np.maximum(ndtr(np.maximum(sign * low, sign * high)) - start, 1e-300)
            normals[k] = np.clip(sign * ndtri(start + chance * rng.random(len(chance))), low, high)
            outputs[k] = middle + deviation * normals[k]
            log_weights += np.log(chance)
        return np.ascontiguousarray(np.linalg.inv(self.unmixing) @ outputs, np.float32), log_weights


@dataclass(frozen=True)
class Proposal:
    """The distribution that importance sampling draws from. It should be about uniform on the region."""

    mixture: Mixture
    reflected: bool = False
    """Fold the draws into the positive orthant. The mixture must be symmetric about every axis."""

    @classmethod
    def in_ball(cls, radius: float, outputs: int, simplex: bool) -> Self:
        """Suit any fair part of the ball: Gaussians from its own size down, which bounds the weights."""
        # On the simplex the radius is a sum of half-normals, whose mean is about their scale over 1.3.
        widest = radius / (outputs + 1) * 1.3 if simplex else radius / math.sqrt(outputs + 1)
        # A Gaussian's radius varies by about 1 / sqrt(2 d), so neighbouring scales overlap.
        steps = np.arange(4 + int(2 * math.sqrt(outputs)))
        scales = max(widest, 1e-12) * np.exp(-0.5 * steps / math.sqrt(outputs))
        roots = np.eye(outputs) / scales[:, None, None]
        return cls(Mixture.of(-np.log1p(steps), np.zeros((len(steps), outputs)), roots), simplex)

    def draw(self, rows: int, rng: np.random.Generator) -> Draws:
        points, components = self.mixture.draw(rows, rng)
        log_weights = -self.mixture.log_density(points).astype(np.float64) - math.log(rows)
        if self.reflected:
            return Draws(abs(points), log_weights - len(points) * math.log(2), components)
        return Draws(points, log_weights, components)

    def adapted(self, pilot: Draws, inside: Floats) -> Self:
        """Shift weight to the components that found volume. `inside` is what each pilot draw found."""
        before = np.exp(self.mixture.log_weights)
        found = np.bincount(pilot.components, inside, minlength=len(before))
        after = _KEPT * before + (1 - _KEPT) * found / max(found.sum(), 1e-300)
        return replace(self, mixture=Mixture.of(np.log(after), self.mixture.means, self.mixture.roots))

    def within(self, window: Window, rng: np.random.Generator) -> "WindowProposal":
        """Return a proposal like this one that draws only inside the window."""
        mixture = Mixture.joined([self.mixture.stretched(stretch) for stretch in _STRETCHES])
        _, log_weights = window.draw(mixture, np.full(len(mixture.means), _MASS_DRAWS), rng)
        log_masses = np.logaddexp.reduce(log_weights.reshape(-1, _MASS_DRAWS), axis=1)
        return WindowProposal(mixture, window=window, log_masses=log_masses - math.log(_MASS_DRAWS))


@dataclass(frozen=True, kw_only=True)
class WindowProposal(Proposal):
    """A mixture of Gaussians that are each cut to a window.

    With dozens of skewed outputs, a region's box holds a millionth of its ball, and plain draws miss it.
    """

    window: Window
    log_masses: Floats
    """About how much of each Gaussian is in the window."""

    def draw(self, rows: int, rng: np.random.Generator) -> Draws:
        counts = self.mixture.counts(rows, rng)
        components = np.repeat(np.arange(len(counts)), counts)
        points, log_chances = self.window.draw(self.mixture, counts, rng)
        # Cutting raises each Gaussian's density by the reciprocal of its mass.
        raised = self.mixture.log_weights - self.log_masses
        cut = Mixture.of(raised, self.mixture.means, self.mixture.roots)
        log_densities = cut.log_density(points) + np.logaddexp.reduce(raised)
        log_weights = log_chances - self.log_masses[components] - log_densities - math.log(rows)
        return Draws(points, log_weights, components)
