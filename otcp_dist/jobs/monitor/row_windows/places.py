"""Windows that count rows: a row that is in the record keeps its window, and new rows follow the last.

Only its key says whether a row is new, so the keys of the table are matched with all those in the record.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Bools, Ints
from otcp_dist.jobs.monitor.assessing import Assessor
from otcp_dist.jobs.monitor.feed import positions_of
from otcp_dist.jobs.monitor.identity import Identities, best, numbered
from otcp_dist.jobs.monitor.merge import as_entries
from otcp_dist.jobs.monitor.row_windows.stretches import Replayed, replayed_stretches
from otcp_dist.jobs.monitor.spill import Spill, key_ranges, narrowed, read_keys, read_positions, spill_by_key
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.store.history import History
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Part
from otcp_dist.store.record.pages import read_parts
from otcp_dist.store.record.rows import read_part
from otcp_dist.store.record.spans import within

_NEW = -1
"""The window of a row that has no place yet."""
_BLOCK = 1 << 16
"""New rows are counted in blocks of this many positions, so that a batch can number its own."""
_COLUMNS = ["key", "by_id", "content", "known", "order", "window", "unseen"]


@dataclass(frozen=True)
class Places:
    windows: Windows
    spills: Sequence[Spill]
    """The position, window and copy number of each row that is to be assessed."""
    starts: Ints
    """The number in the stream of each block's first new row, and last that of the row after them all."""

    @property
    def end(self) -> int:
        return int(self.starts[-1])

    def __call__(self, positions: Ints) -> tuple[Bools, Ints, Ints]:
        """Return which of some rows are kept, and their windows and copy numbers."""
        first, last = int(positions.min()) // _BLOCK, int(positions.max()) // _BLOCK
        placed = read_positions(self.spills, first * _BLOCK, (last + 1) * _BLOCK)
        if placed is None:
            return np.zeros(len(positions), bool), positions, positions
        position, window = placed["position"].to_numpy(), placed["window"].to_numpy()
        is_new = window == _NEW
        window = np.where(is_new, self.windows.index(self.starts[first] + np.cumsum(is_new) - 1), window)
        found = np.searchsorted(position, positions).clip(max=len(position) - 1)
        return position[found] == positions, window[found], placed["copy"].to_numpy()[found]


def find_places(
    assessor: Assessor, source: Source, history: History, pool: Pool
) -> tuple[Places, Counter[str]]:
    """Return the places of a table's rows, and how many were left out as calibrated on."""
    replayed = replayed_stretches(source, history.index.stretches, pool)
    spills = pool.fold(partial(_table_keys, assessor, replayed), source.parts)
    parts = read_parts(history.folder, history.index.pages)
    if parts:
        spills += pool.fold(partial(_recorded_keys, history.folder, assessor.folder.scratch), parts)
    ranges = key_ranges(source.table.rows + history.index.rows_placed)
    shares = [(low, high, narrowed(spills, low, high)) for low, high in ranges]
    blocks = source.table.rows // _BLOCK + 1
    results = pool.map(
        partial(_place, assessor.folder.scratch, blocks), [share for share in shares if share[2]]
    )
    new = sum((each for _, each, _ in results), np.zeros(blocks, np.int64))
    starts = history.index.rows_placed + np.append(0, np.cumsum(new))
    places = Places(history.windows, [spill for placed, _, _ in results for spill in placed], starts)
    return places, Counter(calibrated=sum(left_out for _, _, left_out in results), kept=replayed.edges[-1])


def _table_keys(assessor: Assessor, replayed: Replayed, part: Any) -> list[Spill]:
    def tables() -> Iterator[pa.Table]:
        for batch in filter(len, assessor.read(part)):
            for rows, (version, _) in assessor.servings(batch):
                identities = Identities.of(rows, assessor.layout, assessor.order(rows.position))
                unseen = assessor.may_count(assessor.versions[version], rows)
                clock = replayed.clock(rows.position)
                window = np.where(clock < 0, _NEW, assessor.windows.index(clock))
                table = pa.table(vars(identities) | {"window": window, "unseen": unseen})
                yield table.filter(~within(assessor.sealed, clock))

    return spill_by_key(tables(), assessor.folder.scratch)


def _recorded_keys(folder: Folder, scratch: str, part: Part) -> list[Spill]:
    recorded = read_part(folder, part, ["key", "copy", "content", "known", "window"])
    return spill_by_key([as_entries(recorded).select(_COLUMNS)], scratch)


def _place(scratch: str, blocks: int, share: tuple[int, int, list[Spill]]) -> tuple[list[Spill], Ints, int]:
    """Return the places of one range of keys, each block's count of new rows, and the rows left out."""
    low, high, spills = share
    table = read_keys(spills, low, high)
    identities = Identities.of_table(table)
    copies, order, is_new = identities.copies(), identities.order, identities.order >= 0
    numbers = numbered(identities.key, copies)
    # A row stands where its latest values first came.
    latest = best(numbers, is_new * (1 + identities.known), order)
    entries = best(numbers, is_new & (identities.content == identities.content[latest][numbers]), -order)
    window = table["window"].to_numpy()[best(numbers, ~is_new, -order)]
    counts = table["unseen"].to_numpy()[best(numbers, ~is_new, -order)]
    kept = is_new[entries] & counts
    position = positions_of(order[entries[kept]])
    placed = pa.table({"position": position, "window": window[kept], "copy": copies[entries[kept]]})
    new = np.bincount(position[window[kept] == _NEW] // _BLOCK, minlength=blocks)
    calibrated = int((identities.known & ~counts[numbers]).sum())
    return [Spill.write_in_order(placed, position, scratch)] if len(placed) else [], new, calibrated
