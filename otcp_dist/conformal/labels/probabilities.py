"""A classifier's output on the linear and on the log scale, whichever of the two it came in."""

from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.kernels.compiled import kernel

BATCH_NUMBERS = 2**17
"""A batch of this many probabilities stays in the CPU's cache."""
LOG_OF_ZERO = -750.0
"""Stands for the log of a probability of zero. The smallest positive float64 has a log of -744.4."""
LOWEST_LOG = -1e29
"""Stands for a logit of minus infinity. Twice this still fits a float32, and the thresholds' range."""
_NEAR_ONE = 1e-6
"""Closer to 1 than this, a probability that was once a float32 says little about what is left of 1."""


class Probabilities:
    """(n, K) class probabilities. Logits keep their logs, which go on where float64 probabilities end."""

    def __init__(self, linear: Floats, logs: Floats | None = None) -> None:
        self.linear = linear
        self._exact_logs = logs

    @classmethod
    def of(cls, outputs: Floats, logits: bool) -> Self:
        """Take a classifier's probabilities as they are, or the softmax of its logits."""
        if not logits:
            return cls(outputs)
        with np.errstate(over="ignore"):
            logs = outputs - outputs.max(axis=1, keepdims=True)
        np.maximum(logs, LOWEST_LOG, out=logs)
        linear = np.exp(logs)
        totals = linear.sum(axis=1, keepdims=True)
        linear /= totals
        logs -= np.log(totals)
        return cls(linear, logs)

    def __len__(self) -> int:
        return len(self.linear)

    def take(self, rows: Array | slice) -> Self:
        if self._exact_logs is None:
            return type(self)(self.linear[rows])
        return type(self)(self.linear[rows], self._exact_logs[rows])

    def errors(self, labels: Ints) -> Floats:
        """Return `one_hot(label) - p`. Its absolute value is the score that is transported."""
        errors: Floats = (labels[:, None] == np.arange(self.linear.shape[1])) - self.linear
        return errors

    def logs(self) -> Floats:
        """Return the (n, K) logs, all finite."""
        if self._exact_logs is None:
            return finite_log(self.linear)
        return self._exact_logs

    def logs_of(self, rows: Ints, labels: Ints) -> Floats:
        """Return the log probability of each pair of a row and a label."""
        if self._exact_logs is None:
            return finite_log(self.linear[rows, labels])
        return self._exact_logs[rows, labels]

    def log_odds_against(self, rows: Ints, labels: Ints) -> Floats:
        """Return `log((1 - p) / p)` for each pair. Near 1, the other classes' sum stands for `1 - p`."""
        rests = _rests(self.linear, rows, labels.astype(np.int64))
        log_rests = finite_log(rests)
        if self._exact_logs is not None:
            vanished = np.flatnonzero(rests < 1e-300)
            log_rests[vanished] = self.log_of_best_rival(rows[vanished], labels[vanished])
        return log_rests - self.logs_of(rows, labels)

    def log_of_best_rival(self, rows: Ints, labels: Ints) -> Floats:
        """Return the log probability of the likeliest other label, for each pair."""
        labels = labels.astype(np.int64)
        if self._exact_logs is None:
            return finite_log(_best_rivals(self.linear, rows, labels))
        return _best_rivals(self._exact_logs, rows, labels)


def finite_log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logs: Floats = np.log(probabilities)
    return np.maximum(logs, LOG_OF_ZERO, out=logs)


def drawn_in(logs: Floats) -> Floats:
    """Draw in logs beyond a probability's range, such as a masked class's -1e9, and keep their order."""
    if not logs.size or (logs.min() >= LOG_OF_ZERO and logs.max() <= -LOG_OF_ZERO):
        return logs
    excess = np.log(np.maximum(abs(logs / LOG_OF_ZERO), 1))
    drawn: Floats = np.clip(logs, LOG_OF_ZERO, -LOG_OF_ZERO) * (1 + excess)
    return drawn


def positive(log_odds: Floats) -> Floats:
    """Map the whole line to positive float32, in order, with the same relative precision at both ends.

    Thresholds are positive float32. This is `exp(asinh(x))`: about `2x` far above 0, `-1 / 2x` far below.

    >>> positive(np.array([-500.0, 0.0, 500.0])).astype(float).round(3).tolist()
    [0.001, 1.0, 1000.001]
    """
    far = abs(log_odds) + np.sqrt(log_odds * log_odds + 1)
    return np.where(log_odds < 0, 1 / far, far).astype(np.float32)


def log_odds_of(values: Floats) -> Floats:
    """Undo `positive`."""
    exact = np.maximum(values, 1e-45, dtype=np.float64)
    log_odds: Floats = (exact - 1 / exact) / 2
    return log_odds


def pairs_of(mask: Bools) -> tuple[Ints, Ints]:
    """Like `np.nonzero`, which is several times slower on a matrix."""
    flat = np.flatnonzero(mask)
    rows = flat // mask.shape[1]
    return rows, flat - rows * mask.shape[1]


@kernel("f8[:, :]", "i8[:]", "i8[:]")
def _rests(probabilities: Array, rows: Array, labels: Array) -> Array:
    rests = np.empty(len(rows))
    for pair in range(len(rows)):
        row, label = probabilities[rows[pair]], labels[pair]
        rest = 1 - row[label]
        if rest < _NEAR_ONE:
            others = 0.0
            for other in range(len(row)):
                if other != label:
                    others += row[other]
            # Rounded probabilities may add up to more than 1. The cap keeps them in the order of their own.
            rest = min(others, _NEAR_ONE)
        rests[pair] = rest
    return rests


@kernel("f8[:, :]", "i8[:]", "i8[:]")
def _best_rivals(matrix: Array, rows: Array, labels: Array) -> Array:
    rivals = np.empty(len(rows))
    first = second = 0.0
    for pair in range(len(rows)):
        if pair == 0 or rows[pair] != rows[pair - 1]:
            first = second = -np.inf
            for entry in matrix[rows[pair]]:
                second = max(second, min(first, entry))
                first = max(first, entry)
        rivals[pair] = second if matrix[rows[pair], labels[pair]] == first else first
    return rivals
