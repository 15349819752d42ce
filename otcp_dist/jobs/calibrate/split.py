"""Which rows are fit rows. The seed and a row's position, block and group decide that, never its score."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.runtime.hashing import LAST_HASH, hashed
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Split:
    """With blocks, the threshold rows are those of the blocks on that side. Without, all but the fit rows."""

    seed: int
    blocks: Blocks | None
    cutoff: int = LAST_HASH
    """Rows whose hash is below this are fitted on, if their block is on that side."""
    group_cutoffs: Mapping[str, int] = field(default_factory=dict)
    """Lower cutoffs, for the groups that cannot spare so many rows."""

    def hashes(self, rows: Rows) -> Ints:
        return hashed(rows.position, self.seed)

    def may_fit(self, rows: Rows) -> Bools:
        """Return the rows that the fit rows are drawn from."""
        return rows.known & self.blocks.on_fit_side(rows) if self.blocks else rows.known

    def is_fit(self, rows: Rows) -> Bools:
        cutoffs = np.array([self.cutoff], np.uint64)
        if self.group_cutoffs:
            group = rows.cases.group
            by_name = [self.group_cutoffs.get(name, self.cutoff) for name in group.names]
            cutoffs = np.array(by_name, np.uint64)[group.codes]
        return self.may_fit(rows) & (self.hashes(rows) < cutoffs)

    def is_threshold(self, rows: Rows) -> Bools:
        return rows.known & ~(self.may_fit(rows) if self.blocks else self.is_fit(rows))
