"""Fit the bands' shape: the series' scales, then the steps', then the network, each only where it helps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.bands.history import History
from otcp_dist.conformal.bands.narrowing import Widths, narrowed
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.series_scale import SeriesScale
from otcp_dist.conformal.bands.shape import BandShape, Outline
from otcp_dist.conformal.bands.signals import Signals
from otcp_dist.conformal.bands.step_scale import StepScale, clearly_lower, laplace_loss
from otcp_dist.conformal.bands.training import Examples, train

_STEP_TAIL = 0.3
"""Of the miss rate, on each side. At 90% the steps' quantiles are at 3% and 97%: the path's band lies
further out than a step's, and both are made from these."""
_ENOUGH_LATER_PATHS = 50
_LEAST_GAIN = 0.02
"""Of the pinball loss. For less, a network is not worth its noise or its time."""
_LEAST_GAIN_IN_ONE_PERIOD = 0.12
"""One period is one draw of whatever the series share, such as a year's growth. A network that has learned
that loses coverage when it passes, so it must gain more than such things usually give."""


@dataclass(frozen=True, eq=False)
class FitPaths:
    """What the bands are fitted on. No true value of a threshold path is in it."""

    history: History
    """Of all the series."""
    paths: Paths
    """A sample, in random order."""
    in_history: Bools
    """Whether the path's errors are among those that the history adds up."""
    blocks: Ints
    """Paths of one block may depend on each other."""
    periods: list[Bools]
    """Stretches of time, each of which checks what the other paths taught. A bias that all series share at
    one cutoff, or a forecast that stands in for the date, would pass a check on paths drawn at random."""

    def without_features(self) -> Self:
        paths = replace(self.paths, features=self.paths.features[:, :0])
        return replace(self, history=self.history.without_features(), paths=paths)


def fit_scales(sample: FitPaths, lowest: float | None, highest: float | None) -> Outline:
    """Return even bands for the fit paths, each of which is left out of its series' history."""
    paths, history, in_history = sample.paths, sample.history, sample.in_history[:, None]
    past = _pasts(sample)
    series_scale = SeriesScale.fit(history + History.of(paths.seen_only(~in_history)))
    # Paths that come after the whole history show best what it is worth.
    enough = np.count_nonzero(~in_history) >= _ENOUGH_LATER_PATHS
    series_scale = series_scale.tuned(
        past, History.of_each(paths.seen_only(~in_history) if enough else paths)
    )
    blocks = np.unique(sample.blocks, return_inverse=True)[1]
    step_scale = StepScale.fit(Signals.of(paths, past, series_scale), paths.error, blocks)
    return Outline(BandShape(history, series_scale, step_scale, lowest, highest), paths, past)


def _pasts(sample: FitPaths) -> History:
    """Return each path's history without the path, and without the rest of its period if there are others.

    A history that lacked only the one path would betray that path's error to a network that knows the series.
    """
    paths = sample.paths.seen_only(sample.in_history[:, None])
    left_out = History.of_each(paths)
    for period in sample.periods:
        if not period.all():
            together = History.of(paths.take(period)).of_series(paths.series[period])
            left_out = left_out.with_rows(period, together)
    return sample.history.of_series(paths.series).without(left_out)


def is_clearly_better(outline: Outline, other: Outline) -> bool:
    """Whether the first's scales foretell the sizes of the same errors better."""
    paths, steps = np.nonzero(~np.isnan(outline.paths.error))
    sizes = (abs(outline.paths.error) / other.scale)[paths, steps]
    log_ratio = np.log(outline.scale / other.scale)[paths, steps]
    return clearly_lower(laplace_loss(sizes, log_ratio), sizes, paths)


def with_network(even: Outline, periods: list[Bools], confidence: float, seed: int) -> Outline:
    paths = even.paths
    examples = Examples(
        inputs=even.signals.for_network(paths.error.shape),
        targets=_single(np.array([paths.error / even.scale, paths.error.cumsum(axis=1) / even.total_scale])),
        tails=(1 - confidence) * np.array([_STEP_TAIL, 0.5]),
    )
    network = train(examples, periods, _LEAST_GAIN_IN_ONE_PERIOD if len(periods) == 1 else _LEAST_GAIN, seed)
    if network is None:
        return even
    whole = paths.is_whole
    widths = _widths(Outline(replace(even.shape, network=network), paths, even.past), confidence)
    periods = [held[whole] for held in periods]
    network = narrowed(network, examples.inputs[:, whole], widths.of_paths(whole), periods, seed)
    return Outline(replace(even.shape, network=network), paths, even.past)


def _widths(outline: Outline, confidence: float) -> Widths:
    band, unit = outline.path, outline.signals.series_scale
    lowest, highest = outline.shape.limits
    room = np.stack([band.centre - lowest, highest - band.centre], axis=-1)
    return Widths(
        excess=_single((outline.paths.truth - band.centre) / unit),
        reaches=_single(np.stack([band.below, band.above], axis=-1) / unit[..., None]) + np.float32(1e-6),
        room=_single(room / unit[..., None]),
        confidence=confidence,
    )


def _single(values: Floats) -> Floats:
    """Training runs in single precision, where one wild error could overflow."""
    return np.clip(values, -1e6, 1e6).astype(np.float32)


def allowing_for_unseen(outline: Outline, confidence: float) -> BandShape:
    """Find how much further out the fit paths lie when their series' pasts are hidden."""
    shape, paths, past = outline.shape, outline.paths, outline.past
    seen = past.steps > 0
    if not seen.any():
        return shape

    def thresholds(outline: Outline) -> Floats:
        values = (
            np.fmax.reduce(outline.path.values(paths.truth)[seen], axis=1),
            outline.steps.values(paths.truth)[seen],
            outline.totals.values(paths.truth.cumsum(axis=1))[seen],
        )
        return np.array([np.quantile(np.append(each[each >= 0], 0), confidence) for each in values])

    hidden = Outline(shape, paths, past.without(past))
    widening = np.maximum(thresholds(hidden) / np.maximum(thresholds(outline), 1e-3), 1)
    usual_weight = float(np.median(shape.series_scale.weight(past)[seen]))
    return replace(shape, usual_weight=usual_weight, unseen_widening=widening)
