"""A scale for each series: its own past error, shrunk towards that of series with forecasts of its size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.bands.history import History

_SLOPE_VARIANCE = 0.25
"""Before any series is seen, errors are taken to grow in proportion to the forecast, give or take this."""
_PATIENCES = np.array([1e9, 3000, 1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1])
_LEAST_SCALE = 1e-150
"""An error over this still fits in a float."""


@dataclass(frozen=True, eq=False)
class SeriesScale:
    """A series borrows `exp(intercept + slopes @ log(sizes + floors))`, where `sizes` are its inputs'."""

    intercept: float
    slopes: Floats
    floors: Floats
    typical_sizes: Floats
    """These stand in for sizes that are zero or missing."""
    typical_peaks: Floats
    """A path's furthest errors below and above the forecast, over its series' mean absolute error."""
    patience: float = 1.0
    """With this many past errors, a series' own scale and the borrowed one weigh the same."""

    @classmethod
    def fit(cls, history: History) -> Self:
        """Regress the series' mean errors on their inputs' sizes, on log scales."""
        typical = np.array([_positive_median(sizes) for sizes in history.mean_sizes.T])
        history = history.take(np.flatnonzero(history.absolute_error > 0))
        if not len(history.series):
            # The forecasts have always been exactly right, so any small scale will do.
            zeros = np.zeros(len(typical))
            return cls(float(np.log(1e-9 * typical[0])), zeros, zeros, typical, np.ones(2))
        # Counts near zero err by more than their size, which a floor under the sizes allows for.
        fits = [cls._regress(history, share * typical, typical) for share in (0, 0.01, 0.1, 1)]
        noise = np.array([variance for _, variance in fits])
        return fits[int(np.argmax(noise <= 1.1 * noise.min()))][0]

    @classmethod
    def _regress(cls, history: History, floors: Floats, typical: Floats) -> tuple[Self, float]:
        """Return the fit, and the variance that it leaves."""
        expected = np.eye(len(typical))[0]
        peaks = history.peaks / (history.paths * history.mean_absolute_error)[:, None]
        start = cls(0.0, expected, floors, typical, peaks.mean(axis=0))
        sizes = np.array(start._log_sizes(list(history.mean_sizes.T))).T
        errors = np.log(history.mean_absolute_error)
        x, y = sizes - sizes.mean(axis=0), errors - errors.mean()
        slopes = expected
        for _ in range(3):  # The weight of the expected slopes depends on the noise, and that on the slopes.
            ridge = (np.var(y - x @ slopes) + 0.1 / len(y)) / _SLOPE_VARIANCE
            slopes = np.linalg.solve(x.T @ x + ridge * np.eye(len(slopes)), x.T @ y + ridge * expected)
        intercept = float(np.mean(errors - sizes @ slopes))
        return replace(start, intercept=intercept, slopes=slopes), float(np.var(y - x @ slopes))

    def tuned(self, past: History, coming: History) -> Self:
        """Choose the patience with which each row of `past` best foretells the same row of `coming`."""
        rows = np.flatnonzero((past.steps > 0) & (coming.absolute_error > 0))
        if len(rows) < 2:
            return self
        past, coming = past.take(rows), coming.take(rows)
        # The spread of the log errors is steadier than a likelihood, which one bad path can own.
        losses = [
            np.var(np.log(coming.mean_absolute_error / replace(self, patience=patience).own(past)))
            for patience in _PATIENCES
        ]
        return replace(self, patience=float(_PATIENCES[np.argmin(losses)]))

    def borrowed(self, sizes: list[Floats]) -> Floats:
        """Return the scale of series that are known only by their inputs' sizes."""
        terms = [slope * logs for slope, logs in zip(self.slopes, self._log_sizes(sizes), strict=True)]
        scale: Floats = np.exp(self.intercept + sum(terms))
        return np.maximum(scale, _LEAST_SCALE)

    def weight(self, past: History) -> Floats:
        """Return how far each series goes by its own errors, from 0 to 1."""
        return past.steps / (past.steps + self.patience)

    def own(self, past: History) -> Floats:
        """Return the scale of series that have a past."""
        borrowed = self.borrowed(list(past.mean_sizes.T))
        # A series that has never erred is taken to do so once, at the next step.
        error = np.where(past.absolute_error > 0, past.mean_absolute_error, borrowed / (past.steps + 1))
        scale: Floats = borrowed * (error / borrowed) ** self.weight(past)
        return scale

    def peaks(self, past: History, scale: Floats) -> Floats:
        """Return (series, 2) furthest errors in units of `scale`. They tell how heavy each tail is."""
        # Two typical paths are added, since a peak varies much from one path to the next.
        return (past.peaks / scale[:, None] + 2 * self.typical_peaks) / (past.paths[:, None] + 2)

    def _log_sizes(self, sizes: list[Floats]) -> list[Floats]:
        logs = []
        for size, floor, typical in zip(sizes, self.floors, self.typical_sizes, strict=True):
            logs.append(np.log(np.where(size + floor > 0, size + floor, typical)))
        return logs


def _positive_median(sizes: Floats) -> float:
    positive = sizes[sizes > 0]
    return float(np.median(positive)) if len(positive) else 1.0
