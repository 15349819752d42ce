"""The totals of a window, from which coverage, the alarm, the controller and the diagnosis all follow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from otcp_dist.arrays import Floats, Ints
from otcp_dist.monitoring.diagnosis import Profile
from otcp_dist.monitoring.tally import finite


@dataclass(frozen=True)
class Subject:
    """What the monitor needs to know about a version, kept so that the history outlives it."""

    names: tuple[str, ...]
    """The outputs or classes that the diagnosis follows."""
    predicted: bool
    """Whether those are errors of predictions, not ready scores."""
    confidence: float
    """The version's own level."""
    dimension: int
    """A row's size is its width to this power."""
    threshold_rows: int
    block_rows: float
    """How many threshold rows moved together, on average."""
    ceiling: float
    """The highest level that it can serve."""
    curve: tuple[float, ...]
    """Its log threshold by level, for the controller."""
    groups: dict[str, int]
    """The threshold rows of each group that has an alarm of its own."""
    profile: Profile
    """The fit rows' errors, which the diagnosis compares with."""


@dataclass(frozen=True, eq=False)
class Detail:
    """The totals that only the alarms of groups, the controller and the diagnosis read."""

    groups: Floats
    """(g, 2): the rows and the members in each of the subject's groups."""
    p_values: Ints
    """How many rows of a sample have a p-value in each of the controller's bins."""
    sampled: int
    moments: Floats
    """(3, d): over `sampled` rows, the sums of the standardized errors, their squares and the ranks."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.groups + other.groups,
            self.p_values + other.p_values,
            self.sampled + other.sampled,
            self.moments + other.moments,
        )


_SUMS = ("rows", "pending", "covered", "member", "sized", "size", "width", "steps", "steps_covered")


@dataclass(frozen=True, eq=False)
class Cell:
    """The totals over the rows of one window that one version served at one level."""

    window: int
    version: str
    confidence: float
    """The level that was served."""
    promised: float
    """The level at which `member` is counted: the version's own."""
    rows: int
    """Rows with true values."""
    pending: int
    covered: float
    """How many of `rows` were covered by what was served. Under a recall guarantee a row counts in part."""
    member: float
    """How many were within the version's threshold at the `promised` level. The alarm tests this."""
    sized: int
    """How many rows, pending ones included, `size` and `width` are summed over."""
    size: float
    width: float
    steps: int
    """Steps of forecast paths that have a true value, whether or not their path is whole."""
    steps_covered: int
    detail: Detail
    sealed: bool = False
    """The rows behind these totals are not kept: they were pruned, or counted in format 1."""
    set_aside: bool = False
    """The window's data looks broken, so the controller does not learn from it."""
    alarm: bool = False
    evidence: float | None = None

    @property
    def key(self) -> tuple[int, int, float]:
        return self.window, int(self.version[1:]), self.confidence

    def __add__(self, other: Self) -> Self:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        return replace(self, detail=self.detail + other.detail, **sums)


def in_order(cells: Iterable[Cell]) -> list[Cell]:
    """Add up the cells of each window, version and level, and sort them by those."""
    merged: dict[tuple[int, int, float], Cell] = {}
    for cell in cells:
        key = cell.key
        merged[key] = merged[key] + cell if key in merged else cell
    return [merged[key] for key in sorted(merged)]


def mean(total: float, count: float) -> float | None:
    return total / count if count else None


def coverage_of(cells: Sequence[Cell]) -> float | None:
    """Return the coverage that was delivered."""
    return mean(sum(cell.covered for cell in cells), sum(cell.rows for cell in cells))


def version_coverage_of(cells: Sequence[Cell]) -> float | None:
    """Return the coverage at each version's own level."""
    return mean(sum(cell.member for cell in cells), sum(cell.rows for cell in cells))


def mean_width_of(cells: Sequence[Cell]) -> float | None:
    sized = sum(cell.sized for cell in cells)
    return finite(sum(cell.width for cell in cells) / sized) if sized else None
