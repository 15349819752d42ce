"""Adding tables to the record: assess their rows, merge them window by window, and commit."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.assessing import YEAR, Assessed, Assessor, Versions, outside_calibration
from otcp_dist.jobs.monitor.choice import Rules
from otcp_dist.jobs.monitor.feed import Feed, Order, reads_alike
from otcp_dist.jobs.monitor.merge import Merged, Merger, Share
from otcp_dist.jobs.monitor.places import find_places
from otcp_dist.jobs.monitor.shares import plan_shares
from otcp_dist.jobs.monitor.spill import Spill
from otcp_dist.monitoring.cells import Cell, in_order
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History, Tail, upgrade_record
from otcp_dist.store.record.head import Delivered
from otcp_dist.store.record.runs import Run, writing
from otcp_dist.store.record.spans import spans_of, without
from otcp_dist.store.record.subjects import keep_subjects, subject_of
from otcp_dist.store.versions import Store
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


@dataclass(frozen=True)
class Recorded:
    counts: Counter[str]
    first_window: int | None = None
    """The earliest window that the tables had rows in."""
    versions: frozenset[str] = frozenset()
    """Those that assessed the rows."""


class Overtaken(Exception):
    """Another run has counted files since this one listed them."""


def record(store: Store, change: Change, session: Session) -> Recorded:
    """Make the change as one step. If another run commits first, redo only the windows that both touched."""
    upgrade_record(store)
    with writing(store) as run:
        recording = _Recording(run, change, session)
        while True:
            recorded = History.read(store, change.windows, recording.attempt)
            if recorded is not None:
                return recorded


class _Recording:
    def __init__(self, run: Run, change: Change, session: Session) -> None:
        self.run, self.change, self.session = run, change, session
        self.versions = Versions(run.store, *(calibration for _, calibration in change.feeds))
        self.orders = Order.of([feed for feed, _ in change.feeds])
        self.sources = [feed.source(own.layout, change.windows, session.pool) for feed, own in change.feeds]
        self.unusable: set[str] = set()

        # What an attempt leaves for the next.
        self.basis: object = None
        self.assessors: list[Assessor] = []
        self.assessed = Assessed()
        self.merged: dict[Share, Merged] = {}
        self.rows_placed = 0

    def attempt(self, history: History) -> Recorded | None:
        """Return None if another run committed first."""
        change = self.change
        if change.deliveries and change.deliveries[0] != history.index.deliveries:
            raise Overtaken
        # Where a row falls among windows of rows depends on all that is recorded.
        basis = (history.index.sealed, None if change.windows.by_time else history.index.pages)
        if basis != self.basis:
            self.assessed = self.session.stage("assess", self._assess, history)
            self.basis, self.merged = basis, {}
        window_rows, strays = _without_strays(self.assessed.window_rows, history)
        restated = frozenset(window_rows) if change.replaces else change.restated
        tail = history.tail(min([*window_rows, *restated, *change.set_aside], default=history.extent.stop))
        new_tail, merged = self.session.stage("merge", self._merge, history, tail, window_rows, restated)
        counts = sum((each.counts for each in merged), self.assessed.counts + Counter(stray=strays))
        is_changed = any(each.changed for each in merged) or _flags(new_tail.cells) != _flags(tail.cells)
        if not self.session.stage(
            "commit", self._commit, history, tail, new_tail, is_changed, restated, counts
        ):
            return None
        return Recorded(counts, min(window_rows, default=None), frozenset(self.assessed.versions))

    def _assess(self, history: History) -> Assessed:
        change, pool = self.change, self.session.pool
        sealed = np.zeros(0, np.int64) if change.replaces else self._sealed(history, change.restated)
        self.assessors = [
            Assessor(
                read=source.reader,
                layout=source.layout,
                order=order,
                versions=self.versions,
                serving=(str(own.version), change.level or own.predictor.confidence),
                may_count=change.may_count,
                windows=change.windows,
                places=None,
                sealed=sealed,
                recorded=history.extent,
                scratch=self.run.folder.scratch,
                pruned=change.pruned,
            )
            for (_, own), source, order in zip(change.feeds, self.sources, self.orders, strict=True)
        ]
        counts: Counter[str] = Counter()
        if not change.windows.by_time and self.assessors:
            [assessor], [source] = self.assessors, self.sources
            places, counts = find_places(assessor, source, history, pool)
            self.assessors, self.rows_placed = [replace(assessor, places=places)], places.end
        passes = [
            pool.fold(each, source.parts) for each, source in zip(self.assessors, self.sources, strict=True)
        ]
        return sum(passes, Assessed(counts=counts))

    def _sealed(self, history: History, restated: frozenset[int]) -> Ints:
        start = self.change.windows.start
        return without(history.sealed_spans(), spans_of((start(each), start(each + 1)) for each in restated))

    def _merge(
        self, history: History, tail: Tail, window_rows: Mapping[int, int], restated: frozenset[int]
    ) -> tuple[Tail, list[Merged]]:
        while True:
            shares, untouched = plan_shares(tail, window_rows, restated, self.assessed.spills)
            left = [share for share in shares if share not in self.merged]
            results = self.session.pool.map(self._merger(history, tail), left)
            done = {share: result for share, result in zip(left, results, strict=True) if result is not None}
            self.merged |= {share: result for share, result in done.items() if result.again is None}
            self.run.folder.written.update(
                part.name
                for share, result in done.items()
                for part in result.parts
                if part not in share.parts
            )
            for share in left:
                if share not in done:
                    history.folder.read([part.name for part in share.parts])  # To say which file is missing.
            asking = [result for result in done.values() if result.again is not None]
            if asking:
                self._assess_again(asking)
            elif len(done) == len(left):
                break
        merged = [self.merged[share] for share in shares]
        parts = [*untouched, *(part for each in merged for part in each.parts)]
        return Tail(tail.page, self._cells(tail, shares, merged, restated), parts), merged

    def _merger(self, history: History, tail: Tail) -> Merger:
        subjects = {version: subject_of(self.versions[version]) for version in self.assessed.versions}
        keep_subjects(self.run.folder, subjects)
        return Merger(
            self.run.folder,
            history.subjects(tail.cells) | subjects,
            Rules(
                frozenset(self.unusable),
                numbered_copies=not self.change.windows.by_time,
                keeps_scored=not self.change.replaces,
                forgets_servings=self.change.forgets_servings,
            ),
        )

    def _assess_again(self, asking: Sequence[Merged]) -> None:
        """Assess rows by the version and level that the record says served them, in a second pass."""
        asked: list[Spill] = [each.again for each in asking if each.again is not None]
        alike: list[list[Calibration]] = []
        for version in sorted(set().union(*(each.versions for each in asking))):
            try:
                calibration = self.versions[version]
            except InputError:
                self.unusable.add(version)
                continue
            own = next((each for each in alike if reads_alike(each[0].layout, calibration.layout)), None)
            if own is None:
                alike.append([calibration])
            else:
                own.append(calibration)
        for calibrations in alike:
            names = frozenset(str(each.version) for each in calibrations)
            assessed = self._second_pass(calibrations[0], names, asked)
            # A version that could assess none of its rows lacks columns in these tables.
            self.unusable |= names - assessed.versions
            self.assessed += Assessed(assessed.spills, versions=assessed.versions)

    def _second_pass(self, reader: Calibration, names: frozenset[str], asked: Sequence[Spill]) -> Assessed:
        assessed, pool = Assessed(), self.session.pool
        for (feed, own), source, assessor in zip(
            self.change.feeds, self.sources, self.assessors, strict=True
        ):
            other: Source = source
            if not reads_alike(own.layout, reader.layout):
                try:
                    other = feed.source(reader.layout, self.change.windows, pool)
                except InputError:
                    continue
            again = replace(
                assessor, read=other.reader, layout=other.layout, asked_versions=names, again=asked
            )
            assessed += pool.fold(again, other.parts)
        return assessed

    def _cells(
        self, tail: Tail, shares: Sequence[Share], merged: Sequence[Merged], restated: frozenset[int]
    ) -> list[Cell]:
        """Return the tail's cells, with those of the merged windows replaced."""
        opened = {window for share in shares for window in share.windows}
        added = sum((each.added for each in merged), Counter[int]())
        cells = in_order(cell for each in merged for cell in each.cells)
        for cell in tail.cells:
            if cell.sealed and cell.window not in restated:
                # Format 1 knew only how many rows were pending. They are the ones that now come.
                cell = replace(cell, pending=max(0, cell.pending - added[cell.window]))
                if cell.rows or cell.pending:
                    cells.append(cell)
            elif not cell.sealed and cell.window not in opened:
                cells.append(cell)
        set_aside = {
            cell.window: True for cell in tail.cells if cell.set_aside and cell.window not in restated
        }
        set_aside |= self.change.set_aside
        return [
            cell
            if cell.set_aside == set_aside.get(cell.window, False)
            else replace(cell, set_aside=not cell.set_aside)
            for cell in cells
        ]

    def _commit(
        self,
        history: History,
        tail: Tail,
        new_tail: Tail,
        is_changed: bool,
        restated: frozenset[int],
        counts: Counter[str],
    ) -> bool:
        change, folder, now = self.change, self.run.folder, datetime.now(UTC).isoformat(timespec="seconds")
        index, head = history.index, {"latest": change.windows.name}
        if is_changed:
            index = replace(
                history.rewritten(self.run, new_tail), rows_placed=self.rows_placed or index.rows_placed
            )
            if restated and index.sealed:
                index = replace(
                    index,
                    sealed=folder.write_json("sealed", self._sealed(history, restated).tolist(), "[int]"),
                )
        if change.deliveries:
            index = replace(
                index, deliveries=folder.write_json("deliveries", change.deliveries[1], "{delivery}")
            )
        if change.is_scoring:
            head["scored"] = now
        if counts["new"] or counts["corrected"] or counts["steps"]:
            head["counted"] = now
        if (
            index is history.index
            and not change.is_scoring
            and (history.head.latest == head["latest"] or not index.pages)
        ):
            return True
        return history.commit(self.run, index, (tail.parts, (new_tail if is_changed else tail).parts), **head)


def _flags(cells: Sequence[Cell]) -> set[tuple[int, bool, bool]]:
    return {(cell.window, cell.sealed, cell.set_aside) for cell in cells}


def _without_strays(window_rows: Mapping[int, int], history: History) -> tuple[dict[int, int], int]:
    """Leave out the windows that are over a year ahead of both today and all that came before them."""
    windows = history.windows
    if not windows.by_time or not window_rows:
        return dict(window_rows), 0
    year = YEAR // windows.length + 1
    believed = max(
        windows.index(int(time.time() * 10**6)), history.extent.stop if history.extent else min(window_rows)
    )
    kept = {}
    for window in sorted(window_rows):
        if window <= believed + year:
            kept[window], believed = window_rows[window], max(believed, window)
    return kept, sum(window_rows.values()) - sum(kept.values())
