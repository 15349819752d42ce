"""Make the path's band narrower than the steps' quantiles would.

Quantiles spend the same risk on every step and side. A path is missed only once, so it pays to be generous
where width is cheap: at steps with small errors, and on a side that a limit cuts off anyway. The logs of
the two reaches get a linear correction, which minimises the band's width at equal coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.bands.network import PATH_REACHES, STEP_REACHES, Network, as_reaches
from otcp_dist.conformal.bands.training import DECAY, RATE, Standardiser
from otcp_dist.conformal.learning import Training

_FEWEST_PATHS = 200
_UPDATES = 200
_STEPS_IN_A_BATCH = 2**13
_FEWEST_IN_A_BATCH = 64
_LEAST_GAIN = 0.01
_NEAR = 0.2
"""Paths whose values lie within about this share of the threshold stand in for the one that sets it."""
_WIDTH_POWER = 0.75
"""The mean of the widths to this power is minimised. A higher one gives up more of the hardest paths."""


@dataclass(frozen=True, eq=False)
class Widths:
    """Whole fit paths, as (n, H) arrays in units of their series' scales."""

    excess: Floats
    """The error less the band's centre."""
    reaches: Floats
    """(n, H, 2) below and above the centre."""
    room: Floats
    """(n, H, 2) from the centre to the limits on values."""
    confidence: float

    def of_paths(self, paths: Bools | Ints) -> "Widths":
        return Widths(self.excess[paths], self.reaches[paths], self.room[paths], self.confidence)

    def stretched(self, logs: Floats) -> "Widths":
        return replace(self, reaches=self.reaches * as_reaches(logs))

    @property
    def values(self) -> Floats:
        """(n, H, 2): how many reaches away each error lies on each side."""
        return np.maximum(self.excess[..., None] * np.array([-1, 1], np.float32), 0) / self.reaches

    def cost(self) -> float:
        """Return the log of the typical width, at thresholds around the one that gives the coverage."""
        miss = 1 - self.confidence
        levels = self.confidence + min(miss, self.confidence) * np.array([-0.4, 0, 0.4])
        costs = [
            np.mean(np.minimum(threshold * self.reaches, self.room).sum(axis=(1, 2)) ** _WIDTH_POWER)
            for threshold in np.quantile(self.values.max(axis=(1, 2)), levels)
        ]
        return float(np.log(np.mean(costs) + 1e-30) / _WIDTH_POWER)

    def gradient(self) -> Floats:
        """Return how the cost changes with the log of each reach: it adds width, but lowers the threshold."""
        values = self.values
        worst = values.max(axis=(1, 2), keepdims=True) + np.float32(1e-12)
        threshold = np.quantile(worst, self.confidence)
        near = np.exp(-0.5 * (np.log(worst / threshold) / _NEAR) ** 2) + np.float32(1e-30)
        # A high power picks each path's worst step, and shares the blame with those that come close.
        blame = (values / worst) ** 8 + np.float32(1e-12)
        blame *= near / near.sum() / blame.sum(axis=(1, 2), keepdims=True)

        lengths = threshold * self.reaches
        widths = np.minimum(lengths, self.room).sum(axis=(1, 2), keepdims=True) + np.float32(1e-12)
        added = lengths * (lengths < self.room) * widths ** (_WIDTH_POWER - 1)
        gradient: Floats = added / (added.sum() + np.float32(1e-30)) - blame
        return gradient


def narrowed(
    network: Network, inputs: Floats, widths: Widths, periods: Sequence[Bools], seed: int
) -> Network:
    """Return the network with its path's reaches corrected, if that narrows the band in held-out periods."""
    periods = [held for held in periods if held.sum() >= _FEWEST_PATHS / 4 and (~held).sum() >= _FEWEST_PATHS]
    if not periods:
        return network
    rng = np.random.default_rng(seed)
    held_in_range = np.clip(inputs.T, network.lowest, network.highest).T
    terms = np.concatenate([held_in_range, network(inputs)[STEP_REACHES]])
    standardiser = Standardiser(terms.reshape(len(terms), -1))
    terms = standardiser(terms)

    gains = []
    for held in periods:
        trial, before = _fit(terms[~held], widths.of_paths(~held), rng), widths.of_paths(held)
        gains.append(before.cost() - before.stretched(terms[held] @ trial.T).cost())
    if np.mean(gains) < _LEAST_GAIN:
        return network
    weights = standardiser.undone(_fit(terms, widths, rng))

    # The correction is linear in the network's inputs and outputs, so it becomes part of the last layer.
    output, direct = network.output.copy(), network.direct.copy()
    output[PATH_REACHES] += weights[:, -3:-1] @ network.output[STEP_REACHES]
    output[PATH_REACHES, -1] += weights[:, -1]
    direct[PATH_REACHES] = weights[:, :-3]
    return replace(network, output=output, direct=direct)


def _fit(terms: Floats, widths: Widths, rng: np.random.Generator) -> Floats:
    paths, horizon, count = terms.shape
    # Terms whose gradients are faint should move little, which Adam would otherwise not allow.
    training = Training([(2, count)], rng, least_slope=1e-3)
    size = max(_STEPS_IN_A_BATCH // horizon, _FEWEST_IN_A_BATCH)
    for batch in rng.integers(paths, size=(_UPDATES, size)):
        activations = training.current.forward(terms[batch].reshape(-1, count).T)
        stretched = widths.of_paths(batch).stretched(activations[-1].T.reshape(size, horizon, 2))
        training.step(activations, stretched.gradient().reshape(-1, 2).T, RATE, DECAY)
    return training.mean.layers[0]
