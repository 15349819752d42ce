"""What a run asks of the record, and the passes over its tables that this takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from otcp_dist.arrays import Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.assessing import Assessed, Assessor
from otcp_dist.jobs.monitor.feed import Feed, Order, reads_alike
from otcp_dist.jobs.monitor.row_windows.all_new import assess_as_new
from otcp_dist.jobs.monitor.row_windows.places import find_places
from otcp_dist.jobs.monitor.spill import Spill
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Delivered
from otcp_dist.store.served import Versions, outside_calibration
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

    def __init__(self, change: Change, store: Store, folder: Folder, pool: Pool) -> None:
        self.change, self.folder, self.pool = change, folder, pool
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
                folder=self.folder,
                pruned=change.pruned,
            )
            for (_, own), source, order in zip(change.feeds, self.sources, orders, strict=True)
        ]
        if not change.windows.by_time and self.assessors:
            [assessor], [source] = self.assessors, self.sources
            all_new = assess_as_new(assessor, source, history, self.pool)
            if all_new is not None:
                self.rows_placed = history.index.rows_placed + source.table.rows
                return all_new
            places, counts = find_places(assessor, source, history, self.pool)
            self.assessors, self.rows_placed = [replace(assessor, places=places)], places.end
            return self._first_over(0) + Assessed(counts=counts)
        return sum(map(self._first_over, range(len(self.sources))), Assessed())

    def second(self, asked: Sequence[Spill], versions: set[str]) -> Assessed:
        """Assess the rows that are asked for, by the versions that can."""
        assessed = Assessed()
        for layout, names in self._by_columns(versions):
            for place in range(len(self.sources)):
                try:
                    assessor, parts = self._for_versions(place, layout, names)
                except InputError:
                    continue  # The table lacks a column of theirs.
                assessed += replace(assessor, again=asked).over(parts, self.pool)
        self.unusable |= versions - assessed.versions
        return assessed

    def _first_over(self, place: int) -> Assessed:
        assessed = self.assessors[place].over(self.sources[place].parts, self.pool)
        for layout, names in self._by_columns(assessed.left):
            assessor, parts = self._for_versions(place, layout, names)
            assessed += assessor.over(parts, self.pool)
        return assessed

    def _for_versions(self, place: int, layout: Layout, names: list[str]) -> tuple[Assessor, Sequence[Any]]:
        """Return a pass over one table for some versions that read the same columns, and its parts."""
        (feed, own), source = self.change.feeds[place], self.sources[place]
        if not reads_alike(own.layout, layout):
            source = feed.source(layout, self.change.windows, self.pool)
        return replace(
            self.assessors[place], read=source.reader, layout=source.layout, only=frozenset(names)
        ), source.parts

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
