"""Volumes by importance sampling, kept in logs."""

import math
from collections.abc import Callable

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.ordering import Volumes
from otcp_dist.conformal.geometry.proposal import Proposal, Window

_BATCH = 2**14
"""Draws at a time. One batch is enough for most regions of a few outputs."""
_MAX_BATCHES = 32
"""This bounds the time, to about a second with dozens of outputs. The error is then stated as it is."""
_WINDOW_PILOTS = 3
"""A proposal within a window has many components, of which few are useful: it takes some rounds to adapt."""
_MAX_LOG_WEIGHT = 300
"""The square of such a weight is still a float64."""


def estimate(
    values: Callable[[Floats], Floats], proposal: Proposal, thresholds: Floats, window: Window | None = None
) -> Volumes:
    """Measure the sets `values(points) <= threshold`. The draws are seeded, so the answer repeats.

    The sets lie within the window, if one is given. It is drawn from directly where plain draws are too slow.
    """
    rng = np.random.default_rng(0)
    # In many dimensions draws cost more, and a percent of the volume is a far smaller part of each width.
    target = float(np.clip(0.001 * proposal.mixture.means.shape[1], 0.007, 0.02))
    sums = _Sums(values, proposal, thresholds, rng, pilots=1)
    sums.add_batch()
    if window is not None and sums.errors.max() > target * math.sqrt(_MAX_BATCHES):
        sums = _Sums(values, proposal.within(window, rng), thresholds, rng, pilots=_WINDOW_PILOTS)
        sums.add_batch()
    while sums.errors.max() > target and sums.batches < _MAX_BATCHES:
        sums.add_batch()
    return Volumes(sums.logs, sums.errors)


class _Sums:
    """For each threshold, the running sums of the weights of the draws within it, and of their squares."""

    def __init__(
        self,
        values: Callable[[Floats], Floats],
        proposal: Proposal,
        thresholds: Floats,
        rng: np.random.Generator,
        pilots: int,
    ) -> None:
        """Adapt the proposal on pilot draws, which are not counted."""
        for _ in range(pilots):
            pilot = proposal.draw(_BATCH // 2, rng)
            inside = values(pilot.points) <= thresholds.max()
            # Weights are counted in units of a large one, since they may be beyond the range of a float.
            self.log_unit = pilot.log_weights[inside].max() if inside.any() else pilot.log_weights.min()
            found = np.exp(np.where(inside, pilot.log_weights - self.log_unit, -np.inf))
            proposal = proposal.adapted(pilot, found)
        self.values, self.proposal, self.thresholds, self.rng = values, proposal, thresholds, rng
        self.batches = 0
        self.totals, self.squares = np.zeros((2, len(thresholds)))

    def add_batch(self) -> None:
        draws = self.proposal.draw(_BATCH, self.rng)
        inside = self.values(draws.points) <= self.thresholds[:, None]
        weights = np.exp(np.minimum(draws.log_weights - self.log_unit, _MAX_LOG_WEIGHT))
        self.batches += 1
        self.totals += inside @ weights
        self.squares += inside @ weights**2

    @property
    def logs(self) -> Floats:
        logs: Floats = self.log_unit + np.log(self._nonzero_totals / self.batches)
        return logs

    @property
    def errors(self) -> Floats:
        """Standard errors, as shares of the volumes; 1 where no draw was inside."""
        variances = np.maximum(self.squares - self.totals**2 / (self.batches * _BATCH), 0)
        return np.where(self.squares > 0, np.sqrt(variances) / self._nonzero_totals, 1.0)

    @property
    def _nonzero_totals(self) -> Floats:
        """A region that no draw fell in is taken to be about as small as one draw could have found."""
        return np.where(self.totals > 0, self.totals, 1.0)


def log_ball_volume(outputs: int) -> float:
    """The unit ball's.

    >>> round(math.exp(log_ball_volume(2)), 4)
    3.1416
    """
    return outputs / 2 * math.log(math.pi) - math.lgamma(outputs / 2 + 1)
