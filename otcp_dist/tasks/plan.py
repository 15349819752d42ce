"""A plan divides a table into parts that each hold whole cases."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from otcp_dist.tables.table import Table
from otcp_dist.tasks.layout import Layout

POSITION = "otcp_position"
"""Where a plan takes rows out of order, this column says where each stood in the table."""


class Workers(Protocol):
    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]: ...

    def scratch(self) -> str:
        """Return a new folder that every worker can reach, and that is removed when the job ends."""
        ...


@dataclass(frozen=True, eq=False)
class Plan:
    """For most tasks a case is a row, and the parts are the table's partitions."""

    table: Table
    layout: Layout
    """With whatever the task could only learn by reading the table."""
    parts: Sequence[Any]
    """Each pickles, and has `rows`, its number of cases. The task's `batches` reads one."""
    in_order: bool = True
    """Whether the parts, one after the other, give the table's rows in the table's order."""

    def serves(self, table: Table, layout: Layout) -> bool:
        """Whether the parts will do for this layout too. Those out of order hold only the columns read."""
        if table is not self.table or (layout.task, layout.time) != (self.layout.task, self.layout.time):
            return False
        return self.in_order or (layout == self.layout and set(layout.extra) <= set(self.layout.extra))
