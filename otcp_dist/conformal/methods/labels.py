"""The ways to order a row's labels: `otcp`, and the baselines `lac` and `aps`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.tuning import farthest_threshold, fit_envelope
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.kernels.compiled import kernel
from otcp_dist.transport.label_kernel import label_radii

_MAX_PAIRS = 2**16


class LabelOrdering(Protocol):
    method: ClassVar[str]

    def values(self, probabilities: Floats, rows: Ints, labels: Ints) -> Floats:
        """Return a float32 for each pair of a row and a label. Pairs of one row are adjacent."""

    def within(self, probabilities: Floats, limits: Floats) -> Array:
        """Return the (n, K) mask of the labels whose value is at most the limit, which broadcasts."""


def _distances(probabilities: Floats) -> Floats:
    """The L1 norm of `|one_hot - p|`, given the label's probability."""
    return np.maximum(2 - 2 * probabilities, 0).astype(np.float32)


@dataclass(frozen=True)
class Lac:
    """By the label's probability."""

    method: ClassVar[str] = "lac"

    def values(self, probabilities: Floats, rows: Ints, labels: Ints) -> Floats:
        return np.maximum(1 - probabilities[rows, labels], 0).astype(np.float32)

    def within(self, probabilities: Floats, limits: Floats) -> Array:
        return np.subtract(1, probabilities, out=np.empty_like(probabilities, np.float32)) <= limits


@dataclass(frozen=True)
class Aps:
    """By the probability of all likelier labels, and half that of the label and any that tie with it.

    The half stands in for the usual random share, so that a row always gets the same set.
    """

    method: ClassVar[str] = "aps"

    def values(self, probabilities: Floats, rows: Ints, labels: Ints) -> Floats:
        return _mass_ahead(probabilities, rows, labels.astype(np.int64))

    def within(self, probabilities: Floats, limits: Floats) -> Array:
        # Labels no likelier than this one hold at most K times its probability.
        least = probabilities.sum(axis=1, keepdims=True) - probabilities * probabilities.shape[1]
        return _among(self, probabilities, limits, least <= limits + 1e-6)


@kernel("f8[:, :]", "i8[:]", "i8[:]")
def _mass_ahead(probabilities: Array, rows: Array, labels: Array) -> Array:
    values = np.empty(len(rows), np.float32)
    for pair in range(len(rows)):
        own, total = probabilities[rows[pair], labels[pair]], 0.0
        for other in probabilities[rows[pair]]:
            total += other * ((other > own) + 0.5 * (other == own))
        values[pair] = total
    return values


@dataclass(frozen=True)
class Transported:
    """By the rank of `|one_hot - p|` on the simplex grid, within an envelope on its L1 norm."""

    method: ClassVar[str] = "otcp"
    ranks: RankMap
    envelope: Envelope

    def values(self, probabilities: Floats, rows: Ints, labels: Ints) -> Floats:
        radii = label_radii(self.ranks.transport, probabilities, rows, labels)
        return self.envelope.combine(radii, _distances(probabilities[rows, labels]))

    def within(self, probabilities: Floats, limits: Floats) -> Array:
        # A value is never below the distance, which rules out most labels unseen.
        return _among(self, probabilities, limits, probabilities >= 1 - 1e-6 - limits.astype(np.float64) / 2)


def pairs_of(mask: Array) -> tuple[Ints, Ints]:
    """Like `np.nonzero`, which is several times slower on a matrix."""
    flat = np.flatnonzero(mask)
    rows = flat // mask.shape[1]
    return rows, flat - rows * mask.shape[1]


def _among(ordering: LabelOrdering, probabilities: Floats, limits: Floats, possible: Array) -> Array:
    rows, labels = pairs_of(possible)
    possible[rows, labels] = (
        ordering.values(probabilities, rows, labels) <= np.broadcast_to(limits, possible.shape)[rows, labels]
    )
    return possible


@dataclass(frozen=True)
class _OtherLabels:
    """The labels, besides each row's top one, that might join its set."""

    probabilities: Floats
    rows: Ints
    labels: Ints

    def place(self, ranks: RankMap) -> tuple[Floats, Floats]:
        radii = label_radii(ranks.transport, self.probabilities, self.rows, self.labels)
        return radii, _distances(self.probabilities[self.rows, self.labels])

    def log_size(self, values: Floats, thresholds: Floats) -> float:
        return float(np.log1p((values <= thresholds[:, None]).sum(axis=1) / len(self.probabilities)).mean())


def _fit_otcp(problem: Problem, probabilities: list[Floats]) -> LabelOrdering:
    def other_labels(fold: int, distances: Floats) -> _OtherLabels:
        held = probabilities[fold][: max(256, _MAX_PAIRS // problem.outputs)]
        possible = _distances(held) <= 1.01 * farthest_threshold(distances, problem.settings.confidence)
        possible[np.arange(len(held)), held.argmax(axis=1)] = False
        return _OtherLabels(held, *pairs_of(possible))

    return Transported(*fit_envelope(problem, other_labels))


# Plainest first: `auto` takes the earlier of two that are about as small.
METHODS: dict[str, Callable[[Problem, list[Floats]], LabelOrdering]] = {
    "lac": lambda problem, probabilities: Lac(),
    "aps": lambda problem, probabilities: Aps(),
    "otcp": _fit_otcp,
}


def fit_label_ordering(problem: Problem, probabilities: Floats, labels: Ints) -> LabelOrdering:
    """`probabilities` and `labels` are those of the problem's rows, in its order."""
    ends = np.cumsum([len(part) for part in problem.parts])[:-1]
    by_fold, labels_by_fold = np.split(probabilities, ends), np.split(labels, ends)
    method: str = problem.settings.method
    if method == "auto":
        log_sizes = np.zeros(len(METHODS))
        for fold, rest in problem.held_out(enough=1000):
            held = by_fold[fold], labels_by_fold[fold], problem.settings.confidence
            log_sizes += [
                _log_size(fit(rest, by_fold[:fold] + by_fold[fold + 1 :]), *held) for fit in METHODS.values()
            ]
        method = list(METHODS)[folds.first_good_enough(log_sizes, problem.rows)]
    return METHODS[method](problem, by_fold)


def _log_size(ordering: LabelOrdering, probabilities: Floats, labels: Ints, confidence: float) -> float:
    values = ordering.values(probabilities, np.arange(len(labels)), labels)
    limits = folds.thresholds_near(values, confidence)[::4, None]
    return float(
        np.mean([np.log(np.maximum(ordering.within(probabilities, t).sum(axis=1), 1).mean()) for t in limits])
    )
