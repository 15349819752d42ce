"""An affine change of units that makes the scores round, and that one wild row cannot spoil."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal import folds
from otcp_dist.transport import far, kernels

_FLOOR = 1e-5
"""The least spread in any direction, as a share of the outputs' own. Float32 resolves little less."""
_ROUNDING = 1e-12
"""Scores that differ by less than this share of their size differ only by rounding."""
_NO_SPREAD = 1e-9
"""The spread given to a constant output, as a share of its size: room for later rows' rounding."""
_STEPS = 12
"""After this many steps towards the smallest ellipsoid, the covariance has a thousandth of the weight."""
_ROWS_PER_OUTPUT = 8
"""With fewer, a plain covariance is so noisy that it costs more size than its correlations gain."""
_DOUBT = 2.0
"""With few rows, an estimate is dropped unless its square is this many times its variance."""


@dataclass(frozen=True)
class Whitening:
    """`point = mixing @ ((score - centre) / scale)`. A point's norm is the score's distance."""

    centre: Floats
    """(d,)"""
    scale: Floats
    """(d,), in float64, so that scores may have any units."""
    mixing: Floats
    """(d, d) float32. It is symmetric, which keeps each coordinate as close to its own output as it can be
    (Kessy, Lewin and Strimmer, arXiv:1512.00809)."""

    @classmethod
    def scaling(cls, scale: Floats) -> Self:
        """Change the units, and nothing else."""
        return cls(np.zeros(len(scale)), scale, np.eye(len(scale), dtype=np.float32))

    def __call__(self, scores: Floats) -> Floats:
        """Turn (n, d) scores into (d, n) float32 points."""
        return kernels.whiten(scores, self.centre, self.scale, self.mixing)

    def distances(self, scores: Floats) -> Floats:
        return kernels.norms(self(scores), False)

    def invert(self, points: Floats) -> Floats:
        """Turn (d, n) points into (n, d) scores."""
        scores: Floats = (self.unmixing @ points).T * self.scale + self.centre
        return scores

    def ball_bounds(self, radii: Floats) -> tuple[Floats, Floats]:
        """Return the (k, d) corners of the boxes around the scores within each distance."""
        reach = far.deviations(np.outer(radii, self._half_widths), self.scale)
        return self.centre - reach, self.centre + reach

    @cached_property
    def log_volume(self) -> float:
        """The volume of scores that maps to a unit volume of points."""
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self.unmixing)[1])

    @cached_property
    def unmixing(self) -> Floats:
        return np.linalg.inv(self.mixing.astype(np.float64))

    @cached_property
    def _half_widths(self) -> Floats:
        """How far the unit ball reaches along each output, in units of `scale`."""
        # The margin is for the kernel's float32 sums, which cancel when outputs are nearly dependent.
        margin = 1e-5 + 2e-7 * np.sqrt(len(self.scale)) * np.linalg.cond(self.mixing)
        half_widths: Floats = np.linalg.norm(self.unmixing, axis=1) * (1 + margin)
        return half_widths


def spread(deviations: Floats, centre: Floats | float = 0.0) -> Floats:
    """Return a positive, robust size for each column: the 90th percentile of its non-zero deviations.

    >>> spread(np.array([[0.0, 1e-300], [0.0, -3e-300], [5.0, 3e-300]])).tolist()
    [5.0, 3e-300]
    """
    ordered = np.sort(abs(deviations), axis=0)
    rows, columns = ordered.shape
    # Only the non-zero rows tell the scale of an output that is mostly exact.
    zeros = np.minimum((ordered == 0).sum(axis=0), rows - 1)
    size = ordered[zeros + (rows - 1 - zeros) * 9 // 10, np.arange(columns)]
    size = np.where(size > _ROUNDING * np.abs(centre), size, _NO_SPREAD * np.abs(centre))
    # A column of zeros has no units of its own, so it borrows the smallest that there are.
    borrowed = size[size > 0].min() if size.any() else 1.0
    size = np.where(size > 0, size, _NO_SPREAD * borrowed)
    return _invertible(size)


def by_scale(scores: Floats) -> Whitening:
    """Divide scores that are never negative by their spread, which leaves zero where it is."""
    scale, seen = spread(scores), scores.any(axis=0)
    if has_few_rows(scores) and seen.any():
        # A score that is zero in these few rows need not be so in the next, which would then decide all.
        scale[~seen] = np.exp(np.log(scale[seen]).mean())
    return Whitening.scaling(scale)


def by_covariance(scores: Floats) -> Whitening:
    """Whiten by the mean and covariance of all but the wild rows."""
    if has_few_rows(scores):
        return _by_shrunk_covariance(scores)
    return next(towards_smallest(scores, 0.5))


def by_size(scores: Floats, confidence: float) -> Whitening:
    """Whiten by about the smallest ellipsoid that covers this share of the scores.

    The search starts from the covariance, and goes only as far as held-out rows gain from it.
    """
    rows, outputs = scores.shape
    if has_few_rows(scores):
        return _by_shrunk_covariance(scores)
    if outputs == 1:  # There is no shape to find. A Gaussian's spread is 1.645 standard deviations.
        median = np.median(scores, axis=0)
        return replace(Whitening.scaling(_invertible(spread(scores - median, median) / 1.645)), centre=median)
    log_sizes = np.zeros(_STEPS)
    turns = folds.turns(rows)
    for held in folds.folds(rows)[:turns]:
        path = towards_smallest(np.delete(scores, held, axis=0), confidence)
        for step, whitening in enumerate(islice(path, _STEPS)):
            radii = folds.thresholds_near(whitening.distances(scores[held]), confidence)
            log_sizes[step] += log_ellipsoid_sizes(whitening, radii).mean() / turns
    steps = folds.first_good_enough(log_sizes, rows)
    return next(islice(towards_smallest(scores, confidence), steps, None))


def log_ellipsoid_sizes(whitening: Whitening, radii: Floats) -> Floats:
    """Return the log volume within each distance, over that of the unit ball."""
    # If the rows tie at the centre, their radius is zero.
    log_sizes: Floats = whitening.log_volume + len(whitening.scale) * np.log(radii + 1e-6)
    return log_sizes


def is_flat(whitening: Whitening, scores: Floats) -> bool:
    """Whether the whitening has flattened an output that is mostly exact, and not constant."""
    # No other output's scale is near the floor. A constant one's is, but its range is smaller still.
    median = np.median(scores, axis=0)
    at_floor = whitening.scale <= 2 * _FLOOR * spread(scores - median, median)
    return bool((at_floor & (np.ptp(scores, axis=0) > whitening.scale)).any())


def has_few_rows(scores: Floats) -> bool:
    """Whether the (n, d) scores are too few for their covariance to be taken as it is."""
    rows, outputs = scores.shape
    return bool(rows < max(folds.MIN_ROWS, _ROWS_PER_OUTPUT * outputs))


def degenerate_outputs(scores: Floats) -> tuple[Bools, Bools]:
    """Return which outputs are constant, and which others are combinations of each other."""
    constant = np.ptp(scores, axis=0) <= _ROUNDING * abs(scores).max(axis=0)
    if scores.shape[1] == 1:
        return constant, np.zeros(1, bool)
    # A row of the mixing is this long only if the other outputs explain all but a millionth of a variance.
    dependent = np.linalg.norm(by_covariance(scores).mixing, axis=1) > 1e3
    return constant, dependent & ~constant


def towards_smallest(scores: Floats, confidence: float) -> Iterator[Whitening]:
    """Yield whitenings that give ever more weight to the rows near the ellipsoid's boundary.

    The smallest ellipsoid that covers a share is the one that makes the rows on its boundary round.
    """
    rows, outputs = scores.shape
    median, unit, columns = _standardised(scores, confidence)
    weights = _tame(columns) + 1e-30
    centre, scale, correlation = _moments(columns, weights)
    whitening = _whitening(median + unit * centre, unit * scale, correlation)
    yield whitening

    # The band of ranks that counts as the boundary holds a few rows for each output at least.
    band = max(min(confidence, 1 - confidence) * 0.6, 3 * outputs / rows)
    near_boundary = np.exp(-0.5 * np.minimum(((np.arange(rows) / rows - confidence) / band) ** 2, 100))
    exact = _exact_rows(columns, confidence)
    weights *= exact + 1e-30
    while True:
        distances = whitening.distances(scores).astype(np.float64)
        order = np.argsort(distances)
        boundary = distances[order[int(confidence * rows)]] + 1e-6
        # Each row pulls by its direction alone, unless it is so near the centre that it has none.
        pull = near_boundary / np.maximum(distances[order], boundary / 3) ** 2
        weights /= weights.sum()
        pull *= exact[order] + 1e-30
        weights[order] += 0.8 * pull / pull.sum()  # A full step would oscillate.
        centre, scale, correlation = _moments(columns, weights)
        whitening = _whitening(median + unit * centre, unit * scale, correlation)
        yield whitening


def _by_shrunk_covariance(scores: Floats) -> Whitening:
    """Start from a ball around zero, and take each estimate only as far as it stands out from its noise.

    These are James and Stein's estimates, and for correlations Schäfer and Strimmer's (2005).
    """
    median, unit, columns = _standardised(scores, 0.5)
    weights = _tame(columns) + 1e-30
    rows, outputs = weights.sum().clip(2), len(columns)
    mean, scale, correlation = _moments(columns, weights)

    # The mean's distance from zero, in standard deviations. A single estimate needs twice the doubt.
    bias = (median / unit + mean) / scale
    kept = _share_kept(bias**2, 2 / rows)
    centre = kept * (median + unit * mean)
    log_scales = np.log(unit) + np.log(scale) + np.log1p(((1 - kept) * bias) ** 2) / 2

    # An output that is constant in these few rows need not be so in the next, which would then decide all.
    varies = scale > _FLOOR
    if varies.any():
        # Likewise, one that is mostly exact is scaled by its other rows, and is as uncertain as they are few.
        telling = np.clip((columns != 0) @ weights + 1, 2, rows)
        log_scales += np.log(rows / telling) / 2
        variance = (1 / (2 * telling) + 3 / telling**2).mean()
        common = log_scales[varies].mean()
        differences = np.where(varies, log_scales - common, 0)
        log_scales = common + differences * _share_kept((differences**2).sum(), (outputs - 1) * variance)

    pairs = correlation[np.triu_indices(outputs, 1)]
    trust = _share_kept((pairs**2).sum(), ((1 - pairs**2) ** 2).sum() / rows)
    return _whitening(centre, np.exp(log_scales), trust * correlation + (1 - trust) * np.eye(outputs))


def _share_kept(squares: Floats, variance: float) -> Floats:
    kept: Floats = 1 - _DOUBT * variance / np.maximum(squares, _DOUBT * variance + 1e-30)
    return kept


def _standardised(scores: Floats, confidence: float) -> tuple[Floats, Floats, Floats]:
    """Return the median, a unit, and the (d, n) scores in those terms."""
    median = np.median(scores, axis=0)
    unit = spread(scores - median, median)
    if confidence > 0.9:
        # The rows that must be covered may be wild by the others' unit. They must not be far.
        unit = np.maximum(unit, 1e-6 * np.quantile(abs(scores - median), confidence, axis=0))
    return median, unit, far.standardised(scores, median, unit).T.copy()


def _tame(columns: Floats) -> Floats:
    """Return 1 for each row but the wild ones: those that could add over a tenth to a variance."""
    limit = max(5, np.sqrt(columns.shape[1]) / 3)
    tame: Floats = (abs(columns).max(axis=0) <= limit).astype(np.float64)
    return tame


def _exact_rows(columns: Floats, confidence: float) -> Bools:
    """Return the rows that the smallest ellipsoid is made for: it is flat in outputs that are mostly exact.

    Outputs are flattened, the most exact first, while clearly more rows remain than must be covered.
    """
    rows = columns.shape[1]
    # Three standard errors of the difference between the fit rows' share and as many threshold rows'.
    needed = confidence + 3 * np.sqrt(2 * confidence * (1 - confidence) / rows)
    at_median = columns == 0
    kept = np.ones(rows, bool)
    for exact in at_median[np.argsort(-at_median.sum(axis=1))]:
        if (kept & exact).mean() < needed:
            break
        kept &= exact
    return kept


def _moments(columns: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weighted means, standard deviations and correlations."""
    weights = weights / weights.sum()
    centre = columns @ weights
    deviations = columns - centre[:, None]
    covariance = (deviations * weights) @ deviations.T
    scale = np.sqrt(np.maximum(np.diag(covariance), _FLOOR**2))
    correlation = covariance / np.outer(scale, scale)
    np.fill_diagonal(correlation, 1)
    return centre, scale, correlation


def _whitening(centre: Floats, scale: Floats, correlation: Floats) -> Whitening:
    variances, axes = np.linalg.eigh(correlation)
    mixing = (axes / np.sqrt(np.maximum(variances, _FLOOR**2))) @ axes.T
    return Whitening(centre, _invertible(scale), mixing.astype(np.float32))


def _invertible(scale: Floats) -> Floats:
    """Raise a scale whose reciprocal would overflow."""
    return np.maximum(scale, np.finfo(np.float64).smallest_normal)
