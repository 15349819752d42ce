"""How a series' scale changes along a path: with the step, and in proportion to powers of the inputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.bands.signals import FORECAST_RATIOS, Signals

_WILD = 15
"""In fitting, an error counts as at most this many times the ninth decile of those that are not zero."""
_LEAST_SHARE = 1e-3
"""Of the mean error. A step that was always exact keeps this much."""
_PATHS_FOR_EACH_TERM = 8
_FITTED_STEPS = 2**16
_FOLDS = 4


@dataclass(frozen=True, eq=False)
class StepScale:
    """`scale = series scale * profile[step] * exp(powers @ ratios)`, which estimates the absolute error."""

    profile: Floats
    powers: Floats
    total_profile: Floats
    """The scale of the total up to each step, as a share of the sum of those steps' scales."""

    def __call__(self, signals: Signals) -> Floats:
        return signals.series_scale * self.profile * _factor(self.powers, signals)

    def of_totals(self, scale: Floats) -> Floats:
        """Turn the steps' (n, H) scales into those of the totals up to them."""
        totals: Floats = scale.cumsum(axis=1) * self.total_profile
        return totals

    @classmethod
    def fit(cls, signals: Signals, error: Floats, blocks: Ints) -> Self:
        """Paths of one block may depend on each other. Blocks are numbered from 0."""
        half = blocks % 2 == 0
        sizes = abs(error) / signals.series_scale
        powers = _fit_powers(signals, sizes / fit_profile(sizes, half), blocks)
        profile = fit_profile(sizes / _factor(powers, signals), half)
        summed = cls(profile, powers, np.ones(len(profile)))(signals).cumsum(axis=1)
        return cls(profile, powers, fit_profile(abs(error.cumsum(axis=1)) / summed, half))


def _factor(powers: Floats, signals: Signals) -> Floats | float:
    terms = [np.float32(power) * ratio for power, ratio in zip(powers, signals.ratios, strict=True) if power]
    # Beyond these limits a float32 overflows.
    return np.exp(np.clip(sum(terms), -80, 80)) if terms else 1.0


def _tamed(sizes: Floats) -> Floats:
    tamed: Floats = np.minimum(sizes, _WILD * np.quantile(sizes[sizes > 0], 0.9, method="lower"))
    return tamed


def fit_profile(sizes: Floats, half: Bools) -> Floats:
    """Return the mean of (n, H) sizes at each step, without the noise. NaN is a gap.

    It is a smooth curve in the log of the step, plus as much of the rest, such as a daily cycle, as two
    halves of the paths agree on.
    """
    known = ~np.isnan(sizes)
    if not (sizes > 0).any():
        return np.ones(sizes.shape[1])
    sizes = np.where(known, _tamed(sizes), 0)
    overall = sizes.sum() / known.sum()

    def log_means(paths: Bools | slice) -> Floats:
        means = sizes[paths].sum(axis=0) / np.maximum(known[paths].sum(axis=0), 1)
        logs: Floats = np.log(np.maximum(means, _LEAST_SHARE * overall))
        return logs

    counts, logs = known.sum(axis=0), log_means(slice(None))
    seen = np.flatnonzero(counts)
    degree = min(3, len(seen) - 1, 1 + len(sizes) // (4 * _PATHS_FOR_EACH_TERM))
    curve = np.polynomial.polynomial.polyfit(np.log1p(seen), logs[seen], degree, w=np.sqrt(counts[seen]))
    # Past the steps that were seen, the curve stays level.
    steps = np.clip(np.arange(len(counts)), seen[0], seen[-1])
    smooth = np.polynomial.polynomial.polyval(np.log1p(steps), curve)
    in_both = known[half].any(axis=0) & known[~half].any(axis=0)
    if in_both.sum() < 2 or len(sizes) < 2 * _PATHS_FOR_EACH_TERM:
        return np.asarray(np.exp(smooth))
    first, second = ((log_means(paths) - smooth)[in_both] for paths in (half, ~half))
    noise, spread = np.var(first - second), np.var(first + second)
    trust = max(1 - noise / spread, 0) if spread > 0 else 0
    profile: Floats = np.exp(smooth + trust * in_both * (logs - smooth))
    return profile


def _fit_powers(signals: Signals, sizes: Floats, blocks: Ints) -> Floats:
    """Use the forecast's ratios, and then the features', only if held-out blocks clearly gain from them."""
    powers = np.zeros(len(signals.ratios))
    paths, steps = np.nonzero(~np.isnan(sizes))
    if len(paths) > _FITTED_STEPS:
        chosen = np.sort(np.random.default_rng(0).choice(len(paths), _FITTED_STEPS, replace=False))
        paths, steps = paths[chosen], steps[chosen]
    y, folds = sizes[paths, steps], blocks[paths] % _FOLDS
    if len(sizes) < 2 * _PATHS_FOR_EACH_TERM or len(np.unique(folds)) < 2 or not y.any():
        return powers
    y = _tamed(y)
    ratios = [np.broadcast_to(ratio, sizes.shape)[paths, steps] for ratio in signals.ratios]
    x = np.column_stack([np.ones(len(y)), *ratios])

    def held_out_losses(terms: int) -> Floats:
        losses = np.empty(len(y))
        for fold in np.unique(folds):
            held = folds == fold
            log_scale = x[held, : terms + 1] @ _regress(x[~held, : terms + 1], y[~held])
            losses[held] = laplace_loss(y[held], log_scale)
        return losses

    best_terms, best_losses = 0, held_out_losses(0)
    for terms in sorted({1, FORECAST_RATIOS, len(powers)}):
        losses = held_out_losses(terms)
        if clearly_lower(losses, best_losses, paths):
            best_terms, best_losses = terms, losses
    powers[:best_terms] = _regress(x[:, : best_terms + 1], y)[1:]
    return powers


def clearly_lower(losses: Floats, others: Floats, paths: Ints) -> bool:
    """Whether the losses are lower by three standard errors. The steps of one path count together."""
    gains = np.bincount(paths, others - losses)[np.unique(paths)]
    return bool(gains.mean() > 3 * gains.std() / np.sqrt(len(gains)))


def laplace_loss(sizes: Floats, log_scale: Floats) -> Floats:
    losses: Floats = sizes * np.exp(-np.clip(log_scale, -30, 30)) + log_scale
    return losses


def _regress(x: Floats, y: Floats) -> Floats:
    """Fit `E[y] = exp(x @ coefficients)`, as a gamma regression does, by Fisher scoring."""
    # The penalty shares the work between columns that say the same, such as an interval's two ends.
    penalty = 10 * np.eye(x.shape[1])
    inverse = np.linalg.inv(x.T @ x + penalty)
    coefficients = np.zeros(x.shape[1])
    for _ in range(30):
        relative = y * np.exp(-np.clip(x @ coefficients, -30, 30))
        step = inverse @ (x.T @ (relative - 1) - penalty @ coefficients)
        largest = abs(x @ step).max()
        coefficients += step / max(largest, 1)
        if largest < 0.01:
            break
    return coefficients
