"""The bands before their thresholds: a centre for each step, and a reach to either side of it."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.bands import network as layers
from otcp_dist.conformal.bands.history import History
from otcp_dist.conformal.bands.network import Network
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.series_scale import SeriesScale
from otcp_dist.conformal.bands.signals import Signals
from otcp_dist.conformal.bands.step_scale import StepScale
from otcp_dist.lazy import lazy


@dataclass(frozen=True, eq=False)
class BandShape:
    """All that the bands learn from the fit paths."""

    history: History
    series_scale: SeriesScale
    step_scale: StepScale
    lowest: float | None = None
    highest: float | None = None
    """The limits on true values."""
    network: Network | None = None
    """Without one, the bands are even around the forecast."""
    usual_weight: float = 0.0
    """How far a typical series goes by its own errors. One that goes less far is thin."""
    unseen_widening: Floats | None = None
    """How much wider the path's, the step's and the total's band must be for a series with no past."""

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -np.inf if self.lowest is None else self.lowest,
            np.inf if self.highest is None else self.highest,
        )

    def within_limits(self, values: Floats, steps: Floats | int = 1) -> Floats:
        """Cut values that are each the sum of so many steps."""
        if self.lowest is not None:
            values = np.maximum(values, self.lowest * steps)
        return values if self.highest is None else np.minimum(values, self.highest * steps)


@dataclass(frozen=True, eq=False)
class Reach:
    """At a threshold `t`, a band runs from `centre - t * below` to `centre + t * above`."""

    centre: Floats
    below: Floats
    above: Floats

    def values(self, truth: Floats) -> Floats:
        """Return the least threshold at which the band holds each true value."""
        excess = truth - self.centre
        values: Floats = np.maximum(excess / self.above, -excess / self.below)
        return values

    def bounds(self, threshold: Floats) -> tuple[Floats, Floats]:
        return self.centre - threshold * self.below, self.centre + threshold * self.above


class Outline:
    """Some paths' bands before their thresholds. Arrays are (n, H), and are worked out when first read."""

    def __init__(self, shape: BandShape, paths: Paths, past: History | None = None) -> None:
        """`past` has a row for each path. By default it is the history of the path's series."""
        self.shape = shape
        self.paths = paths
        self.past = past or shape.history.of_series(paths.series)
        self.signals = Signals.of(paths, self.past, shape.series_scale)
        self.scale = np.broadcast_to(shape.step_scale(self.signals), paths.prediction.shape)
        """Each step's expected absolute error."""

    @lazy
    def total_scale(self) -> Floats:
        return self.shape.step_scale.of_totals(self.scale)

    @lazy
    def path(self) -> Reach:
        return self._reach(self._centre, layers.PATH_REACHES, self.scale)

    @lazy
    def steps(self) -> Reach:
        return self._reach(self._centre, layers.STEP_REACHES, self.scale)

    @lazy
    def totals(self) -> Reach:
        """For the total up to each step."""
        centre = self._moved(self.paths.prediction.cumsum(axis=1), layers.TOTAL_CENTRE, self.total_scale)
        centre = self.shape.within_limits(centre, np.arange(1.0, self.paths.horizon + 1))
        return self._reach(centre, layers.TOTAL_REACHES, self.total_scale)

    @lazy
    def _centre(self) -> Floats:
        return self.shape.within_limits(self._moved(self.paths.prediction, layers.STEP_CENTRE, self.scale))

    @lazy
    def _outputs(self) -> Floats | None:
        network = self.shape.network
        return None if network is None else network(self.signals.for_network(self.scale.shape))

    def _moved(self, forecast: Floats, output: int, scale: Floats) -> Floats:
        return forecast if self._outputs is None else forecast + self._outputs[output] * scale

    def _reach(self, centre: Floats, outputs: slice, scale: Floats) -> Reach:
        if self._widening is not None:
            kind = [layers.PATH_REACHES, layers.STEP_REACHES, layers.TOTAL_REACHES].index(outputs)
            scale = scale * self._widening[:, kind, None]
        if self._outputs is None:
            return Reach(centre, scale, scale)
        below, above = layers.as_reaches(self._outputs[outputs])
        return Reach(centre, below * scale, above * scale)

    @lazy
    def _widening(self) -> Floats | None:
        """(n, 3) factors for thin series, or None if no series is thin."""
        shape = self.shape
        if shape.unseen_widening is None:
            return None
        thinness = np.maximum(1 - shape.series_scale.weight(self.past) / shape.usual_weight, 0)
        return 1 + np.outer(thinness, shape.unseen_widening - 1) if thinness.any() else None
