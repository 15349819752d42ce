"""Adapter `scale`: boosted trees learn how large each output's error is."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.whitening import spread
from otcp_dist.mapping import Mapper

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

    @classmethod
    def fit(cls, features: Floats, scores: Floats, simplex: bool, seed: int, run: Mapper) -> Self:
        shift = np.zeros(scores.shape[1]) if simplex else np.median(scores, axis=0)
        unit = spread(scores - shift, shift)
        # The gamma loss needs positive sizes, and one wild row should not own a leaf.
        sizes = np.minimum(abs(scores - shift) / unit, 10) + 0.01
        models = run(partial(_train, _as_float32(features), seed), list(sizes.T))
        return cls(shift, unit, features.shape[1], tuple(models))

    def frame(self, features: Floats) -> Frame:
        inputs = _as_float32(features)
        sizes = np.array([booster.inplace_predict(inputs) for booster in self._boosters])
        return Frame(self.shift, sizes.reshape(len(self.unit), len(inputs)).T * self.unit)

    @cached_property
    def _boosters(self) -> list[Any]:
        import xgboost

        settings = {"nthread": 1, "verbosity": 0}
        return [xgboost.Booster(settings, model_file=bytearray(model.tobytes())) for model in self.models]


def _as_float32(features: Floats) -> Floats:
    return np.ascontiguousarray(np.clip(features, -1e38, 1e38), np.float32)


def _train(features: Floats, seed: int, sizes: Floats) -> Array:
    """Find the number of trees on one fold, then grow that many on all rows."""
    import xgboost

    settings, rounds = _TREES | {"seed": seed % 2**31}, 1
    everything = xgboost.DMatrix(features, sizes, nthread=1)
    if folds.turns(len(sizes)):
        held, rest = np.split(np.arange(len(sizes)), [folds.folds(len(sizes))[0].stop])
        watch = [(everything.slice(held), "held")]
        trial = xgboost.train(
            settings,
            everything.slice(rest),
            _MAX_ROUNDS,
            evals=watch,
            early_stopping_rounds=10,
            verbose_eval=False,
        )
        rounds = trial.best_iteration + 1
    return np.frombuffer(xgboost.train(settings, everything, rounds).save_raw("ubj"), np.uint8)
