"""A model's rows as the scheduled jobs see them: each once, with its latest true values."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor.feed import LEVEL, Order
from otcp_dist.jobs.monitor.identity import Identities, latest_rows
from otcp_dist.jobs.monitor.job import review
from otcp_dist.jobs.monitor.passes import Change
from otcp_dist.jobs.monitor.recording import Overtaken, record
from otcp_dist.jobs.policy.counts import Count, added, in_service
from otcp_dist.jobs.serve.deliveries import (
    Delivery,
    by_columns,
    feed_of,
    find_deliveries,
    reader_of,
)
from otcp_dist.jobs.serve.joins import join_outbox
from otcp_dist.jobs.serve.restating import Horizons, difference
from otcp_dist.keys import Keys, as_text
from otcp_dist.monitoring.broken import stray_windows
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.hashing import LAST_HASH
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History
from otcp_dist.store.record.head import Delivered
from otcp_dist.store.served import calibrated_range, outside_calibration
from otcp_dist.store.versions import Store
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_MOST_ROWS, _MOST_NUMBERS = 2_000_000, 30_000_000
"""Beyond these, an even sample is learned from. With a million threshold rows, coverage is within 0.0003."""
_NEVER = 2**62


@dataclass(frozen=True)
class Recent:
    job: WatchJob
    store: Store
    deliveries: Sequence[Delivery]
    counted: tuple[str | None, Mapping[str, Delivered]]
    """The record's list of counted files, and its name, as they were before `deliveries` were listed."""
    notes: Sequence[str] = ()
    predictor: str | None = None
    """The fingerprint of `--model`."""

    @classmethod
    def gather(cls, job: WatchJob, store: Store, pool: Pool) -> Self:
        """Join late true values, and learn which windows each new file has."""
        counted = History.read(store, Windows.parse(job.window), History.deliveries)
        joins = join_outbox(job, store, pool)
        deliveries = find_deliveries(job, store, joins, pool)
        recent = cls(job, store, deliveries, counted, [joins.note] if joins.note else [])
        if not recent._totals:
            raise InputError(f"{job.data} has no rows with true values yet. Add some.")
        return replace(recent, predictor=recent.layout(pool).model_fingerprint) if job.model else recent

    @cached_property
    def windows(self) -> Windows:
        return Windows.parse(self.job.window)

    @cached_property
    def model(self) -> str | None:
        """The model version in service. No other's rows are learned from."""
        return in_service(self._believed)

    @cached_property
    def end(self) -> int:
        """The first window that is not over, or whose true values are not due."""
        last = max(count.window for count in self._believed if count.model == self.model)
        return min(self._now - self.job.label_delay, last + 1)

    @cached_property
    def counts(self) -> dict[int, tuple[int, int]]:
        """That model's rows with true values by window, and their digest. An overlap counts twice."""
        return {
            count.window: (count.rows, count.digest) for count in self._totals if count.model == self.model
        }

    def layout(self, pool: Pool) -> Layout:
        """Return the layout that the job's settings find in the newest data."""
        data = [
            each for each in self.deliveries if not each.joined and any(count.rows for count in each.counts)
        ]
        if not data:
            raise InputError(
                f"{self.job.data} has no rows with true values. Keep some, to show their columns."
            )
        lately = _holding(data, range(self.end - self.job.warmup, _NEVER)) or data[-1:]
        return Source.of_table(feed_of(self.job, lately, pool).table, self.job, pool).layout

    def rows(self, pool: Pool, windows: range, layout: Layout | None = None) -> Rows[Any] | None:
        """Read some windows' rows, if there are any, into memory. The layout is by default the job's own."""
        layout = layout or self.layout(pool)
        total = sum(rows for window, (rows, _) in self.counts.items() if window in windows)
        most = min(_MOST_ROWS, _MOST_NUMBERS // layout.task.numbers_in_a_case(layout))
        highest_key = LAST_HASH if total <= most else LAST_HASH * most // total
        ages = _ages(self.deliveries, self.counted[1])
        feeds = [
            feed_of(self.job, alike, pool, ages=ages)
            for alike in by_columns(_holding(self.deliveries, windows))
        ]
        found: list[tuple[Rows[Any], Identities]] = []
        for feed, order in zip(feeds, Order.of(feeds), strict=True):
            try:
                source = feed.source(layout, self.windows, pool)
            except InputError:
                if not feed.scored:
                    raise
                continue  # These scores were written before the settings asked for a column that they lack.
            source = source.where(partial(_is_wanted, self.windows, windows, self.model))
            found += source.fold(pool, partial(_sampled, source.layout, order, highest_key)) or []
        if not any(len(rows) for rows, _ in found):
            return None
        rows = Rows.concat(_of_one_type([rows for rows, _ in found]))
        return latest_rows(rows, Identities.concat([each for _, each in found]))

    def count(self, current: Calibration, session: Session, set_aside: Mapping[int, bool]) -> Result:
        """Bring the record up to date with the files, and return what `monitor` would say of a version."""
        recent = self
        while True:
            try:
                change = History.read(
                    self.store, self.windows, partial(recent._change, current, set_aside, session.pool)
                )
                recorded = record(self.store, change, session)
            except Overtaken:
                recent = self.gather(self.job, self.store, session.pool)
                continue
            notes = [] if change.deliveries else ["The data has not changed, so none of it was read."]
            return review(self.store, self.windows, current, recorded, session, notes)

    def _change(
        self, current: Calibration, set_aside: Mapping[int, bool], pool: Pool, history: History
    ) -> Change:
        name, counted = self.counted
        if name != history.index.deliveries:
            raise Overtaken
        trailing = self.end - self.job.warmup
        lately = self.end - int(self.job.label_days * 86_400 * 10**6 // self.windows.length) - 1
        horizons = Horizons(trailing, min(trailing, lately), history.index.pruned_until or -_NEVER)
        believed = {count.window for count in self._believed}
        stray = {count.window for count in self._totals} - believed
        found = difference(counted, self.deliveries, stray, horizons)

        # Files from before both the record and the current version have nothing that could count.
        span = calibrated_range(current)
        first = min([self.windows.index(span[1]) if span else trailing, *history.extent[:1]])
        changed = [
            each for each in found.changed if any(each.joined or c.window >= first for c in each.counts)
        ]
        wanted = tuple({count.window for each in changed for count in each.counts} - stray)
        ages, feeds = _ages(self.deliveries, found.listed), []
        for deliveries, only in ((changed, wanted), (found.others, tuple(found.restated))):
            for alike in by_columns(deliveries):
                feed = feed_of(self.job, alike, pool, only=only, ages=ages)
                feeds.append((feed, reader_of(self.store, alike) if feed.scored else current))
        scorers = {each.joined.version for each in [*changed, *found.others] if each.joined}
        return Change(
            self.windows,
            feeds,
            may_count=partial(_is_later, self.windows.start(trailing)),
            restated=found.restated,
            set_aside=_news(set_aside, found.restated, history),
            pruned=frozenset(scorers - {each.version for each in self.store.versions()} if scorers else ()),
            deliveries=None if found.listed == counted else (name, found.listed),
        )

    @cached_property
    def _totals(self) -> list[Count]:
        """All files' counts of rows with true values, by window. A copy of a file adds nothing."""
        totals: dict[tuple[int, str], Count] = {}
        for count in {count for each in self.deliveries for count in each.counts if count.rows}:
            key = (count.window, count.model or "")
            totals[key] = added(totals[key], count) if key in totals else count
        return [totals[key] for key in sorted(totals)]

    @cached_property
    def _now(self) -> int:
        """The window that is under way, unless all the rows are dated after it, as made-up ones may be."""
        now = self.windows.index(int(time.time() * 10**6))
        return now if self._totals[0].window <= now else _NEVER

    @cached_property
    def _believed(self) -> list[Count]:
        """A few rows with wild dates must not pull the trailing windows away from the rest."""
        rows: dict[int, int] = {}
        for count in self._totals:
            rows[count.window] = rows.get(count.window, 0) + count.rows
        stray, past = stray_windows(rows), [count for count in self._totals if count.window <= self._now]
        return [count for count in past if count.window not in stray] or past


def _holding(deliveries: Sequence[Delivery], windows: range) -> list[Delivery]:
    return [each for each in deliveries if any(count.window in windows for count in each.counts)]


def _ages(deliveries: Sequence[Delivery], counted: Mapping[str, Delivered]) -> dict[str, tuple[float, ...]]:
    """Order files by the run that counted them, and within a run by when they were written."""
    ages: dict[str, tuple[float, ...]] = {}
    for each in deliveries:
        was = counted.get(each.name)
        ages[each.url] = (was.arrival if was and was.stamp == each.stamp else _NEVER, each.written)
    return ages


def _news(set_aside: Mapping[int, bool], restated: frozenset[int], history: History) -> dict[int, bool]:
    """Leave out what the record knows already, so that it need not replay those windows."""
    cells = history.cells(range(min(set_aside, default=0), max(set_aside, default=-1) + 1), detail=False)
    stored = {cell.window for cell in cells if cell.set_aside} - restated
    return {
        window: flag
        for window, flag in set_aside.items()
        if flag != (window in stored) and window >= history.extent.start
    }


def _is_later(trailing: int, calibration: Calibration, rows: Rows[Any]) -> Bools:
    """`data` holds the history too. Of rows that it did not score, a version answers only for later ones."""
    if LEVEL in rows.extra:
        return outside_calibration(calibration, rows)
    span = calibrated_range(calibration)
    return rows.clock > span[1] if span else rows.clock >= trailing


def _is_wanted(windows: Windows, wanted: range, model: str | None, rows: Rows[Any]) -> Bools:
    window = windows.index(rows.clock)
    kept: Bools = rows.known & (window >= wanted.start) & (window < wanted.stop)
    if rows.model_version is None or model is None:
        return kept
    models = Keys.of(rows.model_version)
    kept &= np.array([name == model for name in models.names], bool)[models.codes]
    return kept


def _sampled(
    layout: Layout, order: Order, highest_key: int, rows: Rows[Any]
) -> list[tuple[Rows[Any], Identities]]:
    """All deliveries of a row share its key, so they are in or out together."""
    if not len(rows):
        return []
    identities = Identities.of(rows, layout, order(rows.position))
    kept = identities.key <= np.uint64(highest_key)
    return [(replace(rows, extra={}).where(kept), identities.take(kept))]


def _of_one_type(batches: list[Rows[Any]]) -> list[Rows[Any]]:
    """Batches of `data` and of scores may differ in the type of their ids, and in having a model's name."""
    if len({rows.id.type for rows in batches}) > 1:
        batches = [replace(rows, id=as_text(rows.id)) for rows in batches]
    if any(rows.model_version is None for rows in batches):
        batches = [replace(rows, model_version=None) for rows in batches]
    return batches
