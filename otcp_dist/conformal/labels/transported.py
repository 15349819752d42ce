"""The default ordering of a row's labels, `otcp`: by transport rank, on recalibrated probabilities."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem, temperature_unit
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.conformal.labels.orderings import LabelOrdering, Lac
from otcp_dist.conformal.labels.probabilities import Probabilities, pairs_of
from otcp_dist.conformal.labels.recalibration import Recalibration
from otcp_dist.transport.label_kernel import label_radii

# Plainest first. A high temperature and a large share both tend to the order of the probabilities.
_TEMPERATURES = (1.0, 1 / 4, 1 / 16)
_SHARES = (8.0, 2.0, 1.1, 0.8, 0.3)
_FIXED_SHARE = 0.5
"""The share when `--smoothing` is a number, and so nothing is tuned."""
_TUNING_NUMBERS = 2**16
"""The held-out probabilities that are looked at in each fold."""


@dataclass(frozen=True)
class Transported(LabelOrdering):
    """By the rank of `|one_hot - p|` on the simplex grid (Thurin, Nadjahi and Boyer, arXiv:2501.18991).

    A grid cannot tell 1e-9 from 1e-300, so the rank is held within an envelope of the log odds against the
    label. The value is in the units of `Lac`'s, and never below it.
    """

    method: ClassVar[str] = "otcp"
    ranks: RankMap
    envelope: Envelope
    recalibration: Recalibration | None = None

    def prepared(self, probabilities: Probabilities) -> Probabilities:
        if self.recalibration is None:
            return probabilities
        return self.recalibration(probabilities)

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        return self.envelope.combine(*_radii_and_distances(self.ranks, probabilities, rows, labels))

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        return Lac().candidates(probabilities, thresholds)


def fit_transported(
    problem: Problem, probabilities: Probabilities, labels: Ints, recalibration: Recalibration | None
) -> Transported:
    """`probabilities`, already recalibrated, and `labels` are those of the solved problem's rows."""
    distances = np.sort(Lac().values(probabilities, np.arange(len(labels)), labels))
    temperature, share = problem.settings.smoothing, _FIXED_SHARE
    if temperature == "auto":
        temperature, share = _tune(problem, probabilities, labels, distances)
    ranks = problem.rank_map(temperature)
    return Transported(ranks, Envelope.fit(ranks, distances, share), recalibration)


def _tune(
    problem: Problem, probabilities: Probabilities, labels: Ints, distances: Floats
) -> tuple[float, float]:
    """Choose the map's temperature and the envelope's share by size, on rows it was not solved on."""
    temperatures = np.array(_TEMPERATURES) * temperature_unit(problem.outputs, simplex=True)
    starts = np.cumsum([0, *map(len, problem.parts)])
    most = max(_TUNING_NUMBERS // problem.outputs, 256)
    confidence = problem.settings.confidence
    farthest = np.quantile(distances, [1 - min(_SHARES) * (1 - confidence) / 2]).astype(np.float32)
    by_fold = []
    for fold, rest in problem.held_out():
        rows = slice(starts[fold], min(starts[fold + 1], starts[fold] + most))
        held = _HeldOut.of(probabilities.take(rows), labels[rows], farthest)
        points = problem.whitening(rest.scores[: 4 * most])
        by_fold.append(
            [held.log_sizes(rest.trial_map(each, points), distances, confidence) for each in temperatures]
        )
    if not by_fold:
        return float(temperatures[0]), _SHARES[0]
    log_sizes = np.mean(by_fold, axis=0).T
    share, temperature = np.unravel_index(
        folds.first_good_enough(log_sizes.ravel(), len(labels)), log_sizes.shape
    )
    return float(temperatures[temperature]), _SHARES[share]


@dataclass(frozen=True)
class _HeldOut:
    """Held-out rows, with the pairs of a row and a label, besides its top one, that might join its set."""

    probabilities: Probabilities
    labels: Ints
    pairs: tuple[Ints, Ints]

    @classmethod
    def of(cls, probabilities: Probabilities, labels: Ints, farthest: Floats) -> "_HeldOut":
        possible = Lac().candidates(probabilities, farthest)
        possible[np.arange(len(labels)), probabilities.linear.argmax(axis=1)] = False
        return cls(probabilities, labels, pairs_of(possible))

    def log_sizes(self, ranks: RankMap, distances: Floats, confidence: float) -> list[float]:
        """Return the mean log size of the sets under each share."""
        rows = len(self.labels)
        true = _radii_and_distances(ranks, self.probabilities, np.arange(rows), self.labels)
        others = _radii_and_distances(ranks, self.probabilities, *self.pairs)
        found = []
        for share in _SHARES:
            envelope = Envelope.fit(ranks, distances, share)
            thresholds = folds.thresholds_near(envelope.combine(*true), confidence)
            added = (envelope.combine(*others) <= thresholds[:, None]).sum(axis=1)
            found.append(float(np.log1p(added / rows).mean()))
        return found


def _radii_and_distances(
    ranks: RankMap, probabilities: Probabilities, rows: Ints, labels: Ints
) -> tuple[Floats, Floats]:
    radii = label_radii(ranks.transport, probabilities.linear, rows, labels)
    return radii, Lac().values(probabilities, rows, labels)
