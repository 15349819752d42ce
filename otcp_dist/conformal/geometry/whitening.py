"""An affine change of units that makes the scores round, and that one wild row cannot spoil."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal import folds
from otcp_dist.transport import kernels

_FLOOR = 1e-5
"""The least spread in any direction, as a share of the outputs' own."""
_STEPS = 12


@dataclass(frozen=True)
class Whitening:
    """`point = mixing @ ((score - centre) / scale)`.

    The mixing is symmetric, which keeps each coordinate as close to its own output as it can be.
    """

    centre: Floats
    scale: Floats
    mixing: Floats

    def __call__(self, scores: Floats) -> Floats:
        """Turn (n, d) scores into (d, n) float32 points."""
        return kernels.whiten(scores, self.centre, self.scale, self.mixing)

    def distances(self, scores: Floats) -> Floats:
        return kernels.norms(self(scores), False)

    def invert(self, points: Floats) -> Floats:
        scores: Floats = (self._unmixing @ points).T * self.scale + self.centre
        return scores

    def ball_bounds(self, radii: Floats) -> tuple[Floats, Floats]:
        """Return the (k, d) corners of the boxes around the scores within each distance."""
        # The margin is for the kernel's float32 sums, which cancel when outputs are nearly dependent.
        slack = 1e-5 + 2e-7 * np.sqrt(len(self.scale)) * np.linalg.cond(self.mixing)
        reach = np.outer(radii, self.scale * np.linalg.norm(self._unmixing, axis=1)) * (1 + slack)
        return self.centre - reach, self.centre + reach

    @property
    def log_volume(self) -> float:
        """The volume of scores that maps to a unit volume of points."""
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self._unmixing)[1])

    @property
    def _unmixing(self) -> Floats:
        return np.linalg.inv(self.mixing.astype(np.float64))

    @classmethod
    def scaling(cls, scale: Floats) -> Self:
        return cls(np.zeros(len(scale)), scale, np.eye(len(scale), dtype=np.float32))


def spread(deviations: Floats, centre: Floats | float = 0.0) -> Floats:
    """Return a positive, robust size for each column of deviations."""
    ordered = np.sort(abs(deviations), axis=0)
    # Only the non-zero rows tell the scale of an output that is mostly exact.
    zeros = np.minimum((ordered == 0).sum(axis=0), len(ordered) - 1)
    size = ordered[zeros + (len(ordered) - 1 - zeros) * 9 // 10, np.arange(ordered.shape[1])]
    size = np.maximum(size, 1e-9 * np.abs(centre))
    return np.where(size > 1e-300, size, 1e-9)


def by_covariance(scores: Floats) -> Whitening:
    """Whiten by the mean and covariance of all but the wild rows."""
    return next(_path(scores, 0.5))


def by_size(scores: Floats, confidence: float) -> Whitening:
    """Whiten by about the smallest ellipsoid that covers this share of the scores.

    The search starts from the covariance, and goes only as far as held-out rows gain from it.
    """
    log_sizes = np.zeros(_STEPS)
    turns = folds.turns(len(scores))
    for held in folds.folds(len(scores))[:turns]:
        for step, whitening in enumerate(islice(_path(np.delete(scores, held, axis=0), confidence), _STEPS)):
            radii = folds.thresholds_near(whitening.distances(scores[held]), confidence)
            log_sizes[step] += (whitening.log_volume + scores.shape[1] * np.log(radii + 1e-6).mean()) / turns
    return next(islice(_path(scores, confidence), folds.first_good_enough(log_sizes, len(scores)), None))


def degenerate_outputs(scores: Floats) -> tuple[Bools, Bools]:
    """Return which outputs are constant, and which others are combinations of each other."""
    constant = np.ptp(scores, axis=0) <= 1e-9 * abs(scores).max(axis=0)
    dependent = np.linalg.norm(by_covariance(scores).mixing, axis=1) > 1e3
    return constant, dependent & ~constant


def _path(scores: Floats, confidence: float) -> Iterator[Whitening]:
    """Yield whitenings that give ever more weight to the rows near the ellipsoid's boundary.

    The smallest ellipsoid that covers a share is the one that makes the rows on its boundary round.
    """
    rows, outputs = scores.shape
    median = np.median(scores, axis=0)
    unit = spread(scores - median, median)
    columns = np.clip((scores - median) / unit, -1e11, 1e11).T.copy()
    weights = (abs(columns).max(axis=0) <= max(5, np.sqrt(rows) / 3)) + 1e-30
    width = max(min(confidence, 1 - confidence) * 0.6, 3 * outputs / rows)
    near_boundary = np.exp(-0.5 * np.minimum(((np.arange(rows) / rows - confidence) / width) ** 2, 100))
    while True:
        weights /= weights.sum()
        centre, scale, mixing = _moments(columns, weights)
        whitening = Whitening(median + unit * centre, unit * scale, mixing)
        yield whitening
        distances = whitening.distances(scores).astype(np.float64)
        order = np.argsort(distances)
        typical = distances[order[int(confidence * rows)]] + 1e-6
        pull = near_boundary / np.maximum(distances[order], typical / 3) ** 2
        weights[order] += 0.8 * pull / pull.sum()


def _moments(columns: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    outputs, rows = columns.shape
    centre = columns @ weights
    deviations = columns - centre[:, None]
    covariance = (deviations * weights) @ deviations.T
    scale = np.sqrt(np.maximum(np.diag(covariance), _FLOOR**2))
    # With about as few rows as outputs, correlations are mostly noise.
    trust = 1 - min(1, (outputs / rows) ** 3 * 2) * (rows < 8 * outputs)
    variances, axes = np.linalg.eigh(
        trust * covariance / np.outer(scale, scale) + (1 - trust) * np.eye(outputs)
    )
    mixing = (axes / np.sqrt(np.maximum(variances, _FLOOR**2))) @ axes.T
    return centre, scale, mixing.astype(np.float32)
