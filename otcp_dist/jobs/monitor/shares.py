"""Sharing out a merge: small windows are packed into one file, and a large one is cut into several."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from otcp_dist.jobs.monitor.assessing import Serving
from otcp_dist.jobs.monitor.merge import Share
from otcp_dist.jobs.monitor.spill import TASK_ROWS, Spill, narrowed
from otcp_dist.store.history import Tail
from otcp_dist.store.record.head import SHARDS, Part

PACKED_ROWS, _PACKED_WINDOWS = 1 << 17, 256
"""A file of several windows is no larger, since a change to one of them rewrites it."""


def plan_shares(
    tail: Tail, window_rows: Mapping[int, int], restated: Collection[int], spills: Sequence[Spill]
) -> tuple[list[Share], list[Part]]:
    """Return the shares for these new rows and restated windows, and the parts that stay as they are."""
    touched = sorted({*window_rows, *restated})
    opened = [part for part in tail.parts if _holds_any(part.windows, touched)]
    untouched = sorted(set(tail.parts) - set(opened), key=lambda part: part.low)
    opened.sort(key=lambda part: part.low)

    rows = Counter({window: window_rows.get(window, 0) for window in touched})
    servings: dict[int, Serving] = {}
    for cell in sorted(tail.cells, key=lambda cell: cell.rows + cell.pending):
        servings[cell.window] = (cell.version, cell.confidence)
        if not cell.sealed and _overlapping(opened, cell.window * SHARDS, (cell.window + 1) * SHARDS):
            rows[cell.window] += cell.rows + cell.pending

    shares = []
    for windows in _packed(rows, untouched):
        first, last = windows[0] * SHARDS, (windows[-1] + 1) * SHARDS
        step = (last - first) // _shards(rows[windows[0]])
        for low in range(first, last, step):
            share = Share(
                low,
                low + step,
                tuple(windows),
                tuple(_overlapping(opened, low, low + step)),
                tuple(narrowed(spills, low, low + step)),
                tuple(window for window in windows if window in restated),
                {window: servings[window] for window in windows if window in servings},
            )
            shares.append(share)
    return shares, untouched


def _packed(rows: Mapping[int, int], untouched: Sequence[Part]) -> Iterator[list[int]]:
    """Yield runs of windows. None reaches across a file that stays, so that no two files overlap."""
    run: list[int] = []
    total = 0
    for window in sorted(rows):
        is_full = total + rows[window] > PACKED_ROWS or len(run) == _PACKED_WINDOWS
        if run and (is_full or _overlapping(untouched, run[-1] * SHARDS, window * SHARDS)):
            yield run
            run, total = [], 0
        run.append(window)
        total += rows[window]
    if run:
        yield run


def _shards(rows: int) -> int:
    shards = 1
    while rows > shards * TASK_ROWS and shards < SHARDS:
        shards *= 2
    return shards


def _overlapping(parts: Sequence[Part], low: int, high: int) -> Sequence[Part]:
    """Return those of some parts, which are in order, that hold any slot of a range."""
    start = bisect.bisect_right(parts, low, key=lambda part: part.high)
    return parts[start : bisect.bisect_left(parts, high, key=lambda part: part.low)]


def _holds_any(windows: range, ordered: Sequence[int]) -> bool:
    return bisect.bisect_left(ordered, windows.start) < bisect.bisect_left(ordered, windows.stop)
