"""The orderings of a row's labels that fit nothing: `lac`, `aps` and `margin`.

Each is computed on a log scale, so that probabilities of 1e-300, and those next to 1, keep their order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.labels.probabilities import (
    Probabilities,
    finite_log,
    log_odds_of,
    pairs_of,
    positive,
)
from otcp_dist.kernels.compiled import kernel

_SLACK = 1e-5
"""A quick bound is loosened by this share, which is well above the rounding of a float32 value."""


class LabelOrdering(ABC):
    """Gives each label of a row a value. A set holds the labels whose value is at most the threshold."""

    method: ClassVar[str]

    def prepared(self, probabilities: Probabilities) -> Probabilities:
        """Return the probabilities that `values` and `within` take, given the classifier's own."""
        return probabilities

    @abstractmethod
    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        """Return a positive float32 for each pair of a row and a label. Pairs of one row are adjacent."""

    @abstractmethod
    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        """Return a quick (n, K) mask that holds at least the labels within the thresholds."""

    def within(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        """Return the (n, K) mask of the labels whose value is at most the threshold, which broadcasts."""
        sets = self.candidates(probabilities, thresholds)
        rows, labels = pairs_of(sets)
        if thresholds.size > 1:
            thresholds = np.broadcast_to(thresholds, sets.shape)[rows, labels]
        beyond = np.flatnonzero(self.values(probabilities, rows, labels) > thresholds.ravel())
        sets[rows[beyond], labels[beyond]] = False
        return sets

    def log_size(self, probabilities: Probabilities, labels: Ints, confidence: float) -> float:
        """Return the mean log size of these rows' sets, at levels near this one. No set counts as empty."""
        values = self.values(probabilities, np.arange(len(labels)), labels)
        thresholds = folds.thresholds_near(values, confidence)[::2, None]
        sizes = [np.maximum(self.within(probabilities, each).sum(axis=1), 1).mean() for each in thresholds]
        return float(np.log(sizes).mean())


@dataclass(frozen=True)
class Lac(LabelOrdering):
    """By the label's probability (Sadinle, Lei and Wasserman, 2019). The value is the log odds against it."""

    method: ClassVar[str] = "lac"

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        return positive(probabilities.log_odds_against(rows, labels))

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        odds = _odds_for(thresholds)
        return probabilities.linear >= (1 - _SLACK) * odds / (1 + odds)


@dataclass(frozen=True)
class Margin(LabelOrdering):
    """By how far the label's logit lies below the best other label's."""

    method: ClassVar[str] = "margin"

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        return positive(probabilities.log_of_best_rival(rows, labels) - probabilities.logs_of(rows, labels))

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        top = probabilities.linear.max(axis=1, keepdims=True)
        found: Bools = probabilities.linear >= top * np.minimum(_odds_for(thresholds), 1)
        return found


@dataclass(frozen=True)
class Aps(LabelOrdering):
    """By the probability of all likelier labels, and half that of the label and any that tie with it.

    It follows Romano, Sesia and Candès (2020). The half stands in for their random share, so that a row
    always gets the same set. That mass crowds just below one half (a label that is nearly sure) and just
    below one (a label that is nearly impossible), so the value measures the way to each on a log scale: from
    0 to 1 for masses below one half, and from 1 upwards for the rest.
    """

    method: ClassVar[str] = "aps"

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        ahead, tied, behind = _masses(probabilities.linear, rows, labels.astype(np.int64))
        lead, left = np.maximum(behind - ahead, 0), 2 * behind + tied
        log_lead, log_left = finite_log(lead), finite_log(left)
        # Where float64 probabilities have run out, a sum's largest term stands for it.
        sure = np.flatnonzero((behind < 1e-300) & (probabilities.linear[rows, labels] > 0.75))
        log_lead[sure] = probabilities.log_of_best_rival(rows[sure], labels[sure])
        impossible = np.flatnonzero(left < 1e-300)
        log_left[impossible] = probabilities.logs_of(rows[impossible], labels[impossible])
        below_half = (behind > ahead) | (ahead == 0)
        values = np.where(below_half, 1 - 1 / (1 - np.minimum(log_lead, 0)), 1 - np.minimum(log_left, 0))
        return values.astype(np.float32)

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        # Labels no likelier than this one hold at most K times its probability.
        left = np.exp(1 - (1 + _SLACK) * np.maximum(thresholds, 1, dtype=np.float64))
        return probabilities.linear >= np.where(left < 1e-300, 0, left / (4 * probabilities.linear.shape[1]))


def _odds_for(thresholds: Floats) -> Floats:
    """Return a little less than the odds for a label whose value is at the threshold."""
    odds = np.exp(-np.maximum(log_odds_of(thresholds * np.float32(1 + _SLACK)), -700))
    return np.where(odds < 1e-300, 0, odds)


@kernel("f8[:, :]", "i8[:]", "i8[:]")
def _masses(probabilities: Array, rows: Array, labels: Array) -> Array:
    """Return the shares of a row's probability that are above a label's, equal to it, and below it."""
    masses = np.empty((3, len(rows)))
    for pair in range(len(rows)):
        own = probabilities[rows[pair], labels[pair]]
        ahead = tied = behind = 0.0
        for other in probabilities[rows[pair]]:
            ahead += other * (other > own)
            tied += other * (other == own)
            behind += other * (other < own)
        total = ahead + tied + behind
        masses[0, pair], masses[1, pair], masses[2, pair] = ahead / total, tied / total, behind / total
    return masses
