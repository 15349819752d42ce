"""What a history comes to: all that other jobs ask of it, small enough to read on its own."""

from dataclasses import dataclass, field

from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.controller import Controller


@dataclass
class Episode:
    """A version's latest run of windows in alarm."""

    since: int
    """The window in which the drift seems to have begun."""
    fired: int
    until: int
    overall: bool = False
    groups: tuple[str, ...] = ()


@dataclass
class Standing:
    """The conclusions, and the totals over all windows so far."""

    version: str | None = None
    """The version of the last cell that had true values."""
    window: int | None = None
    """That cell's window."""
    episodes: dict[str, Episode] = field(default_factory=dict)
    controller: Controller = field(default_factory=lambda: Controller(0.5))
    generous: bool = False
    """Whether coverage has been clearly above the level for several windows."""
    rows: int = 0
    pending: int = 0
    covered: float = 0.0
    steps: int = 0
    steps_covered: int = 0
    groups: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each group's rows and members."""
    awaiting: dict[str, int] = field(default_factory=dict)
    """The last window in which each version has pending rows."""

    def add(self, cell: Cell, subject: Subject) -> None:
        """Add a cell to the totals."""
        self.rows += cell.rows
        self.pending += cell.pending
        self.covered += cell.covered
        self.steps += cell.steps
        self.steps_covered += cell.steps_covered
        if cell.pending:
            self.awaiting[cell.version] = cell.window
        for name, (rows, member) in zip(subject.groups, cell.detail.groups.tolist(), strict=True):
            earlier_rows, earlier_member = self.groups.get(name, (0.0, 0.0))
            self.groups[name] = (earlier_rows + rows, earlier_member + member)
