"""A sequential alarm on coverage: a beta-binomial change-point filter that learns the dispersion as it goes.

A window's misses are beta-binomial, with a miss rate and a correlation between rows that are both unknown.
The filter holds a weight for each pair on a grid, once for "steady" and once for "fallen". The evidence is
the ratio of the two totals: a CUSUM that sums over change points and parameters instead of maximising.

Under the model, the evidence is bounded by a nonnegative martingale whose mean is the prior odds of a fall.
By Ville's inequality, a false alarm within T windows has probability at most about
the sum of their hazards over `LIMIT`, however often one looks: 1.1% in 365 windows.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit, gammaln, logit

from otcp_dist.arrays import Floats

LIMIT = 10.0
"""The odds of a fall at which the alarm fires."""
_HAZARD = 2e-4
_EARLY_HAZARD = 0.015
"""A version may be wrong from the start, so its first windows get more of the budget."""
_UNREST = 1e-4
"""The chance in a window that the dispersion changes, so that one odd window is not enough for an alarm."""
_REDRAW = 0.01
_RECOVERY = 0.003
"""The chance in a window that a fall ends. It can only lower the evidence."""
_MARGIN = 0.35
"""The least change that matters, in log odds of a miss: 0.90 to 0.86, or to 0.93."""
_TOLERANCE, _DOUBT = 0.1, 0.75
"""The calibration set's error is taken to lie between these, in log odds: 0.90 ± 0.01, and ± 0.07."""
_TIES = 0.03
"""The prior chance of steady over-coverage, which tied scores cause."""
_LASTING = 5

_LOG_ODDS = np.arange(-12, 4.5, 0.2)[:, None]
_MISS = expit(_LOG_ODDS)
_CORRELATION = np.array([2e-4, 1.5e-3, 6e-3, 0.02, 0.05, 0.12, 0.25, 0.5])
_CORRELATION_PRIOR = np.array([0.3, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1])
_A, _B = _MISS * (1 / _CORRELATION - 1), (1 - _MISS) * (1 / _CORRELATION - 1)
_LOG_BETA = gammaln(_A) + gammaln(_B) - gammaln(_A + _B)


@dataclass(frozen=True)
class Promise:
    """The level that a version promises, and how much data stands behind it."""

    confidence: float
    rows: int
    block_rows: float = 1.0


class Alarm:
    """Watches one stream of windows. `share` is its part of the false-alarm budget."""

    def __init__(self, share: float = 1.0) -> None:
        self._share = share
        self._steady = np.ones_like(_A) * _CORRELATION_PRIOR / len(_A)
        self._fallen = np.zeros_like(_A)
        self._aged = np.zeros_like(_A)
        self._promise = Promise(0.5, 1)
        self._window_rows = self._generous_for = self._looks = 0
        self._fresh = True

    def renew(self, forget: bool) -> None:
        """Start on a new threshold, keeping the dispersion. `forget` drops the evidence so far."""
        self._fresh = True
        if forget:
            self._steady = self._steady + self._fallen
            self._fallen, self._aged = np.zeros_like(_A), np.zeros_like(_A)
            self._looks = 0

    def observe(self, rows: int, covered: int, promise: Promise) -> None:
        self._window_rows = max(self._window_rows, rows)
        self._promise = promise
        prior, fall = _priors(promise, self._window_rows)
        if self._fresh:
            self._steady = prior * self._steady.sum(axis=0)
        self._fresh, self._looks = False, self._looks + 1
        hazard = self._share * (_HAZARD + _EARLY_HAZARD / self._looks**1.5)
        likelihood = _likelihood(rows, rows - covered)
        fallen = self._fallen + fall * (hazard * (self._steady + self._fallen).sum(axis=0))
        # Unrest mostly keeps a steady miss rate. After a fall it draws a new one.
        rates = self._steady.sum(axis=1, keepdims=True) + prior * (self._fallen.sum() + _REDRAW)
        recovered = prior * (_RECOVERY * self._fallen.sum(axis=0))
        steady = (
            self._steady + recovered + rates * (self._share * _UNREST * _CORRELATION_PRIOR)
        ) * likelihood
        aged = (self._aged + fallen) * likelihood
        fallen *= likelihood
        scale = 1 / (steady.sum() + fallen.sum())
        self._steady, self._fallen, self._aged = steady * scale, fallen * scale, aged * scale
        self._generous_for = self._generous_for + 1 if self._chance_generous() > 0.95 else 0

    @property
    def evidence(self) -> float:
        """The odds that coverage has fallen."""
        return float(self._fallen.sum() / max(self._steady.sum(), 1e-30))

    @property
    def ringing(self) -> bool:
        return self.evidence >= LIMIT

    @property
    def age(self) -> int:
        """If coverage has fallen, for how many windows."""
        return max(1, round(float(self._aged.sum() / max(self._fallen.sum(), 1e-300))))

    @property
    def generous(self) -> bool:
        """Whether coverage has been clearly above the level for several windows."""
        return self._generous_for >= _LASTING

    def _chance_generous(self) -> float:
        confidence = self._promise.confidence
        end = np.searchsorted(_LOG_ODDS[:, 0], logit(1 - confidence) - _MARGIN)
        return float(self._steady[:end].sum())


@lru_cache(maxsize=1024)
def _priors(promise: Promise, window_rows: int) -> tuple[Floats, Floats]:
    """Return the law of the miss rate, for each correlation: when steady, and after a fall."""
    miss = float(np.clip(1 - promise.confidence, _MISS[1, 0], _MISS[-4, 0]))
    # Rows that move together now did so at calibration too, which makes them worth fewer.
    together = min(max(window_rows, promise.block_rows), promise.rows)
    worth = promise.rows / (1 + (together - 1) * (_CORRELATION - _CORRELATION[0]))
    worth = np.clip(worth * miss * (1 - miss), _DOUBT**-2, _TOLERANCE**-2) / (miss * (1 - miss))
    log_beta = worth * (miss * np.log(_MISS) + (1 - miss) * np.log1p(-_MISS))
    change = _LOG_ODDS - logit(miss)
    steady = (1 - _TIES) * _law(np.exp(log_beta - log_beta.max(axis=0))) + _TIES * _law(1.0 * (change < 0))
    # Mild falls are likelier than ruinous ones, and harder to see.
    return steady, _law((change >= _MARGIN) / (1 + change**2))


def _law(weights: Floats) -> Floats:
    law: Floats = weights / weights.sum(axis=0)
    return law


@lru_cache(maxsize=2048)
def _likelihood(rows: int, missed: int) -> Floats:
    log = (
        gammaln(_A + missed) + gammaln(_B + rows - missed) - gammaln(1 / _CORRELATION - 1 + rows) - _LOG_BETA
    )
    # The floor keeps some weight alive after a window that nothing on the grid explains.
    scaled: Floats = np.exp(np.maximum(log - log.max(), -200))
    return scaled
