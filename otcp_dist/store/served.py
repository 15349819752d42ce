"""The versions that served some rows, and which of those rows are a fair test of them."""

import time
from typing import Any

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.conformal.base import Predictor
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tasks.rows import Rows

Serving = tuple[str, float]
"""A version and a level."""
YEAR = 366 * 86_400 * 10**6


class Versions:
    """A store's versions, each loaded once and measured once at each level."""

    def __init__(self, store: Store, *loaded: Calibration) -> None:
        self._store = store
        self._loaded = {str(calibration.version): calibration for calibration in loaded}
        self._served: dict[Serving, Predictor[Any]] = {}

    def __getitem__(self, version: str) -> Calibration:
        if version not in self._loaded:
            self._loaded[version] = Calibration.load(self._store, version)
        return self._loaded[version]

    def served(self, version: str, level: float) -> Predictor[Any]:
        if (version, level) not in self._served:
            self._served[version, level] = self[version].at(level).predictor
        return self._served[version, level]


def calibrated_range(calibration: Calibration) -> tuple[int, int] | None:
    """Return the first and the last time that a version was calibrated on, if they are known."""
    span = calibration.facts.time_range
    # In format 1, one mistyped date could stretch the range over every row to come. It then says nothing.
    if span is None or span[0] <= time.time() * 10**6 < span[1] - YEAR:
        return None
    return span


def outside_calibration(calibration: Calibration, rows: Rows[Any]) -> Bools:
    """A version that was not told its time column leaves out no row: they may be a held-out share."""
    span = calibrated_range(calibration)
    if span is None or rows.time is None or calibration.layout.time is None:
        return np.ones(len(rows), bool)
    return (rows.time < span[0]) | (rows.time > span[1])
