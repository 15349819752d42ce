"""Better probabilities from a classifier's own, which make smaller sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.labels.orderings import Lac
from otcp_dist.conformal.labels.probabilities import Probabilities, drawn_in

_FLOOR = 0.1
"""The floor under the probabilities, as a share of `1 / K`."""
LEAST_SPREAD = 0.02
"""The scaled logs keep at least this deviation, so that labels far below the floor stay in order."""
_REACH = 40.0
"""The matrix sees a logit no further than this below the row's highest, so that no wild one can steer it."""
_RIDGE = 4.0
"""The precision of each matrix entry's Gaussian prior, for inputs with a deviation of 1."""
_ROWS_A_CLASS = 10
"""With fewer fit rows for each class, a matrix cannot be told from noise."""
_TEMPERATURE_NUMBERS, _MATRIX_NUMBERS = 2**20, 2**17
"""The most probabilities that each fit looks at. They bound its time."""
_MOST_ROWS = 4096


@dataclass(frozen=True)
class Temperature:
    """New logits `log(p) / temperature` (Guo and others, 2017), and two terms that bend that line.

    Many classifiers are far too sure of their unlikely labels, and not of their likely ones. No single
    temperature suits both.
    """

    temperature: float
    floored: float
    """The weight of `log(p + floor)`. It suits a forest, whose zeros are not so much less than one vote."""
    doubly_logged: float
    """The weight of `-log(1 - log(p))`. It suits naive Bayes, whose 1e-100 is not so much less than 1e-10."""

    def __call__(self, probabilities: Probabilities) -> Floats:
        logs = drawn_in(probabilities.logs())
        logits = logs / self.temperature
        if self.floored:
            logits += self.floored * _floored_logs(probabilities)
        if self.doubly_logged:
            logits -= self.doubly_logged * np.log(1 - logs)
        return logits

    @classmethod
    def fit(cls, probabilities: Probabilities, labels: Ints) -> Self:
        """Maximise the likelihood. No weight is negative, so a row's labels stay in order."""
        logs = drawn_in(probabilities.logs())
        terms = np.stack([logs, _floored_logs(probabilities), -np.log(1 - logs)])
        terms -= terms.max(axis=2, keepdims=True)
        spreads = np.maximum(terms.std(axis=(1, 2)), 1e-12)
        flat = terms.reshape(len(terms), -1) / spreads[:, None]

        def loss(weights: Floats) -> tuple[float, Floats]:
            losses, slopes = _losses((weights @ flat).reshape(len(labels), -1), labels)
            return float(losses.mean()), flat @ slopes.ravel() / len(labels)

        weights = minimum(loss, np.ones(3), [(LEAST_SPREAD, None), (0, None), (0, None)]) / spreads
        return cls(float(1 / weights[0]), float(weights[1]), float(weights[2]))


@dataclass(frozen=True)
class MatrixScaling:
    """New logits that are a linear function of all the old ones, after Kull and others (2019).

    It learns which classes the classifier takes for which, and which it predicts too seldom.
    """

    gain: float
    """What a class's own logit is multiplied by."""
    matrix: Floats
    """(K, K): what each class's logit adds to each other's."""
    bias: Floats

    def __call__(self, logits: Floats) -> Floats:
        scaled: Floats = self.gain * logits + _centred(logits) @ self.matrix + self.bias
        return scaled

    @classmethod
    def fit(cls, logits: Floats, labels: Ints) -> Self:
        """Maximise the likelihood of the labels, with a prior that the logits are right as they are."""
        rows, classes = logits.shape
        centred = _centred(logits)
        means, spread = centred.mean(axis=0), max(float(centred.std()), 1e-12)
        inputs = np.column_stack([(centred - means) / spread, np.ones(rows)])
        # The gain bears on every class. In this unit it is about as steep as an entry of the matrix.
        unit = 1 / (spread * np.sqrt(classes))

        def loss(weights: Floats) -> tuple[float, Floats]:
            gain, entries = 1 + unit * weights[0], weights[1:]
            losses, slopes = _losses(gain * logits + inputs @ entries.reshape(-1, classes), labels)
            gradient = np.append(
                unit * np.vdot(slopes, logits), (inputs.T @ slopes).ravel() + _RIDGE * entries
            )
            return float(losses.sum() + _RIDGE / 2 * entries @ entries), gradient

        start = np.zeros(1 + (classes + 1) * classes)
        # A gain of at least a half keeps the order of labels that are beyond the matrix's reach.
        weights = minimum(loss, start, [(-0.5 / unit, None)] + [(None, None)] * (len(start) - 1))
        entries = weights[1:].reshape(-1, classes)
        matrix = entries[:-1] / spread
        return cls(float(1 + unit * weights[0]), matrix, entries[-1] - means @ matrix)


@dataclass(frozen=True)
class Recalibration:
    """A temperature, and then a matrix if there is one."""

    temperature: Temperature
    scaling: MatrixScaling | None = None

    def __call__(self, probabilities: Probabilities) -> Probabilities:
        logits = self.temperature(probabilities)
        if self.scaling is not None:
            logits = self.scaling(logits)
        return Probabilities.of(logits, logits=True)

    def shrinks_sets(self, probabilities: Probabilities, labels: Ints, confidence: float) -> bool:
        """Whether one threshold gives these rows smaller sets with it than without, by more than noise."""
        first = slice(_TEMPERATURE_NUMBERS // probabilities.linear.shape[1])
        given, labels = probabilities.take(first), labels[first]
        log_sizes = [Lac().log_size(each, labels, confidence) for each in (given, self(given))]
        return folds.first_good_enough(np.array(log_sizes), len(labels)) == 1


def fit_recalibration(probabilities: Probabilities, labels: Ints) -> Recalibration | None:
    """Return None if the rows, which are in random order, are too few."""
    rows, classes = probabilities.linear.shape
    if rows < folds.MIN_ROWS:
        return None
    first = slice(min(_TEMPERATURE_NUMBERS // classes, _MOST_ROWS))
    temperature = Temperature.fit(probabilities.take(first), labels[first])
    first = slice(min(_MATRIX_NUMBERS // classes, _MOST_ROWS))
    return Recalibration(
        temperature, _scaling_if_likelier(temperature(probabilities.take(first)), labels[first])
    )


def _scaling_if_likelier(logits: Floats, labels: Ints) -> MatrixScaling | None:
    """Fit a matrix if one raises the likelihood of held-out rows by more than a standard error."""
    if len(labels) < _ROWS_A_CLASS * logits.shape[1]:
        return None
    held, rest = slice(len(labels) // folds.FOLDS), slice(len(labels) // folds.FOLDS, None)
    scaled = MatrixScaling.fit(logits[rest], labels[rest])(logits[held])
    gains = _losses(logits[held], labels[held])[0] - _losses(scaled, labels[held])[0]
    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
        return None
    return MatrixScaling.fit(logits, labels)


def _floored_logs(probabilities: Probabilities) -> Floats:
    logs: Floats = np.log(probabilities.linear + _FLOOR / probabilities.linear.shape[1])
    return logs


def _centred(logits: Floats) -> Floats:
    near: Floats = np.maximum(logits - logits.max(axis=1, keepdims=True), -_REACH)
    near -= near.mean(axis=1, keepdims=True)
    return near


def _losses(logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return each row's negative log likelihood, and its (n, K) gradient in the logits."""
    probabilities, rows = Probabilities.of(logits, logits=True), np.arange(len(labels))
    slopes = probabilities.linear
    slopes[rows, labels] -= 1
    return -probabilities.logs_of(rows, labels), slopes


def minimum(
    loss: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: list[tuple[float | None, None]]
) -> Floats:
    """Minimise a convex loss, which also returns its gradient, as far as matters to the sets."""
    from scipy.optimize import minimize

    options = {"maxiter": 40, "ftol": 1e-5}
    found: Floats = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return found
