"""A model's history as of one moment: what jobs read of the record, and how they change it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.monitoring.cells import Cell, Subject, in_order
from otcp_dist.monitoring.review import RECENT_WINDOWS, Review
from otcp_dist.monitoring.standing import Standing
from otcp_dist.monitoring.windows import Windows
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.record.folder import Folder, MemoryFolder, MissingFile
from otcp_dist.store.record.format_1 import old_journal, upgraded_head
from otcp_dist.store.record.head import Delivered, Head, Index, Joins, Part, heads
from otcp_dist.store.record.pages import first_page_to_rewrite, read_cells, read_parts, write_pages
from otcp_dist.store.record.runs import Run, writing
from otcp_dist.store.record.subjects import read_subjects, subject_of
from otcp_dist.store.versions import Store, version_name

Value = TypeVar("Value")

LISTED_WINDOWS = 10_000
"""`monitor` lists at least this many of the newest windows, so its time does not grow with the history."""


@dataclass(frozen=True)
class Tail:
    """The cells and parts of a history from one page on."""

    page: int
    cells: Sequence[Cell]
    parts: Sequence[Part]


@dataclass(frozen=True)
class History:
    """The record at one length of window. Other lengths have histories of their own.

    Another run may replace its files at any time. Work that reads them goes through `History.read`.
    """

    folder: Folder
    number: int
    """How many heads there had been."""
    head: Head
    index: Index

    @classmethod
    def open(cls, store: Store, windows: Windows | None = None) -> Self:
        """Open the history of these windows, by default those of the last run. Nothing is written."""
        folder = Folder(store.location("record"))
        number, head = Head.read(store)
        if not number and len(old_journal(store)):
            folder = MemoryFolder(folder.url)
            head = upgraded_head(store, folder)
        if windows is None:
            windows = head.histories[head.latest].windows if head.latest else Windows.parse("1d")
        return cls(folder, number, head, head.histories.get(windows.name) or Index(windows))

    @classmethod
    def read(cls, store: Store, windows: Windows | None, work: Callable[[Self], Value]) -> Value:
        """Do some work on the history, and again whenever another run has replaced a file under it."""
        while True:
            history = cls.open(store, windows)
            try:
                return work(history)
            except MissingFile:
                if len(heads(store)) == history.number:
                    raise

    @property
    def windows(self) -> Windows:
        return self.index.windows

    @property
    def standing(self) -> Standing:
        return self.index.standing

    @property
    def extent(self) -> range:
        """The windows from the first to the last."""
        pages = self.index.pages
        return range(pages[0].first, pages[-1].last + 1) if pages else range(0)

    def cells(self, windows: range | None = None, detail: bool = True) -> list[Cell]:
        """Return the cells of some windows, by default of all, in order."""
        wanted = self.extent if windows is None else windows
        pages = [page for page in self.index.pages if page.last >= wanted.start and page.first < wanted.stop]
        return in_order(cell for cell in read_cells(self.folder, pages, detail) if cell.window in wanted)

    def subjects(self, cells: Iterable[Cell]) -> dict[str, Subject]:
        return read_subjects(self.folder, {cell.version for cell in cells})

    def sealed_spans(self) -> Ints:
        """Return the spans of the clock whose rows were counted, but are not kept."""
        return np.array(
            self.folder.read_json(self.index.sealed, "[int]") if self.index.sealed else (), np.int64
        )

    def deliveries(self) -> tuple[str | None, dict[str, Delivered]]:
        """Return the name of the list of files that the scheduled jobs have counted, and that list."""
        name = self.index.deliveries
        return name, self.folder.read_json(name, "{delivery}") if name else {}

    def joins(self) -> Joins:
        return self.folder.read_json(self.head.joins, "joins") if self.head.joins else Joins()

    def review(self, calibration: Calibration, listed_from: int | None = None) -> dict[str, Any]:
        """Return the verdict on a version. It lists the newest windows, and all from `listed_from` on."""
        version, subject = str(calibration.version), subject_of(calibration)
        start = self._start_of_newest(LISTED_WINDOWS)
        start = start if listed_from is None else min(start, listed_from)
        shown, period = self.cells(range(start, self.extent.stop), detail=False), self._period(version)
        level = _controller_level(self.standing, version, subject)
        return Review(
            version, subject, self.windows, self.standing, shown, period, self.subjects(period), level
        ).result()

    def _start_of_newest(self, count: int) -> int:
        for page in reversed(self.index.pages):
            count -= page.windows
            if count <= 0:
                return page.first
        return self.extent.start

    def _period(self, version: str) -> list[Cell]:
        """Return the cells with true values that the verdict is about: the drift's, or else the latest."""
        episode = self.standing.episodes.get(version)
        if episode:
            return [cell for cell in self.cells(range(episode.since, episode.until + 1)) if cell.rows]
        own: list[Cell] = []
        for page in reversed(self.index.pages):
            if len({cell.window for cell in own}) >= RECENT_WINDOWS:
                break
            if page.versions[0] <= int(version[1:]) <= page.versions[1]:
                cells = self.cells(range(page.first, page.last + 1))
                own = [cell for cell in cells if cell.version == version and cell.rows] + own
        latest = sorted({cell.window for cell in own})[-RECENT_WINDOWS:]
        return [cell for cell in own if cell.window in latest]

    def tail(self, window: int) -> Tail:
        """Return all that a change to this window, or to later ones, may have to rewrite."""
        place = first_page_to_rewrite(self.index.pages, window)
        pages = self.index.pages[place:]
        return Tail(place, read_cells(self.folder, pages), read_parts(self.folder, pages))

    def rewritten(self, run: Run, tail: Tail) -> Index:
        """Store a changed tail, and return the index that has it."""
        pages = self.index.pages
        checkpoint = pages[tail.page].checkpoint if pages else None
        new, standing = write_pages(run.folder, checkpoint, tail.cells, tail.parts, self.subjects(tail.cells))
        return replace(self.index, pages=(*pages[: tail.page], *new), standing=standing)

    def commit(
        self, run: Run, head: Head, index: Index, before: Iterable[Part], after: Iterable[Part]
    ) -> bool:
        """Replace the index, and some parts by others, unless another run has committed."""
        head = replace(head, histories=head.histories | {self.windows.name: index})
        old = self.index.files() | {part.name for part in before}
        return run.commit(head, self.number, old, index.files() | {part.name for part in after})


def upgrade_record(store: Store) -> None:
    """Store a history of format 1 in today's form, before the first run that adds to it."""
    if len(heads(store)) or not len(old_journal(store)):
        return
    with writing(store) as run:
        head = upgraded_head(store, run.folder)
        run.commit(head, 0, set(), set(run.folder.written))


def chosen_windows(store: Store, job: Any) -> Windows:
    """Return the windows that a job names, or else those of the last run."""
    return Windows.parse(job.window) if "window" in job.model_fields_set else History.open(store).windows


def drift_since(store: Store, version: str | int) -> int | None:
    """Return the window in which the drift behind a version's alarm began, or None if it has no alarm."""
    episode = History.open(store).standing.episodes.get(version_name(version))
    return episode.since if episode else None


def awaiting_labels(store: Store, days: float) -> set[str]:
    """Return the versions with pending rows, unless those lie over this many days behind the newest row."""
    awaiting = set()
    for index in History.open(store).head.histories.values():
        patience = days * 86_400 * 10**6 / index.windows.length if index.windows.by_time else np.inf
        waits = index.standing.awaiting.items()
        awaiting |= {version for version, window in waits if index.pages[-1].last - window <= patience}
    return awaiting


def controller_level(store: Store, calibration: Calibration) -> float | None:
    """Return the level that the controller asks of a version, or None if it has nothing to go on."""
    return _controller_level(History.open(store).standing, str(calibration.version), subject_of(calibration))


def _controller_level(standing: Standing, version: str, subject: Subject) -> float | None:
    """The controller carries over to later versions of the same level, but not back to earlier ones."""
    if standing.version is None or int(version[1:]) < int(standing.version[1:]):
        return None
    if standing.controller.target != subject.confidence:
        return None
    return standing.controller.level(subject.curve, subject.ceiling)


class Activity(NamedTuple):
    scored: datetime | None
    """When `arrivals` last scored a file."""
    counted: datetime | None
    """When a run last added or changed a true value."""


def last_activity(store: Store) -> Activity:
    _, head = Head.read(store)
    return Activity(*(datetime.fromisoformat(each) if each else None for each in (head.scored, head.counted)))
