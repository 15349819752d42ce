"""Brings the history of format 1 into the record. That kept totals and no rows, so its cells are sealed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.monitoring.cells import Cell, Detail, Subject, in_order
from otcp_dist.monitoring.controller import P_VALUE_EDGES
from otcp_dist.monitoring.windows import Windows
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.journal import Entry, Journal, damaged
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Head, Index, Stretch
from otcp_dist.store.record.pages import write_pages
from otcp_dist.store.record.spans import spans_of
from otcp_dist.store.record.subjects import keep_subjects, subject_of
from otcp_dist.store.versions import Store

_UNIT = 4096
"""Its moments were whole numbers of this fraction."""
_KEYS = ("windows", "subjects", "stretches", "added", "dropped")


def old_journal(store: Store) -> Journal:
    """Return the log that had an entry for each run: the cells that it added, and those that it dropped."""
    return Journal(store.location("monitor"), _KEYS)


def upgraded_head(store: Store, folder: Folder) -> Head:
    """Write the histories of format 1 to the folder, and return the head that names them."""
    journal = old_journal(store)
    histories: dict[Windows, _OldHistory] = {}
    latest = None
    for number, entry in enumerate(journal.entries()):
        try:
            latest = Windows(**entry["windows"])
            histories.setdefault(latest, _OldHistory()).apply(number, entry)
        except (KeyError, TypeError, ValueError):
            raise damaged(journal.location(number), "has been altered") from None
    indices = {windows.name: old.index(windows, store, folder) for windows, old in histories.items()}
    return Head(histories=indices, latest=latest.name if latest else None)


@dataclass(frozen=True)
class _OldCell:
    cell: Cell
    target: float
    first: int
    last: int
    """The least and the greatest clock value."""


@dataclass
class _OldHistory:
    subjects: dict[str, Subject] = field(default_factory=dict)
    stretches: list[Stretch] = field(default_factory=list)
    seen: dict[str, _OldCell] = field(default_factory=dict)
    """Cells of all the rows, pending or not."""
    counted: dict[str, _OldCell] = field(default_factory=dict)
    """Cells of the rows with true values."""

    def apply(self, number: int, entry: Entry) -> None:
        for version, stored in entry["subjects"].items():
            predicted = stored.pop("task") != "scores"
            self.subjects[version] = Subject(
                **stored, predicted=predicted, confidence=0.0, dimension=1, curve=()
            )
        self.stretches += [Stretch(**stored) for stored in entry["stretches"]]
        for kind, cells in (("seen", self.seen), ("judged", self.counted)):
            for key in entry["dropped"][kind]:
                del cells[key]
            for place, stored in enumerate(entry["added"][kind]):
                cell = _cell(stored, self.subjects[stored["version"]])
                cells[f"{number}.{place}"] = _OldCell(cell, stored["target"], stored["first"], stored["last"])

    def index(self, windows: Windows, store: Store, folder: Folder) -> Index:
        targets = {old.cell.version: old.target for old in self.seen.values()}
        subjects = {version: self._subject(store, version, target) for version, target in targets.items()}
        keep_subjects(folder, subjects)
        pages, standing = write_pages(folder, None, self._cells(), [], subjects)
        spans = spans_of((old.first, old.last + 1) for old in self.counted.values())
        return Index(
            windows,
            tuple(pages),
            standing,
            sealed=folder.write_json("sealed", spans.tolist(), "[int]"),
            rows_placed=sum(stretch.rows for stretch in self.stretches),
            stretches=tuple(self.stretches),
        )

    def _subject(self, store: Store, version: str, target: float) -> Subject:
        try:
            return subject_of(Calibration.load(store, version))
        except InputError:  # It has been pruned, so no row will be added to it.
            return replace(self.subjects[version], confidence=target)

    def _cells(self) -> list[Cell]:
        """Return the counted cells, with each window's pending rows on the last of them."""
        counted = in_order(old.cell for old in self.counted.values())
        seen = in_order(old.cell for old in self.seen.values())
        pending: Counter[int] = Counter()
        for sign, cells in ((1, seen), (-1, counted)):
            for cell in cells:
                pending[cell.window] += sign * cell.rows
        last = {cell.window: replace(cell, rows=0) for cell in seen} | {cell.window: cell for cell in counted}
        by_key = {cell.key: cell for cell in counted}
        for window, rows in (+pending).items():
            by_key[last[window].key] = replace(last[window], pending=rows)
        return list(by_key.values())


def _cell(stored: dict[str, Any], subject: Subject) -> Cell:
    sums = stored["sums"]
    missed_and_member = np.reshape(sums.get("groups", np.zeros((len(subject.groups), 2))), (-1, 2))
    p_values = np.array(sums.get("p_values", np.zeros(len(P_VALUE_EDGES))), np.int64)
    detail = Detail(
        groups=np.column_stack([missed_and_member.sum(axis=1), missed_and_member[:, 1]]).astype(float),
        p_values=p_values,
        sampled=int(p_values.sum()),
        moments=np.array(sums.get("moments", np.zeros((3, len(subject.names))))) / _UNIT,
    )
    return Cell(
        window=stored["window"],
        version=stored["version"],
        confidence=stored["confidence"],
        # It counted members at the level that was served, and held them to no more than the version's own.
        promised=min(stored["confidence"], stored["target"]),
        rows=stored["rows"],
        pending=0,
        covered=sums.get("covered", 0),
        member=sums.get("member", 0),
        sized=0,
        size=0.0,
        width=0.0,
        steps=0,
        steps_covered=0,
        detail=detail,
        sealed=True,
    )
