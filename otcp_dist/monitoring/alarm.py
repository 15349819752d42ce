"""A sequential alarm on coverage: a beta-binomial change-point filter that learns the dispersion as it goes.

A window's misses are beta-binomial, with a miss rate and a correlation between rows that are both unknown.
The filter holds a weight for each pair on a grid, once for "steady" and once for "fallen". The evidence is
the ratio of the two totals: a CUSUM that sums over change points and parameters instead of maximising.

Under the model, the evidence is bounded by a nonnegative martingale whose mean is the prior odds of a fall.
By Ville's inequality, a false alarm within T windows has probability at most about
the sum of their hazards over `LIMIT`, however often one looks: 1.1% in 365 windows.
"""

from dataclasses import dataclass, field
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


@dataclass(eq=False)
class Alarm:
    """Watches one stream of windows. Its arrays have a weight for each miss rate and correlation."""

    share: float = 1.0
    """Its part of the false-alarm budget."""
    steady: Floats = field(default_factory=lambda: np.ones_like(_A) * _CORRELATION_PRIOR / len(_A))
    fallen: Floats = field(default_factory=lambda: np.zeros_like(_A))
    aged: Floats = field(default_factory=lambda: np.zeros_like(_A))
    """`fallen`, with each change point weighted by how many windows ago it was."""
    window_rows: int = 0
    """The most rows that a window has had."""
    generous_for: int = 0
    looks: int = 0
    fresh: bool = True
    """Whether the threshold is new, so that the steady miss rate has yet to be learned."""

    def renew(self, forget: bool) -> None:
        """Start on a new threshold, keeping the dispersion. `forget` drops the evidence so far."""
        self.fresh = True
        if forget:
            self.steady = self.steady + self.fallen
            self.fallen, self.aged = np.zeros_like(_A), np.zeros_like(_A)
            self.looks = 0

    def observe(self, rows: int, covered: float, promise: Promise) -> None:
        self.window_rows = max(self.window_rows, rows)
        prior, fall = _priors(promise, self.window_rows)
        if self.fresh:
            self.steady = prior * self.steady.sum(axis=0)
        self.fresh, self.looks = False, self.looks + 1
        hazard = self.share * (_HAZARD + _EARLY_HAZARD / self.looks**1.5)
        likelihood = _likelihood(rows, rows - covered)
        fallen = self.fallen + fall * (hazard * (self.steady + self.fallen).sum(axis=0))
        # Unrest mostly keeps a steady miss rate. After a fall it draws a new one.
        rates = self.steady.sum(axis=1, keepdims=True) + prior * (self.fallen.sum() + _REDRAW)
        recovered = prior * (_RECOVERY * self.fallen.sum(axis=0))
        steady = (self.steady + recovered + rates * (self.share * _UNREST * _CORRELATION_PRIOR)) * likelihood
        aged = (self.aged + fallen) * likelihood
        fallen *= likelihood
        scale = 1 / (steady.sum() + fallen.sum())
        self.steady, self.fallen, self.aged = steady * scale, fallen * scale, aged * scale
        self.generous_for = self.generous_for + 1 if self._chance_generous(promise.confidence) > 0.95 else 0

    @property
    def evidence(self) -> float:
        """The odds that coverage has fallen."""
        return float(self.fallen.sum() / max(self.steady.sum(), 1e-30))

    @property
    def ringing(self) -> bool:
        return self.evidence >= LIMIT

    @property
    def age(self) -> int:
        """If coverage has fallen, for how many windows."""
        return max(1, round(float(self.aged.sum() / max(self.fallen.sum(), 1e-300))))

    @property
    def generous(self) -> bool:
        """Whether coverage has been clearly above the level for several windows."""
        return self.generous_for >= _LASTING

    def _chance_generous(self, confidence: float) -> float:
        end = np.searchsorted(_LOG_ODDS[:, 0], logit(1 - confidence) - _MARGIN)
        return float(self.steady[:end].sum())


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
def _likelihood(rows: int, missed: float) -> Floats:
    log = (
        gammaln(_A + missed) + gammaln(_B + rows - missed) - gammaln(1 / _CORRELATION - 1 + rows) - _LOG_BETA
    )
    # The floor keeps some weight alive after a window that nothing on the grid explains.
    scaled: Floats = np.exp(np.maximum(log - log.max(), -200))
    return scaled
