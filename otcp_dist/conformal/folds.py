"""Cross-validation among the fit rows. They come in random order, so a fold is a run of them."""

import math

import numpy as np

from otcp_dist.arrays import Floats

FOLDS = 4
"""Few, since each fold is solved apart and needs rows enough for the grid."""
MIN_ROWS = 64
"""With fewer fit rows nothing is tuned, and shapes are plain ellipsoids and boxes."""
ENOUGH_HELD_OUT = 4000
"""So many held-out rows compare two regions' sizes to about a percent."""


def folds(rows: int) -> list[slice]:
    return [slice(rows * fold // FOLDS, rows * (fold + 1) // FOLDS) for fold in range(FOLDS)]


def turns(rows: int, enough: int = ENOUGH_HELD_OUT) -> int:
    """How many folds to hold out in turn, for about `enough` held-out rows in all."""
    if rows < MIN_ROWS:
        return 0
    return min(FOLDS, math.ceil(enough * FOLDS / rows))


def thresholds_near(values: Floats, confidence: float) -> Floats:
    """Return held-out thresholds for a band of levels: their mean size is steadier than any one level's."""
    # The band spans less than half of the tail on each side, so its regions still have the level's shape.
    levels = confidence + min(confidence, 1 - confidence) * np.linspace(-0.4, 0.4, 9)
    thresholds: Floats = np.sort(values)[(levels * len(values)).astype(int)]
    return thresholds


def first_good_enough(log_sizes: Floats, rows: int) -> int:
    """Of settings listed plainest first, pick the first whose size is within noise of the smallest."""
    noise = 0.25 / math.sqrt(rows)  # Small, since the settings share their rows and so most of their noise.
    return int(np.argmax(log_sizes <= np.min(log_sizes) + noise))
