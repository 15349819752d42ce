"""A table with its layout: what every stage streams over."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self, TypeVar

from otcp_dist.arrays import Bools
from otcp_dist.runtime.pool import Pool
from otcp_dist.tables.table import Table, open_table
from otcp_dist.tasks.binding import bind_layout, resolve_layout
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import Plan
from otcp_dist.tasks.rows import Rows

Value = TypeVar("Value")
Filter = Callable[[Rows], Bools]


@dataclass(frozen=True)
class Reader:
    """Streams one part of a source. It holds none of the table, so it is cheap to send to a worker."""

    layout: Layout
    filters: tuple[Filter, ...]

    def __call__(self, part: Any) -> Iterator[Rows]:
        for rows in [part] if isinstance(part, Rows) else self.layout.task.batches(part, self.layout):
            for keep in self.filters:
                rows = rows.where(keep(rows))
            if len(rows) or rows.skipped:
                yield rows


@dataclass(frozen=True)
class Source:
    """The cases of a table, or some that are already in memory. A case is a row, or a forecast's path."""

    origin: Table | Rows
    layout: Layout
    filters: tuple[Filter, ...] = ()
    planner: Pool = field(default_factory=Pool, compare=False)
    """Divides the table into parts, when they are first needed."""
    plans: list[Plan] = field(default_factory=list, compare=False)
    """Sources that are made from this one share the list, since a plan may cost a pass over the table."""

    @classmethod
    def open(cls, job: Any, pool: Pool, layout: Layout | None = None) -> Self:
        """Open `job.data`, and find its layout or bind a stored one to it."""
        return cls.of_table(open_table(job.data, job, pool.map), job, pool, layout)

    @classmethod
    def of_table(cls, table: Table, job: Any, pool: Pool, layout: Layout | None = None) -> Self:
        if layout is not None:
            return cls(table, bind_layout(layout, table, job), planner=pool)
        source = cls(table, resolve_layout(table, job, pool.map), planner=pool)
        return replace(source, layout=source.plan.layout)

    @classmethod
    def of_rows(cls, rows: Rows, layout: Layout) -> Self:
        return cls(rows, layout)

    @property
    def table(self) -> Table:
        if not isinstance(self.origin, Table):
            raise TypeError("These rows are in memory, and have no table.")
        return self.origin

    @property
    def name(self) -> str:
        return self.origin.name if isinstance(self.origin, Table) else "The table"

    @property
    def plan(self) -> Plan:
        for plan in self.plans:
            if plan.serves(self.table, self.layout):
                return plan
        self.plans.append(self.layout.task.plan(self.table, self.layout, self.planner))
        return self.plans[-1]

    @property
    def parts(self) -> Sequence[Any]:
        """The units of parallel work, which `reader` reads."""
        return self.plan.parts if isinstance(self.origin, Table) else [self.origin]

    @property
    def reader(self) -> Reader:
        return Reader(self.layout, self.filters)

    @property
    def rows(self) -> int:
        """The number of cases, before any filter."""
        if isinstance(self.origin, Rows):
            return len(self.origin)
        return sum(part.rows for part in self.parts)

    def where(self, keep: Filter) -> Self:
        return replace(self, filters=(*self.filters, keep))

    def fold(
        self,
        pool: Pool,
        function: Callable[[Rows], Value],
        merge: Callable[[Value, Value], Value] = operator.add,
    ) -> Value | None:
        """Merge the function's results over all batches. None if no row is left to read."""
        merge_present = partial(_merge_present, merge)
        merged: Value | None = pool.fold(
            partial(_fold_part, self.reader, function, merge_present), self.parts, merge_present
        )
        return merged


def _fold_part(
    reader: Reader, function: Callable[[Rows], Any], merge: Callable[[Any, Any], Any], part: Any
) -> Any:
    return reduce(merge, map(function, reader(part)), None)


def _merge_present(
    merge: Callable[[Value, Value], Value], first: Value | None, second: Value | None
) -> Value | None:
    if first is None:
        return second
    return first if second is None else merge(first, second)
