"""Better odds for each tag of a row, from the classifier's odds for all of its tags."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.labels.probabilities import drawn_in
from otcp_dist.conformal.labels.recalibration import LEAST_SPREAD, minimum

_FLOOR = 0.01
"""The floor under the probabilities, as a share of `1 / K`."""
_COMPANY_FLOOR = 0.2
"""The floor under a tag's frequency among similar rows, as a share of its mean over all tags."""
_ABSENT_PAIRS = 2**16
"""The regression sees every tag that a row has, and about this many that rows do not have."""


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        probabilities: Floats = 1 / (1 + np.exp(-logits))
    return probabilities


@dataclass(frozen=True)
class TagStatistics:
    """What the fit rows say of each tag."""

    company: Floats
    """(K, K): entry (j, k) is how often tag k is true, among rows where the classifier favours tag j."""
    usual: Floats
    """(K,): the tag's mean floored log odds."""
    shortfall: Floats
    """(K,): the log of how often the tag is true, over how often the classifier expects it."""

    @classmethod
    def of(cls, logits: Floats, tags: Bools) -> Self:
        probabilities = sigmoid(logits)
        shares = _shares(probabilities)
        # A tag that is seldom favoured says little: each is given one more row, without tags.
        company = shares.T @ tags / (shares.sum(axis=0) + 1)[:, None]
        company += _COMPANY_FLOOR * (tags.sum() + 1) / tags.size
        # Five tags are added to both counts, which shrinks a rare tag's ratio towards 1.
        shortfall = np.log((tags.sum(axis=0) + 5) / (probabilities.sum(axis=0) + 5))
        return cls(company, _floored(probabilities).mean(axis=0), shortfall)

    def inputs(self, logits: Floats) -> list[Floats]:
        """Return the regression's inputs. Each broadcasts to (n, K)."""
        probabilities = sigmoid(logits)
        floored = _floored(probabilities)
        return [
            drawn_in(logits),
            floored,
            np.log(_shares(probabilities) @ self.company),
            floored.mean(axis=1, keepdims=True),
            np.log(probabilities.sum(axis=1, keepdims=True) + _FLOOR),
            self.usual[None],
            self.shortfall[None],
            np.ones((1, 1)),
        ]


@dataclass(frozen=True)
class TagModel:
    """One logistic regression for all tags.

    Its inputs are the tag's own odds, how often the tag came with those that the classifier favours in this
    row, how sure the classifier is of the row as a whole, and how it treats the tag in general.
    """

    statistics: TagStatistics
    weights: Floats

    def __call__(self, logits: Floats) -> Floats:
        """Return new (n, K) log odds."""
        return _combined(self.statistics.inputs(logits), self.weights)

    @classmethod
    def fit(cls, logits: Floats, tags: Bools, seed: int) -> tuple[Self, Floats]:
        """Also return each row's log odds as they are without its own fold's tags."""
        rng = np.random.default_rng(seed)
        chance = min(_ABSENT_PAIRS / tags.size, 1.0)
        sampled = tags | (rng.random(tags.shape) < chance)
        by_fold, design = [], []
        # A row's own tags must not be among the statistics that it is predicted from.
        for fold in folds.folds(len(tags)):
            others = TagStatistics.of(np.delete(logits, fold, axis=0), np.delete(tags, fold, axis=0))
            by_fold.append(others.inputs(logits[fold]))
            design.append([each[sampled[fold]] for each in np.broadcast_arrays(*by_fold[-1])])
        counts = np.where(tags[sampled], 1, 1 / chance)
        weights = _logistic_regression(np.hstack(design), tags[sampled], counts)
        held_out = np.concatenate([_combined(inputs, weights) for inputs in by_fold])
        return cls(TagStatistics.of(logits, tags), weights), held_out


def _shares(probabilities: Floats) -> Floats:
    """Scale each row to add up to 1. A row of zeros favours every tag alike."""
    raised = probabilities + 1e-12
    raised /= raised.sum(axis=1, keepdims=True)
    return raised


def _floored(probabilities: Floats) -> Floats:
    floor = _FLOOR / probabilities.shape[1]
    log_odds: Floats = np.log((probabilities + floor) / (1 + floor - probabilities))
    return log_odds


def _combined(inputs: list[Floats], weights: Floats) -> Floats:
    total = np.zeros(inputs[0].shape)
    for each, weight in zip(inputs, weights, strict=True):
        total += weight * each
    return total


def _logistic_regression(inputs: Floats, targets: Bools, counts: Floats) -> Floats:
    """Return the weights of (f, n) inputs, the last one constant. Column i stands for `counts[i]` pairs."""
    means, spreads = inputs.mean(axis=1), inputs.std(axis=1)
    means[-1] = 0
    spreads[spreads < 1e-9] = 1
    standard = (inputs - means[:, None]) / spreads[:, None]
    positives = float(counts @ targets)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits = weights @ standard
        # A weak prior keeps the weights finite when the classifier is never wrong.
        total = counts @ (np.logaddexp(0, logits) - targets * logits) + weights @ weights / 20
        gradient = standard @ (counts * (sigmoid(logits) - targets)) + weights / 10
        return float(total / positives), gradient / positives

    start = np.zeros(len(inputs))
    start[-1] = np.log(positives / counts.sum())
    # The tag's own odds may never count against it.
    bounds: list[tuple[float | None, None]] = [(LEAST_SPREAD, None), (0, None)]
    bounds += [(None, None)] * (len(inputs) - 2)
    weights: Floats = minimum(loss, start, bounds) / spreads
    weights[-1] -= weights @ means
    return weights
