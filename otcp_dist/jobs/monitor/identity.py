"""When two deliveries are the same row, and which of them counts.

A row is known by its id and its time. Without an id it is known by its time, group and predictions, and
rows of one file that agree in those are told apart as numbered copies.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.columnar import Columnar
from otcp_dist.jobs.monitor.hashes import absorb, id_hashes
from otcp_dist.kernels.compiled import kernel
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

POSITION_BITS = 40
"""An order number holds a row's position in these low bits, and above them how new its file is."""
RECORDED = -(1 << POSITION_BITS)
"""Rows in the record are numbered from here: they are one file, which came before all others."""


@dataclass(frozen=True, eq=False)
class Identities(Columnar):
    """What tells each of some delivered rows from the others."""

    key: Ints
    """A 64-bit hash. Among a billion rows in one window, the chance that any two collide is 3%."""
    by_id: Bools
    content: Ints
    """A 32-bit hash of the key, the predictions and the true values."""
    known: Bools
    order: Ints
    """Larger for a row that came later."""

    def __len__(self) -> int:
        return len(self.key)

    @classmethod
    def of(cls, rows: Rows[Any], layout: Layout, order: Ints) -> Self:
        predicted, true = layout.task.contents(rows.cases)
        named: list[Array] = []
        if layout.id:
            named.append(id_hashes(rows.id))
        elif layout.group:
            group = rows.cases.group
            named.append(id_hashes(pa.array(group.names, pa.string()))[group.codes])
        if rows.time is not None:
            named.append(rows.time)
        name = absorb(np.zeros(len(rows), np.uint64), named)
        with_predictions = absorb(name, predicted)
        content = absorb(with_predictions, true)
        if layout.id and rows.time is not None:
            key = name
        elif layout.predictions:
            # An id with no time may be a row number, which starts again in each file.
            key = with_predictions
        else:
            key = content  # Ready scores have nothing but their true values.
        # A pending row has errors of zero, and so may one whose true values have come.
        content = content.astype(np.uint32) ^ rows.known
        return cls(key, np.full(len(rows), bool(layout.id)), content, rows.known, order)

    @classmethod
    def of_table(cls, table: pa.Table) -> Self:
        return cls(*(table[name].to_numpy() for name in ("key", "by_id", "content", "known", "order")))

    def copies(self) -> Ints:
        """Number the rows that share a key but have no id, so that key and copy together name a row.

        A row keeps its number in every delivery: one with true values by those, and a pending one by its
        place among its equals. A key that never occurs twice in a file is one row, whatever its values.
        """
        copies = np.zeros(len(self), np.uint32)
        if self.by_id.all():
            return copies
        candidates = np.flatnonzero(np.isin(self.key, self.key[~self.by_id]))
        candidates = candidates[np.argsort(self.order[candidates], kind="stable")]
        key, file = self.key[candidates], self.order[candidates] >> POSITION_BITS
        tied = candidates[np.isin(key, key[occurrences(key, file) > 0])]

        # Rows with true values come first, so that they hold the lowest numbers.
        tied = tied[np.argsort(~self.known[tied], kind="stable")]
        copies[tied] = occurrences(self.key[tied], self.order[tied] >> POSITION_BITS)
        known = tied[self.known[tied]]
        key, content = self.key[known], self.content[known]
        same = numbered(key, content, occurrences(key, content, self.order[known] >> POSITION_BITS))
        _, firsts = np.unique(same, return_index=True)
        by_arrival = np.sort(firsts)
        copies[known[by_arrival]] = occurrences(key[by_arrival])
        copies[known] = copies[known[firsts]][same]
        return copies


def has_repeats(values: Array) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def numbered(*columns: Array) -> Ints:
    """Number the distinct combinations of some integer columns from 0, in order of first appearance.

    >>> numbered(np.array([7, 5, 7, 7]), np.array([0, 0, 0, 1]))
    array([0, 1, 0, 2])
    """
    hashes = absorb(np.zeros(len(columns[0]), np.uint64), [column.astype(np.int64) for column in columns])
    numbers: Ints = pc.dictionary_encode(pa.array(hashes)).indices.to_numpy().astype(np.int64)
    return numbers


def occurrences(*columns: Array) -> Ints:
    """Return how many earlier rows agree with each row in all these columns.

    >>> occurrences(np.array([7, 5, 7, 7]))
    array([0, 0, 1, 2])
    """
    numbers = numbered(*columns)
    counts, together = np.bincount(numbers), np.argsort(numbers, kind="stable")
    result = np.empty(len(numbers), np.int64)
    result[together] = np.arange(len(numbers)) - np.repeat(np.cumsum(counts) - counts, counts)
    return result


def best(numbers: Ints, merit: Array, order: Ints) -> Ints:
    """Return, for each number, the index of its row of highest merit; of several, the last in `order`.

    >>> best(np.array([0, 0, 0, 1]), np.array([1, 1, 0, 0]), np.arange(4))
    array([1, 3])
    """
    return _best(numbers, merit.astype(np.int64), order)


@kernel("i8[:]", "i8[::1]", "i8[:]")
def _best(numbers: Ints, merit: Ints, order: Ints) -> Ints:
    leaders = np.full(numbers.max() + 1 if len(numbers) else 0, -1)
    for row, number in enumerate(numbers):
        leader = leaders[number]
        if leader < 0 or (merit[row], order[row]) >= (merit[leader], order[leader]):
            leaders[number] = row
    return leaders


def latest_rows(rows: Rows[Any], identities: Identities) -> Rows[Any]:
    """Return each row once, with its latest true values, in an order that no delivery can change."""
    copies = identities.copies()
    kept = best(numbered(identities.key, copies), identities.known, identities.order)
    clock = identities.order if rows.time is None else rows.time
    kept = kept[np.lexsort((identities.content[kept], identities.key[kept], clock[kept]))]
    return replace(rows.take(kept), position=np.arange(len(kept)))


def distinct_rows(rows: Rows[Any], layout: Layout) -> Rows[Any]:
    """Return `latest_rows` of rows that came as one file."""
    return latest_rows(rows, Identities.of(rows, layout, rows.position))
