"""Limits on the true values, which cut bounds and regions."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.lazy import lazy


@dataclass(frozen=True)
class Limits:
    """Each output's `--min` and `--max`, or None where it has none."""

    lowest: tuple[float | None, ...]
    highest: tuple[float | None, ...]

    @lazy
    def corners(self) -> tuple[Floats, Floats]:
        lowest, highest = np.array([self.lowest, self.highest], np.float64)
        return np.where(np.isnan(lowest), -np.inf, lowest), np.where(np.isnan(highest), np.inf, highest)

    def exceeded(self, prediction: Floats, errors: Floats) -> tuple[Bools, Bools]:
        """Return which values are below their limit, and which are above.

        Errors are compared, since adding the prediction back could round a value that is at a limit past it.
        """
        lowest, highest = self.corners
        return errors < lowest - prediction, errors > highest - prediction

    def allow(self, prediction: Floats, errors: Floats) -> Bools:
        below, above = self.exceeded(prediction, errors)
        return np.asarray(~(below | above).any(axis=1))

    def cut(self, bounds: Floats) -> Floats:
        return np.clip(bounds, *self.corners)
