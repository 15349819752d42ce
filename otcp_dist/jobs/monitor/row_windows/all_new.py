"""The usual case, at a fraction of the cost: guess that all of a table's rows are new, and then check it."""

from dataclasses import replace
from functools import partial

import numpy as np

from otcp_dist.jobs.monitor.assessing import Assessed, Assessor
from otcp_dist.jobs.monitor.identity import has_repeats
from otcp_dist.jobs.monitor.spill import Spill, key_ranges, key_slots, narrowed, spill_keys
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.store.history import History
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Part
from otcp_dist.store.record.pages import read_parts
from otcp_dist.store.record.rows import read_part

_KEYS_IN_A_ROW = 8
"""A task can hold this many bare keys for each whole row that it could."""


def assess_as_new(assessor: Assessor, source: Source, history: History, pool: Pool) -> Assessed | None:
    """Assess the rows as the next in the stream. Return None if any is left out, or shares its key."""
    if history.index.stretches:
        return None  # Format 1 kept no keys to check against.
    rows, placed = source.table.rows, history.index.rows_placed
    assessed = replace(assessor, appends_at=placed).over(source.parts, pool)
    if assessed.window_rows.total() != rows:
        return None
    parts = read_parts(history.folder, history.index.pages)
    keys = assessed.keys + pool.map(partial(_recorded_keys, history.folder, assessor.folder.scratch), parts)
    shares = [
        (low, high, narrowed(keys, low, high)) for low, high in key_ranges((rows + placed) // _KEYS_IN_A_ROW)
    ]
    return None if any(pool.map(_has_repeats, [share for share in shares if share[2]])) else assessed


def _recorded_keys(folder: Folder, scratch: str, part: Part) -> Spill:
    return spill_keys(np.sort(read_part(folder, part, ["key"])["key"].to_numpy()), scratch)


def _has_repeats(share: tuple[int, int, list[Spill]]) -> bool:
    low, high, spills = share
    inside = []
    for spill in spills:
        keys = spill.read()["key"].to_numpy()
        inside.append(keys[slice(*np.searchsorted(key_slots(keys), [low, high]))])
    return has_repeats(np.concatenate(inside))
