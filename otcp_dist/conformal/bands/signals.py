"""What is known of each step before its true value is, in numbers that have no units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.bands.history import History
from otcp_dist.conformal.bands.paths import Paths, running_mean
from otcp_dist.conformal.bands.series_scale import SeriesScale

FORECAST_RATIOS = 3
"""How many of the ratios come from the forecast alone. They are the first."""

_FORECAST_FLOOR = 0.25
"""In series scales. A forecast much smaller than its error says no more than a forecast of zero."""
_FEATURE_FLOOR = 0.01
"""As a share of the feature's usual size, so that a zero has a logarithm."""


@dataclass(frozen=True, eq=False)
class Signals:
    """Each array has the shape (n, H), or one that broadcasts to it."""

    series_scale: Floats
    ratios: list[Floats]
    """The log of each size over what is usual for the series. A step's scale is a product of their powers."""
    others: list[Floats]
    """Signs, and facts about the series, which only the network reads."""

    @classmethod
    def of(cls, paths: Paths, past: History, series_scale: SeriesScale) -> Self:
        """`past` has a row for each path."""
        inputs = paths.inputs()[: past.sizes.shape[1]]  # Features that did not help have no history.
        usual = [sizes[:, None] for sizes in past.mean_sizes.T]
        scale = series_scale.own(past)[:, None]
        peaks = np.log(_single(series_scale.peaks(past, scale[:, 0])) + np.float32(_FEATURE_FLOOR))
        unseen = np.flatnonzero(past.steps == 0)
        if len(unseen):  # The path so far is all that is known of such a series.
            usual = [sizes.repeat(paths.horizon, axis=1) for sizes in usual]
            for sizes, values in zip(usual, inputs, strict=True):
                sizes[unseen] = running_mean(abs(np.nan_to_num(values[unseen])))
            scale = scale.repeat(paths.horizon, axis=1)
            scale[unseen] = series_scale.borrowed([sizes[unseen] for sizes in usual])

        unit = usual[0] + _FORECAST_FLOOR * scale
        floor = _single(np.maximum(_FORECAST_FLOOR * scale / unit, 1e-30))
        forecast = _single(paths.prediction / unit)
        size = abs(forecast) + floor
        log_size = np.log(size)
        ratios = [np.log(running_mean(size)), log_size, log_size[:, :1]]
        bias = (past.mean_error * series_scale.weight(past))[:, None] / scale
        others = [forecast, np.log(floor), _single(bias), peaks[:, :1], peaks[:, 1:]]
        for values, sizes, typical in zip(inputs[1:], usual[1:], series_scale.typical_sizes[1:], strict=True):
            relative = _single(values / np.where(sizes > 0, sizes, typical))
            # A gap counts as the usual size, with no sign.
            ratios.append(np.nan_to_num(np.log(abs(relative) + np.float32(_FEATURE_FLOOR))))
            others.append(np.nan_to_num(relative))
        return cls(scale, ratios, others)

    def for_network(self, steps: tuple[int, int]) -> Floats:
        """Return (inputs, n, H), with the step itself first."""
        step = np.arange(1, steps[1] + 1, dtype=np.float32)
        arrays = [np.log(step), step, *self.ratios, *self.others]
        stacked = np.empty((len(arrays), *steps), np.float32)
        for place, array in zip(stacked, arrays, strict=True):
            place[:] = array
        return stacked


def _single(values: Floats) -> Floats:
    """Single precision halves the work. The limit leaves room to add up a path."""
    return np.clip(values, -1e30, 1e30).astype(np.float32)
