"""Spans of time, as the sorted clock values at which they start and stop, alternately."""

from collections.abc import Iterable, Sequence

import numpy as np

from otcp_dist.arrays import Bools, Ints


def spans_of(ranges: Iterable[Sequence[int]]) -> Ints:
    """Join ranges, each from its start up to but not including its stop.

    >>> spans_of([(5, 7), (0, 2), (1, 3)])
    array([0, 3, 5, 7])
    """
    edges: list[int] = []
    for start, stop in sorted(map(tuple, ranges)):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], stop)
        else:
            edges += [start, stop]
    return np.array(edges, np.int64)


def within(spans: Ints, clock: Ints) -> Bools:
    if not len(spans):
        return np.zeros(len(clock), bool)
    return (np.searchsorted(spans, clock, "right") % 2).astype(bool)


def without(spans: Ints, removed: Ints) -> Ints:
    """
    >>> without(np.array([0, 10]), np.array([3, 5]))
    array([ 0,  3,  5, 10])
    """
    edges = np.union1d(spans, removed)
    inside = within(spans, edges) & ~within(removed, edges)
    return edges[np.diff(inside, prepend=False)]
