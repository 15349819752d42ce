"""The controller: it moves the log of the threshold after each window, and serves the level that results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.base import Predictor

P_VALUE_EDGES = np.geomspace(1e-4, 1, 41)
"""A window's p-values are counted in bins that end at these. That gives its coverage at any level."""
_LOG_EDGES = np.log(P_VALUE_EDGES)

_STEP = 0.06
"""The log threshold falls by this after a window with no miss. At a level of 0.9, the rate is 0.6."""
_MOST_GAIN = 0.7
"""The largest share of a gap in coverage that one step may close, where a small step moves many rows."""
_PERSISTENCE = 0.5
"""The share of a window's excess that is expected again in the next window."""
_EXPECTED_MISSES, _STEP_SIZES = (1, 1.5, 2.5, 5), (1, 2, 2, 1)
"""How the step depends on the misses that a window expects. With only a few, the policy takes thresholds
from twice as many windows, which follow a drift more slowly, so steps are larger."""
_MOST_MISSES, _FEWEST_MISSES = 2.5, 0.05
"""The level's limits, in multiples of the target's miss rate. At 0.9, it stays between 0.75 and 0.995."""
_MOST_FACTOR = 1.75
"""The threshold is never raised by more than this, however long the tail of the scores."""
_STEPS_PAST_LIMIT = 6
"""Misses that the highest level cannot prevent are made good afterwards, for at most this many windows."""
_MEMORY = 0.03
"""The newest window's weight in the running means that describe late true values."""


@dataclass
class Controller:
    """Holds coverage at `target` by multiplying each version's threshold by a tracked factor.

    This is quantile tracking (Angelopoulos, Candès and Tibshirani, arXiv:2307.16895), on the log scale.
    The log of the factor has two parts: a sum of steps, which sets the long-run coverage, and a share of
    the last window's excess, since bad windows come in runs.

    Its methods take the `threshold_curve` of the version in question, and the highest level that it can
    serve, its `ceiling`. After a window in which 20% of rows had a p-value of 0.1 or less:

    >>> controller, p_values = Controller(0.9), np.linspace(0, 1, 1000) ** 1.43
    >>> controller.observe(np.bincount(p_value_bins(p_values)), curve=[], ceiling=0.999, served=0.9)
    >>> round(controller.level(curve=[], ceiling=0.999), 2)
    0.95
    """

    target: float
    steps: float = 0.0
    """The sum of `rate * (miss rate - target miss rate)` over the windows."""
    excess: float = 0.0
    """The log of the last window's median score, over that of its version's threshold rows."""
    on_time: float = 1.0
    """The recent share of windows that were served at the newest level. Late true values lower it."""
    lag_cost: float = 0.0
    """The mean coverage that was lost by serving an older level than the newest."""
    last_served: float | None = None

    def observe(self, bins: Ints, curve: Sequence[float], ceiling: float, served: float) -> None:
        """Take a step, given a window's counts of p-values and the level at which it was served.

        The step is on the coverage that the newest level would have had. With late true values the window
        was served at an older one, and stepping on what that delivered would oscillate. Only the mean
        difference between the two is made good.
        """
        if not bins.any():
            return
        shape, miss = _Curve.of(curve), 1 - self.target
        expected_misses = int(bins.sum()) * miss
        weight = min(1.0, expected_misses)  # A window too small to expect a miss says little.
        level = self.level(curve, ceiling)
        coverage = coverage_at(level, bins)
        # A level that never moves was chosen by the user, and says nothing of how late the true values are.
        if served not in (self.target, self.last_served):
            self.on_time += _MEMORY * ((served == level) - self.on_time)
            self.lag_cost += _MEMORY * weight * (coverage - coverage_at(served, bins) - self.lag_cost)
        self.last_served = served

        rate = _STEP / miss * float(np.interp(expected_misses, _EXPECTED_MISSES, _STEP_SIZES))
        rate = min(rate, _MOST_GAIN * shape.slope(self.target))
        rate *= (1 + self.on_time) / 2  # With late true values, large steps overshoot.
        self.steps += weight * rate * (self.target - coverage + self.lag_cost)
        lowest, highest = (shape.rise(self.target, limit) for limit in self._limits(shape, ceiling))
        past_limit = _STEPS_PAST_LIMIT * rate * miss
        self.steps = min(max(self.steps, lowest - past_limit), highest + past_limit)

        self.excess = weight * shape.rise(0.5, 1 - _median_p_value(bins))

    def level(self, curve: Sequence[float], ceiling: float) -> float:
        """Return the level to serve next: the one that the tracked threshold has among the threshold rows."""
        shape = _Curve.of(curve)
        lowest, highest = self._limits(shape, ceiling)
        log_factor = self.steps + _PERSISTENCE * self.on_time * self.excess
        return min(max(round(shape.level_after(self.target, log_factor), 6), lowest), highest)

    def at_limit(self, curve: Sequence[float], ceiling: float) -> bool:
        """Whether lasting misses ask for a higher level than may be served."""
        shape = _Curve.of(curve)
        return self.steps > shape.rise(self.target, self._limits(shape, ceiling)[1])

    def _limits(self, shape: "_Curve", ceiling: float) -> tuple[float, float]:
        miss = 1 - self.target
        lowest = max(1 - _MOST_MISSES * miss, self.target / 2)
        highest = min(1 - _FEWEST_MISSES * miss, shape.level_after(self.target, np.log(_MOST_FACTOR)))
        return round(lowest, 6), min(round(highest, 6), ceiling)


@dataclass(frozen=True)
class _Curve:
    """A version's log threshold as a strictly rising function of the level."""

    logs: Floats
    """At the levels `1 - P_VALUE_EDGES`, so they fall."""

    @classmethod
    def of(cls, curve: Sequence[float]) -> "_Curve":
        if not len(curve):
            # Histories of format 1 kept no curve. This is that of Gaussian errors in two outputs.
            return cls(0.5 * np.log(0.01 - _LOG_EDGES))
        # A slight tilt gives tied thresholds distinct levels.
        return cls(np.array(curve) - 1e-4 * _LOG_EDGES)

    def at(self, level: float) -> float:
        return float(np.interp(np.log(1 - level), _LOG_EDGES, self.logs))

    def rise(self, level: float, other: float) -> float:
        return self.at(other) - self.at(level)

    def level_after(self, level: float, rise: float) -> float:
        return 1 - float(np.exp(np.interp(-self.at(level) - rise, -self.logs, _LOG_EDGES)))

    def slope(self, level: float) -> float:
        """Return the rise for each unit of level, between twice and half this level's miss rate."""
        low, high = max(2 * level - 1, level / 2), (1 + level) / 2
        return self.rise(low, high) / (high - low)


def threshold_curve(predictor: Predictor) -> list[float]:
    """Return the log threshold at each of the levels `1 - P_VALUE_EDGES`, averaged over the groups' rows."""
    levels = np.clip(1 - P_VALUE_EDGES, 0.01, predictor.max_confidence).round(6)
    thresholds = np.array([predictor.thresholds(level) for level in levels.tolist()], np.float64)
    # Exact predictions give thresholds of zero, which have no log.
    least = max(1e-3 * float(predictor.thresholds().mean()), 1e-30)
    logs = np.average(np.log(np.maximum(thresholds, least)), axis=1, weights=predictor.order_statistics.rows)
    curve: list[float] = logs.round(5).tolist()
    return curve


def p_value_bins(p_values: Floats) -> Ints:
    """Return each p-value's bin: the first of `P_VALUE_EDGES` that it does not exceed."""
    return np.searchsorted(P_VALUE_EDGES[:-1], p_values)


def coverage_at(level: float, bins: Ints) -> float:
    """Return the coverage that a level would have had on the rows counted in these p-value bins."""
    return 1 - float(np.interp(1 - level, P_VALUE_EDGES, np.cumsum(bins)) / bins.sum())


def _median_p_value(bins: Ints) -> float:
    return float(np.interp(0.5, np.cumsum(bins) / bins.sum(), P_VALUE_EDGES))
