"""Adding tables to the record: assess their rows, merge them window by window, and commit."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from otcp_dist.arrays import Ints
from otcp_dist.jobs.monitor.assessing import Assessed
from otcp_dist.jobs.monitor.choice import Rules
from otcp_dist.jobs.monitor.merge import Merged, Merger, Share
from otcp_dist.jobs.monitor.passes import Change, Passes
from otcp_dist.jobs.monitor.shares import plan_shares
from otcp_dist.monitoring.cells import Cell, in_order
from otcp_dist.monitoring.windows import too_many_windows
from otcp_dist.runtime.session import Session
from otcp_dist.store.history import History, Tail, upgrade_record
from otcp_dist.store.record.head import Part
from otcp_dist.store.record.runs import Run, writing
from otcp_dist.store.record.spans import spans_of, without
from otcp_dist.store.record.subjects import keep_subjects, subject_of, watched_groups
from otcp_dist.store.served import YEAR
from otcp_dist.store.versions import Store

_MOST_NUMBERS = 50_000_000


@dataclass(frozen=True)
class Recorded:
    counts: Counter[str]
    """How many rows were new, corrected, left out and so on."""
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
    """One run. Each attempt starts from the newest head, and reuses what still holds of the last attempt."""

    def __init__(self, run: Run, change: Change, session: Session) -> None:
        self.run, self.change, self.session = run, change, session
        self.passes = Passes(change, run.store, run.folder, session.pool)
        self.basis: object = None
        """The parts of the record that the first pass depends on."""
        self.assessed = Assessed()
        self.merged: dict[Share, Merged] = {}

    def attempt(self, history: History) -> Recorded | None:
        """Return None if another run committed first."""
        change, stage = self.change, self.session.stage
        if change.deliveries and change.deliveries[0] != history.index.deliveries:
            raise Overtaken
        basis = (history.index.sealed, None if change.windows.by_time else history.index.pages)
        if basis != self.basis:
            sealed = spans_of([]) if change.replaces else _still_sealed(history, change.restated)
            self.assessed = stage("assess", self.passes.first, history, sealed)
            self.basis, self.merged = basis, {}

        window_rows, strays = _without_strays(self.assessed.window_rows, history)
        _check_size(len(window_rows), change)
        restated = frozenset(window_rows) if change.replaces else change.restated
        tail = history.tail(min([*window_rows, *restated, *change.set_aside], default=history.extent.stop))
        merged, opened, staying = stage("merge", self._merge, history, tail, window_rows, restated)
        parts = [*staying, *(part for each in merged for part in each.parts)]
        new_tail = Tail(tail.page, _new_cells(tail, merged, opened, restated, change.set_aside), parts)
        if not any(each.changed for each in merged) and _flags(new_tail) == _flags(tail):
            new_tail = tail
        counts = sum((each.counts for each in merged), self.assessed.counts + Counter(stray=strays))
        if not stage("commit", self._commit, history, tail, new_tail, restated, counts):
            return None
        return Recorded(counts, min(window_rows, default=None), frozenset(self.assessed.versions))

    def _merge(
        self, history: History, tail: Tail, window_rows: Mapping[int, int], restated: frozenset[int]
    ) -> tuple[list[Merged], set[int], list[Part]]:
        """Return what came of the merge, the windows that it opened, and the parts that it left alone."""
        assessed = self.assessed
        while True:
            merger = self._merger(history, tail, assessed.versions)
            shares, staying, adopted = plan_shares(tail, window_rows, restated, assessed)
            left = [share for share in shares if share not in self.merged]
            if not left:
                new = Merged.of_new([cell for draft in adopted for cell in draft.cells])
                opened = {window for share in shares for window in share.windows}
                return [new, *(self.merged[share] for share in shares)], opened, staying
            results = self.session.pool.map(merger, left)
            asked, versions = [], set[str]()
            for share, result in zip(left, results, strict=True):
                if result is not None and result.again is None:
                    self.merged[share] = result
                    self.run.folder.written.update(part.name for part in set(result.parts) - set(share.parts))
                elif result is not None and result.again is not None:
                    asked.append(result.again)
                    versions |= result.versions
            for share, result in zip(left, results, strict=True):
                if result is None:
                    # This fails as the worker did, now that the other workers' results are safe.
                    history.folder.read([part.name for part in share.parts])
            if asked:
                assessed += self.passes.second(asked, versions)

    def _merger(self, history: History, tail: Tail, versions: set[str]) -> Merger:
        subjects = {version: subject_of(self.passes.versions[version]) for version in versions}
        keep_subjects(self.run.folder, subjects)
        rules = Rules(
            frozenset(self.passes.unusable),
            numbered_copies=not self.change.windows.by_time,
            keeps_scored=not self.change.replaces,
            forgets_servings=self.change.forgets_servings,
        )
        return Merger(self.run.folder, history.subjects(tail.cells) | subjects, rules)

    def _commit(
        self, history: History, tail: Tail, new_tail: Tail, restated: frozenset[int], counts: Counter[str]
    ) -> bool:
        change, folder, index = self.change, self.run.folder, history.index
        if new_tail is not tail:
            index = history.rewritten(self.run, new_tail)
            index = replace(index, rows_placed=self.passes.rows_placed or index.rows_placed)
            if restated and index.sealed:
                spans = _still_sealed(history, restated).tolist()
                index = replace(index, sealed=folder.write_json("sealed", spans, "[int]"))
        if change.deliveries:
            name = folder.write_json("deliveries", change.deliveries[1], "{delivery}")
            index = replace(index, deliveries=name)

        head, now = history.head, datetime.now(UTC).isoformat()
        if index.pages:
            head = replace(head, latest=change.windows.name)
        if change.is_scoring:
            head = replace(head, scored=now)
        if counts["new"] or counts["corrected"] or counts["steps"]:
            head = replace(head, counted=now)
        if index is history.index and head == history.head:
            return True
        return history.commit(self.run, head, index, tail.parts, new_tail.parts)


def _check_size(windows: int, change: Change) -> None:
    """The driver holds the totals of all of a run's windows, which are wide with many classes or groups."""
    for _, calibration in change.feeds:
        numbers = 3 * len(calibration.predictor.names) + 2 * len(watched_groups(calibration.predictor))
        if windows * numbers > _MOST_NUMBERS:
            raise too_many_windows(windows)


def _still_sealed(history: History, restated: frozenset[int]) -> Ints:
    start = history.windows.start
    return without(history.sealed_spans(), spans_of((start(each), start(each + 1)) for each in restated))


def _new_cells(
    tail: Tail,
    merged: Sequence[Merged],
    opened: set[int],
    restated: frozenset[int],
    set_aside: Mapping[int, bool],
) -> list[Cell]:
    """Return the tail's cells, with those of the merged windows replaced."""
    cells = in_order(cell for each in merged for cell in each.cells)
    cells += [cell for cell in tail.cells if not cell.sealed and cell.window not in opened]

    added: Counter[int] = Counter()
    for each in merged:
        added.update(each.added)
    for cell in tail.cells:
        # Format 1 knew only how many rows were pending. They are taken to be the ones that now come.
        pending = max(0, cell.pending - added[cell.window])
        if cell.sealed and cell.window not in restated and (cell.rows or pending):
            cells.append(replace(cell, pending=pending))

    flags = {cell.window: True for cell in tail.cells if cell.set_aside and cell.window not in restated}
    flags |= set_aside
    return [replace(cell, set_aside=flags[cell.window]) if cell.window in flags else cell for cell in cells]


def _flags(tail: Tail) -> set[tuple[int, bool, bool]]:
    return {(cell.window, cell.sealed, cell.set_aside) for cell in tail.cells}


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
