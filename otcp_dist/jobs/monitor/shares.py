"""Sharing out a merge: small windows are packed into one file, and a large one is cut into several."""

import bisect
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from otcp_dist.jobs.monitor.assessing import Assessed
from otcp_dist.jobs.monitor.drafts import Draft, packed
from otcp_dist.jobs.monitor.merge import Share
from otcp_dist.jobs.monitor.spill import TASK_ROWS, narrowed
from otcp_dist.store.history import Tail
from otcp_dist.store.record.head import SHARDS, Part
from otcp_dist.store.served import Serving


def _adopted(tail: Tail, window_rows: Mapping[int, int], drafts: Sequence[Draft]) -> list[Draft]:
    """Return the drafts whose windows have nothing else, either in the run or in the record."""
    ordered, recorded = sorted(window_rows), sorted({cell.window for cell in tail.cells})
    parts = sorted(tail.parts, key=lambda part: part.low)
    return [
        draft
        for draft in drafts
        if draft.is_alone(window_rows, ordered)
        and not _holds_any(draft.part.windows, recorded)
        and not _overlapping(parts, draft.part.low, draft.part.high)
    ]


def plan_shares(
    tail: Tail, window_rows: Mapping[int, int], restated: Collection[int], assessed: Assessed
) -> tuple[list[Share], list[Part], list[Draft]]:
    """Share out new rows and restated windows. Also return the parts that stay, and the drafts adopted."""
    adopted = _adopted(tail, window_rows, assessed.drafts)
    drafts = set(assessed.drafts) - set(adopted)
    taken = sorted((draft.part for draft in adopted), key=lambda part: part.low)
    touched = [
        window
        for window in sorted({*window_rows, *restated})
        if not _overlapping(taken, window * SHARDS, (window + 1) * SHARDS)
    ]
    opened = sorted(
        (part for part in tail.parts if _holds_any(part.windows, touched)), key=lambda part: part.low
    )
    staying = sorted({*tail.parts, *taken} - set(opened), key=lambda part: part.low)

    rows = Counter({window: window_rows.get(window, 0) for window in touched})
    servings: dict[int, Serving] = {}
    for cell in sorted(tail.cells, key=lambda cell: cell.rows + cell.pending):
        servings[cell.window] = (cell.version, cell.confidence)
        if not cell.sealed and _overlapping(opened, cell.window * SHARDS, (cell.window + 1) * SHARDS):
            rows[cell.window] += cell.rows + cell.pending

    shares = []
    # No run reaches across a file that stays, so that no two files overlap.
    for windows in packed(
        rows, lambda before, after: bool(_overlapping(staying, before * SHARDS, after * SHARDS))
    ):
        first, last = windows[0] * SHARDS, (windows[-1] + 1) * SHARDS
        step = (last - first) // _shards(rows[windows[0]])
        for low in range(first, last, step):
            share = Share(
                low,
                low + step,
                tuple(windows),
                tuple(_overlapping(opened, low, low + step)),
                tuple(narrowed(assessed.spills, low, low + step)),
                tuple(draft for draft in drafts if draft.part.low < last and first < draft.part.high),
                tuple(window for window in windows if window in restated),
                {window: servings[window] for window in windows if window in servings},
            )
            shares.append(share)
    return shares, staying, adopted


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
