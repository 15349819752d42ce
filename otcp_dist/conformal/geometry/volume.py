"""Volumes by importance sampling, kept in logs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.ordering import Volumes

_BATCH = 2**14
_MAX_BATCHES = 32


@dataclass(frozen=True)
class Draws:
    """Points such that the weights of those inside a set add up to about its volume."""

    points: Floats
    log_weights: Floats
    components: Ints


@dataclass(frozen=True)
class Proposal:
    mixture: Mixture
    reflected: bool = False
    """Fold the draws into the positive orthant. The mixture must be symmetric about every axis."""

    @classmethod
    def in_ball(cls, radius: float, outputs: int, simplex: bool) -> "Proposal":
        """Suit any fair part of the ball: Gaussians from its own size down, which bounds the weights."""
        fitting = radius / (outputs + 1) * 1.3 if simplex else radius / math.sqrt(outputs + 1)
        # A Gaussian's radius varies by about 1 / sqrt(2 d), so neighbouring scales overlap.
        steps = np.arange(4 + int(2 * math.sqrt(outputs)))
        scales = max(fitting, 1e-12) * np.exp(-0.5 * steps / math.sqrt(outputs))
        roots = np.eye(outputs) / scales[:, None, None]
        return cls(Mixture.of(-np.log1p(steps), np.zeros((len(steps), outputs)), roots), simplex)

    def draw(self, rows: int, rng: np.random.Generator) -> Draws:
        points, components = self.mixture.draw(rows, rng)
        log_weights = -self.mixture.log_density(points).astype(np.float64) - math.log(rows)
        if self.reflected:
            return Draws(abs(points), log_weights - len(points) * math.log(2), components)
        return Draws(points, log_weights, components)

    def adapted(self, pilot: Draws, inside: Floats) -> "Proposal":
        """Shift weight to the components that found volume. Every component keeps some."""
        before = np.exp(self.mixture.log_weights)
        found = np.bincount(pilot.components, inside, minlength=len(before))
        after = 0.25 * before + 0.75 * found / max(found.sum(), 1e-300)
        return replace(self, mixture=Mixture.of(np.log(after), self.mixture.means, self.mixture.roots))


def estimate(values: Callable[[Floats], Floats], proposal: Proposal, thresholds: Floats) -> Volumes:
    """Measure the sets `values(points) <= threshold`. The draws are seeded, so the answer repeats."""
    rng = np.random.default_rng(0)
    pilot = proposal.draw(_BATCH // 2, rng)
    inside = values(pilot.points) <= thresholds.max()
    unit = pilot.log_weights[inside].max() if inside.any() else pilot.log_weights.min()
    proposal = proposal.adapted(pilot, np.exp(np.where(inside, pilot.log_weights - unit, -np.inf)))
    total, squares = np.full(len(thresholds), 1e-300), np.zeros(len(thresholds))
    # In many dimensions draws cost more, and a percent of the volume is a far smaller part of each width.
    target = np.clip(0.001 * len(pilot.points), 0.007, 0.02)
    for batches in range(1, _MAX_BATCHES + 1):
        draws = proposal.draw(_BATCH, rng)
        covered = values(draws.points) <= thresholds[:, None]
        weights = np.exp(np.minimum(draws.log_weights - unit, 300))
        total += covered @ weights
        squares += covered @ weights**2
        errors = np.sqrt(np.maximum(squares - total**2 / (batches * _BATCH), 0)) / total
        errors[squares == 0] = 1
        if errors.max() <= target:
            break
    return Volumes(unit + np.log(total / batches), errors)


def log_ball_volume(outputs: int) -> float:
    """The unit ball's.

    >>> round(math.exp(log_ball_volume(2)), 4)
    3.1416
    """
    return outputs / 2 * math.log(math.pi) - math.lgamma(outputs / 2 + 1)
