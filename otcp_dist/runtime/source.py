"""A table with its layout: what every stage streams over."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self, TypeVar

from otcp_dist.arrays import Bools
from otcp_dist.runtime.pool import Pool
from otcp_dist.tables.partition import Partition
from otcp_dist.tables.table import Table, open_table
from otcp_dist.tasks.binding import bind_layout, resolve_layout
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import read_rows
from otcp_dist.tasks.rows import Rows

Value = TypeVar("Value")


@dataclass(frozen=True)
class Source:
    origin: Table | Rows
    layout: Layout
    filters: tuple[Callable[[Rows], Bools], ...] = ()

    @classmethod
    def open(cls, job: Any, pool: Pool, layout: Layout | None = None) -> Self:
        """Open `job.data`, and find its layout or bind a stored one to it."""
        table = open_table(job.data, job, pool.map)
        if layout is None:
            return cls(table, resolve_layout(table, job, pool.map))
        return cls(table, bind_layout(layout, table, job))

    @classmethod
    def of_rows(cls, rows: Rows, layout: Layout) -> Self:
        return cls(rows, layout)

    @property
    def table(self) -> Table:
        assert isinstance(self.origin, Table)
        return self.origin

    @property
    def rows(self) -> int:
        """Before any filter."""
        return self.origin.rows if isinstance(self.origin, Table) else len(self.origin)

    @property
    def name(self) -> str:
        return self.origin.name if isinstance(self.origin, Table) else "The table"

    def where(self, keep: Callable[[Rows], Bools]) -> Self:
        return replace(self, filters=(*self.filters, keep))

    def fold(
        self,
        pool: Pool,
        function: Callable[[Rows], Value],
        merge: Callable[[Value, Value], Value] = operator.add,
    ) -> Value | None:
        """Merge the function's results over all batches. None if no row is left to read."""
        merge_present = partial(_merge_present, merge)
        parts: Sequence[Partition | Rows] = (
            self.origin.partitions if isinstance(self.origin, Table) else [self.origin]
        )
        merged: Value | None = pool.fold(
            partial(_fold_part, self.layout, self.filters, function, merge_present), parts, merge_present
        )
        return merged


def _fold_part(
    layout: Layout,
    filters: Sequence[Callable[[Rows], Bools]],
    function: Callable[[Rows], Any],
    merge: Callable[[Any, Any], Any],
    part: Partition | Rows,
) -> Any:
    def batches() -> Iterator[Rows]:
        for rows in [part] if isinstance(part, Rows) else read_rows(part, layout):
            for keep in filters:
                rows = rows.where(keep(rows))
            if len(rows) or rows.skipped:
                yield rows

    return reduce(merge, map(function, batches()), None)


def _merge_present(
    merge: Callable[[Value, Value], Value], first: Value | None, second: Value | None
) -> Value | None:
    return second if first is None else first if second is None else merge(first, second)
