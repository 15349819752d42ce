"""Adapters `affine` and `scale`: each row's centre, scales and correlation as functions of its inputs."""

from dataclasses import astuple, dataclass, field, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.adapt import Correlations, Frame, kernels
from otcp_dist.conformal.adapt.encoding import Encoding, evenly
from otcp_dist.conformal.adapt.network import Network, Parts, Size, train
from otcp_dist.conformal.adapt.trend import PowerLaws, Trend
from otcp_dist.conformal.folds import thresholds_near
from otcp_dist.conformal.geometry.whitening import by_covariance

_TREND_NUMBERS = 2**20
"""The trend has few parameters, and is fitted on as many rows as hold this many inputs and errors."""
_DISCOUNTS = np.linspace(0, 0.8, 17)
_PRICE_OF_MISSES = 1.4
"""In log mean volume. At 90%, a point of coverage in the widest fifth is worth 14% of the mean volume."""
_MOST_MISSES = 1 / 3
"""At 90%, no discount may cost the widest fifth much more than three points."""


@dataclass(frozen=True)
class Discount:
    """A share is taken off the excess of a row's log volume over `low`, up to `high`. Logs are to base 2.

    With many outputs, the widest few regions own the mean volume, and lose little coverage when they shrink.
    """

    share: float = 0.0
    low: float = 0.0
    high: float = 0.0


@dataclass(frozen=True, eq=False)
class Affine:
    """An affine map of the errors for each row: a trend in closed form, and a network for what it leaves.

    Errors are standardised by a learned local covariance, as in Braun and others, "Multivariate Standardized
    Residuals for Conformal Prediction". Here any shape may follow, not only a ball.
    """

    kind: str
    """`affine`, or `scale` if it was fitted to set the scales alone."""
    encoding: Encoding
    trend: Trend
    network: Network
    discount: Discount = field(default_factory=Discount)

    @classmethod
    def of_trend(cls, inputs: Floats, errors: Floats, parts: Parts) -> Self:
        """Fit the trend alone, on (n, f) inputs and (n, d) errors in random order."""
        encoding = Encoding.fit(inputs)
        rows = evenly(len(errors), _TREND_NUMBERS // (inputs.shape[1] + errors.shape[1]))
        standardised = encoding(inputs[rows])[: inputs.shape[1]].T
        trend = Trend.fit(inputs[rows], standardised, errors[rows], parts.signed, parts.centre)
        kind = "affine" if parts.centre else "scale"
        return cls(kind, encoding, trend, Network.empty(encoding.width, errors.shape[1]))

    def with_network(self, inputs: Floats, errors: Floats, parts: Parts, size: Size, seed: int) -> Self:
        """Train a network on what the trend leaves."""
        residuals = self.frame(inputs).standardise(errors)
        return replace(self, network=train(self.encoding(inputs), residuals, parts, size, seed))

    def discounted(self, inputs: Floats, errors: Floats, confidence: float) -> Self:
        """Weigh what each discount takes off the mean volume against what the widest fifth then misses."""
        outputs, frame = errors.shape[1], self.frame(inputs)
        logs = (frame.log_volumes - np.log(self.trend.unit).sum()) / np.log(2)
        scores = frame.to_shape(errors)
        distances = by_covariance(scores).distances(scores)
        low, high = np.quantile(logs, [0.8, 1.0])
        excess, widest = np.maximum(logs - low, 0), logs >= low
        volumes, miss = 2 ** (logs - high), min(confidence, 1 - confidence)
        missed, log_means = np.empty((2, len(_DISCOUNTS)))
        for place, share in enumerate(_DISCOUNTS):
            stretched = distances * 2 ** (share * excess / outputs)
            missed[place] = (stretched[widest, None] > thresholds_near(stretched, confidence)).mean() / miss
            log_means[place] = np.log(np.average(2 ** (-share * excess), weights=volumes))
        costs = np.where(missed <= missed[0] + _MOST_MISSES, log_means + _PRICE_OF_MISSES * missed, np.inf)
        return replace(self, discount=Discount(float(_DISCOUNTS[np.argmin(costs)]), float(low), float(high)))

    def shared_by(self, centre: Floats) -> Self:
        """Turn the frame of one radius into one that stretches all outputs alike, about their centre."""
        trend, each = self.trend, np.zeros(len(centre), int)
        laws = PowerLaws(*(array[each] for array in astuple(trend.laws)))
        trend = Trend(centre, trend.unit[each], trend.slopes[each], trend.log_slopes[each], laws)
        network = replace(self.network, last=self.network.last.repeat(len(centre), axis=0))
        return replace(self, trend=trend, network=network, discount=Discount())

    @property
    def width(self) -> int:
        return len(self.encoding.origin)

    def frame(self, features: Floats) -> Frame:
        encoding, trend, laws, network = self.encoding, self.trend, self.trend.laws, self.network
        shift, scale, log_volumes, terms = kernels.frames(
            features,
            *(encoding.origin, encoding.unit, encoding.knots, encoding.slopes, encoding.gapped),
            *(trend.origin, trend.unit, trend.slopes, trend.log_slopes),
            *(laws.input, laws.offset, laws.typical, laws.power),
            *(network.first, network.second, network.last, network.root),
            *(self.discount.share, self.discount.low, self.discount.high),
        )
        if len(terms) == 0:
            return Frame(shift.T, scale.T)
        correlations = Correlations(terms, network.root, network.inverse_root, log_volumes)
        return Frame(shift.T, scale.T, correlations=correlations)
