"""Adaptive conformal inference, one step a window: misses raise the level, and hits lower it."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats, Ints

_STEP, _LAG_STEP = 0.5, 0.03
# The limits are multiples of the target's miss rate. At 0.90, the level stays between 0.75 and 0.995.
_LOWEST, _HIGHEST = 2.5, 0.05
_DEBT = 5.0
"""Misses that the highest level cannot prevent are remembered up to here, and made good afterwards."""
_FULL_STEP_MISSES = 10
"""A window that is too small to expect this many misses takes a smaller step."""

P_VALUE_EDGES = np.geomspace(1e-4, 1, 41)


@dataclass
class Controller:
    """
    >>> controller = Controller(0.9)
    >>> controller.observe(rows=500, coverage=0.8)
    >>> controller.level(ceiling=0.999)
    0.95
    """

    target: float
    _raised: float = 0.0
    _lag_cost: float = 0.0

    def observe(self, rows: int, coverage: float, delivered: float | None = None) -> None:
        """Take a step, given the coverage that `level()` would have had on a window.

        When true values are late, the window was scored at an earlier level, which `delivered` another
        coverage. Stepping on that would oscillate, so only the average gap is made good.
        """
        miss = 1 - self.target
        weight = min(1.0, rows * miss / _FULL_STEP_MISSES)
        if delivered is not None:
            self._lag_cost += _LAG_STEP * weight * (coverage - delivered - self._lag_cost)
        step, coverage = _STEP * weight, coverage - self._lag_cost
        floor = max(1 - _LOWEST * miss, self.target / 2) - self.target
        self._raised = min(max(self._raised + step * (self.target - coverage), floor), (1 + _DEBT) * miss)

    def level(self, ceiling: float) -> float:
        """Return the level to ask for next. `ceiling` is the highest that the version can serve."""
        return min(round(self.target + self._raised, 6), self._limit(ceiling))

    def at_limit(self, ceiling: float) -> bool:
        return self.target + self._raised > self._limit(ceiling)

    def _limit(self, ceiling: float) -> float:
        return min(round(1 - _HIGHEST * (1 - self.target), 9), ceiling)


def p_value_bins(p_values: Floats) -> Ints:
    """Return each p-value's bin: the first of `P_VALUE_EDGES` that it does not exceed."""
    return np.searchsorted(P_VALUE_EDGES[:-1], p_values)


def coverage_at(level: float, bins: Ints) -> float:
    """Return the coverage that a level would have had on the rows counted in these p-value bins."""
    return 1 - float(np.interp(1 - level, P_VALUE_EDGES, np.cumsum(bins)) / bins.sum())
