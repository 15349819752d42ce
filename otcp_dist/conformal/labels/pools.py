"""A threshold for each class: how a class's rows are split, and how thin classes are pooled.

Pooling classes whose scores are alike follows Ding and others (2023), "Class-conditional conformal prediction
with many classes".
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.thresholds.order_statistics import rows_needed

FIT_ROWS = 2500
"""About as many as a temperature and a matrix need. Beyond that, the classes' thresholds need them more."""
_MISSES_IN_A_POOL = 5
"""A pool has about this many threshold rows beyond its threshold, so that the threshold is steady."""
_MOST_POOLS = 20


def fit_rows_by_class(counts: Ints, confidence: float, wanted: int) -> Ints:
    """Return how many of each class's rows are fit rows, if the method itself wants about so many in all."""
    needed = rows_needed(confidence)
    thin = counts < needed
    fit_rows = np.zeros_like(counts)
    if wanted:
        share = min(wanted / counts.sum(), 0.5)
        fit_rows[~thin] = [_fit_rows(int(count), share, confidence) for count in counts[~thin]]
    # Thin classes give half of their rows, if the others are enough for several pools.
    if _pools(int(counts[thin].sum()) // 2, needed) > 1:
        # Odd counts round up and down in turn, so that a pool's threshold rows have its mix of classes.
        odd = counts[thin] % 2
        fit_rows[thin] = counts[thin] // 2 + odd * (odd.cumsum() % 2 == 0)
    return fit_rows


def _fit_rows(count: int, share: float, confidence: float) -> int:
    """Leave about this share for the fit, and a number of threshold rows that wastes no coverage.

    At 0.9, 39 threshold rows cover 36 / 40, but 38 cover 36 / 39, which takes larger sets.

    >>> _fit_rows(50, 0.2, 0.9), _fit_rows(50, 0.05, 0.9), _fit_rows(9, 0.5, 0.9)
    (11, 1, 0)
    """
    miss_rate = 1 - Fraction(str(confidence))
    misses = min(round((count * (1 - share) + 1) * miss_rate), int(count * miss_rate))
    threshold_rows = -(-max(misses, 1) // miss_rate) - 1
    # At high levels that number can be far too few: a class never gives up more than half of its rows.
    return min(count - threshold_rows, count // 2)


def pool_classes(
    names: Sequence[str], threshold_rows: Ints, values: Floats, labels: Ints, confidence: float
) -> tuple[tuple[str, ...], Ints]:
    """Return the groups' names, and each class's group. `values` and `labels` are those of the fit rows."""
    needed = rows_needed(confidence)
    hardness = _hardness(values, labels, len(names))
    pooled = threshold_rows < needed
    pools = _pools(int(threshold_rows[pooled].sum()), needed) if len(labels) else 1
    if pooled.any() and not pooled.all() and threshold_rows[pooled].sum() < needed:
        # Even together they are too few. They join the hardest class, as rare classes are seldom easy.
        own = np.flatnonzero(~pooled)
        pooled[own[np.lexsort((threshold_rows[own], -hardness[own]))[0]]] = True
    members = np.flatnonzero(pooled)
    members = members[np.argsort(hardness[members], kind="stable")]
    rows = threshold_rows[members]
    groups = np.empty(len(names), np.int32)
    groups[~pooled] = np.arange(np.count_nonzero(~pooled))
    # No thin class has as many rows as a pool needs, so equal cuts of the running count leave none short.
    before = rows.cumsum() - rows
    groups[members] = np.count_nonzero(~pooled) + np.minimum(before * pools // max(rows.sum(), 1), pools - 1)
    own_names = [name for name, shared in zip(names, pooled, strict=True) if not shared]
    return (*own_names, *_pool_names(pools if pooled.any() else 0, own_names)), groups


def _pools(threshold_rows: int, needed: int) -> int:
    return int(np.clip(threshold_rows // (_MISSES_IN_A_POOL * (needed + 1)), 1, _MOST_POOLS))


def _hardness(values: Floats, labels: Ints, classes: int) -> Floats:
    """Return the mean rank, from 0 to 1, of each class's values among all of them."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
    sums = np.bincount(labels, ranks / max(len(values), 1), classes)
    # One middling row is added to each class, so that a single row does not place it at either end.
    hardness: Floats = (sums + 0.5) / (np.bincount(labels, minlength=classes) + 1)
    return hardness


def _pool_names(pools: int, taken: Sequence[str]) -> list[str]:
    """Number the pools from the easiest to the hardest, under a word that no class uses."""
    word = "pool"
    while any(name.startswith(f"{word} ") for name in taken):
        word += "*"
    return [f"{word} {number + 1}" for number in range(pools)]
