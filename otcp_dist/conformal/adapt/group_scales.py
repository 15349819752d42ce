"""Each group's own centre and scales, shrunk towards the other groups' where its rows are few."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.geometry.whitening import spread
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy

_MIN_ROWS = 4
_MAX_PULL = 1.5
"""No estimate is shrunk by more standard errors than this, so a group unlike all others keeps its own."""


@dataclass(frozen=True, eq=False)
class KeyTable:
    """Some numbers for each key. The last row serves every key that has none of its own."""

    names: tuple[str, ...]
    rows: Floats

    def __call__(self, keys: Keys) -> Floats:
        places = np.array([self._places.get(name, -1) for name in keys.names], np.intp)
        found: Floats = self.rows[places].T.take(keys.codes, axis=1).T
        return found

    @lazy
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}


@dataclass(frozen=True, eq=False)
class GroupScales:
    """Empirical Bayes estimates with limited translation (Efron and Morris, 1972), robust to wild rows."""

    table: KeyTable
    """The d centres, then the d scales. An unseen group gets those of all rows together."""

    @classmethod
    def fit(cls, keys: Keys, errors: Floats, signed: bool, min_rows: int = _MIN_ROWS) -> Self:
        """Unsigned errors start at zero, and keep that as their centre."""
        median = np.median(errors, axis=0) if signed else np.zeros(errors.shape[1])
        unit = spread(errors - median, median)
        errors = np.clip((errors - median) / unit, -1e100, 1e100)
        everyone = np.zeros(len(errors), np.intp)
        pooled_centre, pooled_scale, _ = _estimates(everyone, errors, signed)
        pooled_scale[pooled_scale == 0] = 1
        names, codes = frequent(keys, min_rows)
        centre, scale = pooled_centre[:0], pooled_scale[:0]
        if names:
            codes, errors = codes[codes >= 0], errors[codes >= 0]
            centre, scale = _shrunk(*_estimates(codes, errors, signed), np.bincount(codes)[:, None])
        centres = median + unit * np.vstack([centre, pooled_centre])
        # The floor keeps a group's scale above the rounding of its own centre.
        scales = np.maximum(unit * np.vstack([scale, pooled_scale]), 1e-9 * abs(centres))
        return cls(KeyTable(names, np.hstack([centres, scales])))

    def frame(self, groups: Keys) -> Frame:
        shift, scale = np.hsplit(self.table(groups), 2)
        return Frame(shift, scale)

    @lazy
    def levels(self) -> KeyTable:
        """The geometric mean of each group's scales, over that of all rows together."""
        logs = np.log(np.hsplit(self.table.rows, 2)[1]).mean(axis=1, keepdims=True)
        return KeyTable(self.table.names, np.exp(logs - logs[-1]))


def frequent(keys: Keys, min_rows: int) -> tuple[tuple[str, ...], Ints]:
    """Return the keys that have so many rows, sorted, and each row's place among them, or else -1."""
    names = tuple(sorted(name for name, count in keys.counts().items() if count >= min_rows))
    places = KeyTable(names, np.append(np.arange(len(names)), -1)[:, None])
    return names, np.asarray(places(keys)[:, 0], np.intp)


def _estimates(codes: Ints, errors: Floats, signed: bool) -> tuple[Floats, Floats, Floats]:
    """Return each group's winsorised mean and mean deviation, and the variance of one row's log deviation."""
    counts = np.bincount(codes)
    starts = counts.cumsum() - counts
    centres, scales = np.zeros((2, len(counts), errors.shape[1]))
    noise = np.empty(errors.shape[1])
    for k, column in enumerate(errors.T):
        if signed:
            ordered = _sorted_within(column, codes)
            centres[:, k] = (ordered[starts + counts // 2] + ordered[starts + (counts - 1) // 2]) / 2
        deviations = column - centres[codes, k]
        # Cap at the 95% quantile of the non-zero rows: they alone tell the scale of a mostly exact output.
        nonzero = np.bincount(codes, deviations != 0).astype(int)
        caps = _sorted_within(abs(deviations), codes)[starts + counts - 1 - nonzero // 20]
        deviations = np.clip(deviations, -caps[codes], caps[codes])
        scales[:, k] = np.bincount(codes, abs(deviations)) / counts
        if signed:
            centres[:, k] += np.bincount(codes, deviations) / counts
            scales[:, k] *= np.sqrt(counts / np.maximum(counts - 1, 1))
        # Capped deviations vary less than their estimate does, and none at all where errors take two values.
        noise[k] = 1.2 * np.var(abs(deviations) / np.maximum(scales[codes, k], 1e-300)) + 0.01
    return centres, scales, noise


def _sorted_within(values: Floats, codes: Ints) -> Floats:
    """Sort by group, and by value within each."""
    by_value = np.argsort(values)
    # NumPy sorts small integers by radix, which is several times faster.
    small_codes = codes[by_value].astype(np.min_scalar_type(codes.max()))
    return values[by_value[np.argsort(small_codes, kind="stable")]]


def _shrunk(centres: Floats, scales: Floats, noise: Floats, counts: Ints) -> tuple[Floats, Floats]:
    """Shrink the groups' overall sizes, the ratios between their outputs, and their centres, each apart."""
    # A group whose errors are all equal is scaled as if one row had erred, as little as in any other group.
    least = np.where(scales > 0, scales, np.inf).min(axis=0)
    least[np.isinf(least)] = 1
    logs = np.log(np.where(scales > 0, scales, least / counts))
    variances = noise / (counts - 1)
    level = logs.mean(axis=1, keepdims=True)
    ratios = _towards_mean(logs - level, variances)
    logs = ratios + _towards_mean(level, variances.mean(axis=1, keepdims=True) / logs.shape[1])
    scales = np.exp(logs)
    return _towards_mean(centres, (1 + noise) * scales**2 / counts), scales


def _towards_mean(estimates: Floats, variances: Floats) -> Floats:
    """Shrink each column as a random-effects model would, fitted as by DerSimonian and Laird (1986)."""
    variances = np.clip(variances, 1e-100, 1e100)
    weights = 1 / variances
    total = weights.sum(axis=0)
    deviations = estimates - np.average(estimates, axis=0, weights=weights)
    excess = (weights * deviations**2).sum(axis=0) - (len(weights) - 1)
    between = np.maximum(excess, 0) / np.maximum(total - (weights**2).sum(axis=0) / total, 1e-12 * total)
    mean = np.average(estimates, axis=0, weights=1 / (variances + between))
    pull, limit = (mean - estimates) * variances / (variances + between), _MAX_PULL * np.sqrt(variances)
    return np.asarray(estimates + np.clip(pull, -limit, limit))
