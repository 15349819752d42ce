"""What a run asks of the record, and the passes over its tables that this takes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from otcp_dist.arrays import Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.assessing import Assessed, Assessor, Versions, outside_calibration
from otcp_dist.jobs.monitor.feed import Feed, Order, reads_alike
from otcp_dist.jobs.monitor.row_windows.all_new import assess_as_new
from otcp_dist.jobs.monitor.row_windows.places import find_places
from otcp_dist.jobs.monitor.spill import Spill
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History
from otcp_dist.store.record.head import Delivered
from otcp_dist.store.versions import Store
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Change:
    """What a run asks of the record."""

    windows: Windows
    feeds: Sequence[tuple[Feed, Calibration]]
    """Each table, with the version that reads it. That is taken to have served it, unless it is scores."""
    level: float | None = None
    """The level that is taken to have been served, if not the version's own."""
    may_count: Callable[[Calibration, Rows[Any]], Bools] = outside_calibration
    replaces: bool = False
    """Whether the tables take the place of all that their windows hold."""
    forgets_servings: bool = False
    """Whether they also overrule who served those windows' rows."""
    restated: frozenset[int] = frozenset()
    """Windows whose true values are now those of the tables. Their scored rows stay, if only as pending."""
    set_aside: Mapping[int, bool] = field(default_factory=dict)
    pruned: frozenset[str] = frozenset()
    """Versions that scores may name though they are gone."""
    deliveries: tuple[str | None, dict[str, Delivered]] | None = None
    """The list of counted files that the change was worked out from, and the new one."""
    is_scoring: bool = False
    """Whether `arrivals` has just scored the rows."""


class Passes:
    """The first pass assesses each row by the version that is taken to have served it.

    If the merge finds that the record names another, a second pass assesses those rows by that one.
    """

    def __init__(self, change: Change, store: Store, scratch: str, pool: Pool) -> None:
        self.change, self.scratch, self.pool = change, scratch, pool
        self.versions = Versions(store, *(calibration for _, calibration in change.feeds))
        self.sources = [feed.source(own.layout, change.windows, pool) for feed, own in change.feeds]
        self.assessors: list[Assessor] = []
        self.unusable: set[str] = set()
        """Versions that turned out to be pruned, or to need columns that the tables lack."""
        self.rows_placed: int | None = None
        """If windows count rows, the number of the row after this run's last."""

    def first(self, history: History, sealed: Ints) -> Assessed:
        change = self.change
        orders = Order.of([feed for feed, _ in change.feeds])
        self.assessors = [
            Assessor(
                read=source.reader,
                layout=source.layout,
                order=order,
                versions=self.versions,
                serving=(str(own.version), change.level or own.predictor.confidence),
                may_count=change.may_count,
                windows=change.windows,
                sealed=sealed,
                recorded=history.extent,
                scratch=self.scratch,
                pruned=change.pruned,
            )
            for (_, own), source, order in zip(change.feeds, self.sources, orders, strict=True)
        ]
        if not change.windows.by_time and self.assessors:
            return self._first_in_row_windows(history)
        assessed = Assessed()
        for assessor, source in zip(self.assessors, self.sources, strict=True):
            assessed += self.pool.fold(assessor, source.parts)
        return assessed

    def _first_in_row_windows(self, history: History) -> Assessed:
        [assessor], [source] = self.assessors, self.sources
        assessed = assess_as_new(assessor, source, history, self.pool)
        if assessed is not None:
            self.rows_placed = history.index.rows_placed + source.table.rows
            return assessed
        places, counts = find_places(assessor, source, history, self.pool)
        self.assessors, self.rows_placed = [replace(assessor, places=places)], places.end
        return self.pool.fold(self.assessors[0], source.parts) + Assessed(counts=counts)

    def second(self, asked: Sequence[Spill], versions: set[str]) -> Assessed:
        """Assess the rows that are asked for. Versions that read other columns take a pass each."""
        assessed = Assessed()
        for layout, names in self._by_columns(versions):
            for (feed, own), source, first in zip(
                self.change.feeds, self.sources, self.assessors, strict=True
            ):
                try:
                    read = (
                        source
                        if reads_alike(own.layout, layout)
                        else feed.source(layout, first.windows, self.pool)
                    )
                except InputError:
                    continue
                again = replace(
                    first, read=read.reader, layout=read.layout, asked_versions=frozenset(names), again=asked
                )
                assessed += self.pool.fold(again, read.parts)
        self.unusable |= versions - assessed.versions
        return assessed

    def _by_columns(self, versions: set[str]) -> list[tuple[Layout, list[str]]]:
        groups: list[tuple[Layout, list[str]]] = []
        for version in sorted(versions):
            try:
                layout = self.versions[version].layout
            except InputError:
                continue
            names = next((names for other, names in groups if reads_alike(layout, other)), None)
            if names is None:
                groups.append((layout, [version]))
            else:
                names.append(version)
        return groups
