"""Even samples of rows, which bound the cost of a backtest and of the gate."""

from functools import partial
from typing import Any

import numpy as np

from otcp_dist.runtime.hashing import even_sample
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.tasks.rows import Rows


def at_most(rows: Rows[Any], count: int) -> Rows[Any]:
    """Return about this many of the rows, in their order."""
    if len(rows) <= count:
        return rows
    return rows.take(even_sample(np.arange(len(rows)), count / len(rows)))


def sample_known(source: Source, share: float, pool: Pool) -> Rows[Any] | None:
    """Gather about this share of the rows with true values, or return None if that leaves none."""
    parts = source.fold(pool, partial(_sample_batch, share))
    if not parts or not sum(map(len, parts)):
        return None
    return Rows.concat(parts)


def _sample_batch(share: float, rows: Rows[Any]) -> list[Rows[Any]]:
    chosen = even_sample(rows.position, share)
    return [rows.take(chosen[rows.known[chosen]])]
