"""Worst-slab coverage: the slice of feature space, between two parallel planes, that is covered least."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Bools, Floats

_RANDOM_DIRECTIONS = 100
_BINS = 25
_LEAST_BINS = 5
_LEAST_ROWS = 100


@dataclass(frozen=True)
class Slab:
    direction: Floats
    """Unit weights on the features' quantiles."""
    start: float
    stop: float
    """The slab lies between these quantiles of the weighted sum."""
    rows: int
    coverage: float


def worst_slab(features: Floats, covered: Bools, search: Bools) -> Slab | None:
    """Find the worst slab with a fifth of the `search` rows or more, and measure it on the other rows.

    Measuring where it was found would report the search's luck. Returns None with too few rows.
    """
    if min(search.sum(), (~search).sum()) < _LEAST_ROWS or not features.shape[1]:
        return None
    places = np.array([_quantile_of(column, column[search]) for column in features.T])
    searched, hits = places[:, search], covered[search]
    directions = _directions(searched, hits)
    found = [_worst_range(direction @ searched, hits) for direction in directions]
    best = int(np.argmin([coverage for coverage, _, _ in found]))
    _, low, high = found[best]
    along = directions[best] @ places
    inside = ~search & (along >= low) & (along < high)
    if not inside.any():
        return None
    start, stop = float(np.mean(along < low)), float(np.mean(along < high))
    return Slab(directions[best], start, stop, int(inside.sum()), float(covered[inside].mean()))


def _quantile_of(values: Floats, reference: Floats) -> Floats:
    """Quantiles make slabs free of units and outliers. Missing values sort last."""
    order, quantiles = np.argsort(values), np.empty(len(values))  # A search in order stays in cache.
    quantiles[order] = np.searchsorted(np.sort(reference), values[order]) / len(reference)
    return quantiles


def _directions(places: Floats, covered: Bools) -> Floats:
    """Return each axis, the direction in which coverage changes fastest, and some at random."""
    axes = np.eye(len(places))
    if len(places) == 1:
        return axes
    centred = places - places.mean(axis=1, keepdims=True)
    slope = np.linalg.lstsq(centred.T, covered - covered.mean())[0]
    mixed = np.vstack([slope, np.random.default_rng(0).normal(size=(_RANDOM_DIRECTIONS, len(places)))])
    lengths = np.linalg.norm(mixed, axis=1, keepdims=True)
    return np.vstack([axes, mixed / np.where(lengths > 0, lengths, 1)])


def _worst_range(along: Floats, covered: Bools) -> tuple[float, float, float]:
    """Return the least coverage over ranges `low <= along < high` that are large enough, with their ends."""
    order = np.argsort(along)
    ordered = along[order]
    edges = np.append(ordered[np.arange(_BINS) * len(along) // _BINS], np.inf)
    edges[0] = -np.inf
    rows = np.searchsorted(ordered, edges)
    hits = np.append(0, covered[order].cumsum(dtype=np.float64))[rows]
    between = rows[None, :] - rows[:, None]
    enough = between >= len(along) * _LEAST_BINS // _BINS
    coverage = np.where(enough, (hits[None, :] - hits[:, None]) / np.maximum(between, 1), np.inf)
    low, high = np.unravel_index(coverage.argmin(), coverage.shape)
    return float(coverage[low, high]), float(edges[low]), float(edges[high])
