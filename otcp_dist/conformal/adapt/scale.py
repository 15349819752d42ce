"""Adapter `scale`: boosted trees learn how large each output's error is."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.geometry.whitening import by_covariance, spread
from otcp_dist.mapping import Mapper
from otcp_dist.settings.fit import FitSettings

_TREES = {
    "objective": "reg:gamma",
    "max_depth": 5,
    "eta": 0.12,
    "min_child_weight": 30,
    "subsample": 0.7,
    "colsample_bynode": 0.7,
    "max_bin": 128,
    "nthread": 1,
    "verbosity": 0,
}
_MAX_ROUNDS = 120


@dataclass(frozen=True)
class Scale:
    shift: Floats
    unit: Floats
    width: int
    models: tuple[Array, ...]
    """For each output, the bytes of an XGBoost model in UBJSON."""
    tilt: float
    """Each row's scales are multiplied by their geometric mean to this power."""

    @classmethod
    def fit(cls, features: Floats, scores: Floats, simplex: bool, settings: FitSettings, run: Mapper) -> Self:
        shift = np.zeros(scores.shape[1]) if simplex else np.median(scores, axis=0)
        unit = spread(scores - shift, shift)
        errors = (scores - shift) / unit
        # The gamma loss needs positive sizes, and one wild row should not own a leaf.
        sizes = np.minimum(abs(errors), 10) + 0.01
        models, held = zip(*run(partial(_train, _as_float32(features), settings.seed), sizes.T), strict=True)
        tilt = _best_tilt(errors[: len(held[0])], np.array(held, np.float64).T, settings.confidence)
        return cls(shift, unit, features.shape[1], models, tilt)

    def frame(self, features: Floats) -> Frame:
        inputs = _as_float32(features)
        sizes = np.array([booster.inplace_predict(inputs) for booster in self._boosters], np.float64)
        sizes = sizes.reshape(len(self.unit), len(inputs))
        # Summed output by output, since NumPy would add up a lone row in another order.
        level = sum(np.log(sizes)) / len(sizes)
        return Frame(self.shift, (sizes * np.exp(self.tilt * level)).T * self.unit)

    @cached_property
    def _boosters(self) -> list[Any]:
        import xgboost

        settings = {"nthread": 1, "verbosity": 0}
        return [xgboost.Booster(settings, model_file=bytearray(model.tobytes())) for model in self.models]


def _as_float32(features: Floats) -> Floats:
    return np.ascontiguousarray(np.clip(features, -1e38, 1e38), np.float32)


def _train(features: Floats, seed: int, sizes: Floats) -> tuple[Array, Floats]:
    """Find the number of trees on the first fold, then grow that many on all rows.

    Return the model, and what trees that never saw that fold predict for it.
    """
    import xgboost

    settings, rounds, predicted = _TREES | {"seed": seed % 2**31}, 1, np.empty(0)
    everything = xgboost.DMatrix(features, sizes, nthread=1)
    if folds.turns(len(sizes)):
        held, rest = map(everything.slice, np.split(np.arange(len(sizes)), [folds.folds(len(sizes))[0].stop]))
        trial = xgboost.train(
            settings, rest, _MAX_ROUNDS, evals=[(held, "held")], early_stopping_rounds=10, verbose_eval=False
        )
        rounds = trial.best_iteration + 1
        predicted = trial.predict(held, iteration_range=(0, rounds))
    return np.frombuffer(xgboost.train(settings, everything, rounds).save_raw("ubj"), np.uint8), predicted


def _best_tilt(errors: Floats, sizes: Floats, confidence: float) -> float:
    """Even out coverage between calm and hard rows, by a quantile regression on held-out rows.

    The trees fit mean errors, but coverage depends on the tail, often longer where the mean is small.
    """
    if len(errors) < 4 / min(confidence, 1 - confidence):
        return 0.0
    scaled = errors / sizes
    log_distances, level = np.log(by_covariance(scaled).distances(scaled) + 1e-6), np.log(sizes).mean(axis=1)
    tilts = np.linspace(-0.4, 0.2, 31)
    misses = log_distances - tilts[:, None] * level
    misses -= np.quantile(misses, confidence, axis=1, keepdims=True)
    return float(tilts[np.maximum(confidence * misses, (confidence - 1) * misses).sum(axis=1).argmin()])
