"""Quick volumes for a backtest, which asks one shape for those of thousands of thresholds."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.ordering import Shape, Volumes
from otcp_dist.conformal.region import Region
from otcp_dist.store.calibration import Calibration

_LOG_STEP = 0.15
"""Between the thresholds that are measured. Log volume is nearly linear in log threshold."""
_LEAST, _GREATEST = 1e-6, 1e6
"""Regions beyond these have collapsed or burst, and are measured as they are."""


@dataclass(frozen=True)
class _InterpolatedShape(Shape):
    """Measures its regions on a fixed grid of thresholds, each once, and interpolates between them."""

    measured: dict[float, Volumes] = field(default_factory=dict, compare=False)

    def volumes(self, thresholds: Floats) -> Volumes:
        if thresholds.min() < _LEAST or thresholds.max() > _GREATEST:
            return super().volumes(thresholds)
        places = np.log(thresholds.astype(np.float64)) / _LOG_STEP
        knots = np.union1d(np.floor(places), np.ceil(places)).tolist()
        for knot in knots:
            if knot not in self.measured:
                self.measured[knot] = super().volumes(np.exp(np.array([knot * _LOG_STEP], np.float32)))
        logs = np.interp(places, knots, [self.measured[knot].logs[0] for knot in knots])
        return Volumes(logs, np.interp(places, knots, [self.measured[knot].errors[0] for knot in knots]))


def with_quick_sizes(calibration: Calibration) -> Calibration:
    """Return a version whose volumes are interpolated, as are those of its renewals. It cannot be stored."""
    region = calibration.predictor
    if not isinstance(region, Region) or isinstance(region.shape, _InterpolatedShape):
        return calibration
    shape = _InterpolatedShape(**{each.name: getattr(region.shape, each.name) for each in fields(Shape)})
    # The plain region is for callers who have no predictions, and a backtest always has them.
    return replace(calibration, predictor=replace(region, shape=shape, plain=None))
