"""Choose a frame forward in time: it must hold on the later fit rows, when fitted on the earlier ones.

Predictions can stand in for the date. A frame that has learned the past by heart looks small on shuffled
rows, and then misses the months to come.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.adapt.affine import Affine
from otcp_dist.conformal.adapt.dependence import depends
from otcp_dist.conformal.adapt.encoding import evenly
from otcp_dist.conformal.adapt.network import Parts, Size
from otcp_dist.conformal.geometry.whitening import by_covariance

MIN_ROWS = 60
"""With fewer fit rows, no frame is tried."""
_NETWORK_ROWS = 400
"""With fewer, only the trend is."""
_MAX_ROWS = 2**15
_EARLIER = 0.7
_LEAST_GAIN = 0.015
"""In log volume. A smaller gain is not worth the slower scoring."""
_TOLERATED_LOSS = 0.2
"""Two points of coverage at 90%."""
_GROSS_LOSS = 0.7
"""If a network loses seven points, the inputs do tell the date, and its trend can hold only by luck."""
_CHECKED = 0.125
"""The share of the earlier rows that stop the training, and set a trial's threshold."""


@dataclass(frozen=True)
class Recipe:
    """How to fit a frame."""

    parts: Parts
    size: Size | None
    """The network's, or None for the trend alone."""
    confidence: float
    seed: int

    def fit(self, inputs: Floats, errors: Floats, trend: Affine | None = None) -> Affine:
        fitted = trend or Affine.of_trend(inputs, errors, self.parts)
        if self.size is not None:
            fitted = fitted.with_network(inputs, errors, self.parts, self.size, self.seed)
        elif (fitted.trend.laws.power == 1).all():
            return fitted  # Plain proportion is left as it is.
        return fitted.discounted(inputs, errors, self.confidence)


@dataclass(frozen=True)
class _Trial:
    """How ellipsoids in some frame did on the later rows."""

    log_volume: float
    """The mean, at equal coverage."""
    coverage: float
    """At a threshold from earlier rows."""
    threshold_rows: int


@dataclass(frozen=True)
class _Split:
    inputs: Floats
    errors: Floats
    earlier: Ints
    later: Ints
    confidence: float

    @classmethod
    def of(cls, inputs: Floats, errors: Floats, order: Floats, confidence: float) -> Self:
        by_time = np.argsort(order, kind="stable")
        earlier, later = np.split(by_time, [int(_EARLIER * len(order))])
        return cls(inputs, errors, np.sort(earlier), later, confidence)

    @property
    def checked(self) -> Ints:
        return self.earlier[-int(_CHECKED * len(self.earlier)) :]

    def trials(self, recipe: Recipe) -> Iterator[tuple[Recipe, _Trial]]:
        """Try the trend alone, and then with its network."""
        inputs, errors = self.inputs[self.earlier], self.errors[self.earlier]
        trend = Affine.of_trend(inputs, errors, recipe.parts)
        yield replace(recipe, size=None), self.trial(trend)
        if recipe.size is not None and len(self.errors) >= _NETWORK_ROWS:
            one_member = replace(recipe, size=replace(recipe.size, members=1))
            yield recipe, self.trial(one_member.fit(inputs, errors, trend))

    def trial(self, adapter: Affine | None) -> _Trial:
        scores, log_volume = self.errors, 0.0
        if adapter is not None:
            frame = adapter.frame(self.inputs)
            scores, log_volume = frame.to_shape(scores), frame.log_volumes[self.later].mean()
        whitening = by_covariance(scores[self.earlier])
        distances = whitening.distances(scores).astype(np.float64)
        radii = folds.thresholds_near(distances[self.later], self.confidence)
        log_volume += whitening.log_volume + scores.shape[1] * np.log(radii + 1e-6).mean()
        # A trend has too few parameters to flatter its own rows, so all of them can set its threshold.
        has_network = adapter is not None and adapter.network.units > 0
        rows = self.checked if has_network else self.earlier
        thresholds = folds.thresholds_near(distances[rows], self.confidence)
        return _Trial(log_volume, (distances[self.later, None] <= thresholds).mean(), len(rows))

    def loss(self, trial: _Trial, plain: _Trial) -> float:
        """Return the coverage lost against the plain region, beyond noise, over the share of misses."""
        miss = min(self.confidence, 1 - self.confidence)
        noise = math.sqrt(miss * (1 - miss) / min(trial.threshold_rows, len(self.later)))
        return (min(plain.coverage, self.confidence) - trial.coverage - 1.5 * noise) / miss


def choose(inputs: Floats, errors: Floats, order: Floats, recipe: Recipe) -> tuple[Affine | None, str]:
    """Return the best frame that holds, refitted on all rows, and why less than the whole was kept.

    `order` says how late each row is. The rows must be in random order, with each block's rows together.
    """
    if len(errors) < MIN_ROWS:
        return None, f"a frame needs {MIN_ROWS} fit rows"
    sample = evenly(len(errors), _MAX_ROWS)
    inputs, errors, order = inputs[sample], errors[sample], order[sample]
    if not depends(inputs, errors):
        return None, "the errors show no dependence on them"
    split = _Split.of(inputs, errors, order, recipe.confidence)
    plain = split.trial(None)
    # Any frame must gain more than the noise of the comparison. A network starts from the trend, and stops
    # when it gains no more, so it needs to show less.
    margin = _LEAST_GAIN + 0.4 * math.sqrt(errors.shape[1] / len(split.later))
    scales_alone = replace(recipe, parts=replace(recipe.parts, centre=False, correlation=False))
    best, smallest, reason = None, plain.log_volume, "a frame was no smaller on the later fit rows"
    for family in dict.fromkeys([recipe, scales_alone]):
        trials = list(split.trials(family))
        losses = [split.loss(trial, plain) for _, trial in trials]
        if max(losses) > _TOLERATED_LOSS:
            reason = "the whole frame lost coverage on the later fit rows"
        if losses[-1] > _GROSS_LOSS:
            continue
        for (candidate, trial), loss in zip(trials, losses, strict=True):
            if loss <= _TOLERATED_LOSS and trial.log_volume < smallest - margin:
                best, smallest, margin = candidate, trial.log_volume, _LEAST_GAIN
        if best is not None and max(losses) <= _TOLERATED_LOSS:
            break
    if best is None:
        return None, reason
    return best.fit(inputs, errors), "" if best.parts == recipe.parts else reason
