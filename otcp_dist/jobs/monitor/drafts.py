"""The usual case, at half the cost: new rows in time order are written at once as the record will keep them.

If nothing else turns out to lie in a draft's windows, it becomes part of the record as it is.
"""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from otcp_dist.jobs.monitor.totals import cells_of_table, with_columns
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import SHARDS, Part
from otcp_dist.store.record.rows import read_part, write_part
from otcp_dist.store.schema.history import ROWS

PACKED_ROWS, _PACKED_WINDOWS = 1 << 17, 256
"""A file of several windows is no larger, since a change to one of them rewrites it."""
LEAST_ROWS = 1 << 15
"""Fewer rows are merged as quickly as they are drafted, and pack better."""


@dataclass(frozen=True)
class Draft:
    part: Part
    first_order: int
    """The order number of its first row. The others follow without a gap."""
    by_id: bool
    cells: Sequence[Cell] = field(compare=False)
    """One for each window, since one version and level served all its rows."""

    def entries(self, folder: Folder) -> pa.Table:
        """Read it back as entries, to be merged after all."""
        rows = read_part(folder, self.part)
        flags = {"by_id": self.by_id, "unseen": True, "again": False}
        columns = {name: np.full(len(rows), flag) for name, flag in flags.items()}
        return with_columns(rows, order=self.first_order + np.arange(len(rows)), **columns)

    def is_alone(self, window_rows: Mapping[int, int], ordered: Sequence[int]) -> bool:
        """Whether it has all of a run's rows from its first window to its last, of the `ordered` ones."""
        windows = self.part.windows
        between = bisect.bisect_left(ordered, windows.stop) - bisect.bisect_left(ordered, windows.start)
        return between == len(self.cells) and all(
            window_rows.get(cell.window) == cell.sized for cell in self.cells
        )


def write_drafts(entries: pa.Table, subjects: Mapping[str, Subject], folder: Folder) -> list[Draft]:
    """Write entries that are distinct, consecutive rows of a file, in the order of their windows."""
    window = entries["window"].to_numpy()
    starts = np.append(0, np.flatnonzero(window[1:] != window[:-1]) + 1)
    windows = window[starts].tolist()
    rows = dict(zip(windows, np.diff(starts, append=len(window)).tolist(), strict=True))
    drafts, start = [], 0
    # The first and the last window may go on in the next part of the table, so each has a file of its own.
    for run in packed(rows, lambda before, after: before == windows[0] or after == windows[-1]):
        own = entries.slice(start, sum(rows[each] for each in run))
        table, cells = cells_of_table(own.select(ROWS.names), subjects)
        part = write_part(folder, table, run[0] * SHARDS, (run[-1] + 1) * SHARDS)
        drafts.append(Draft(part, own["order"][0].as_py(), own["by_id"][0].as_py(), cells))
        start += len(own)
    return drafts


def packed(rows: Mapping[int, int], are_apart: Callable[[int, int], bool]) -> Iterator[list[int]]:
    """Yield runs of windows that can share a file. `are_apart` says of two neighbours that they must not."""
    run: list[int] = []
    total = 0
    for window in sorted(rows):
        is_full = total + rows[window] > PACKED_ROWS or len(run) == _PACKED_WINDOWS
        if run and (is_full or are_apart(run[-1], window)):
            yield run
            run, total = [], 0
        run.append(window)
        total += rows[window]
    if run:
        yield run
