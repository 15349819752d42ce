"""The monitor's history of one model: a journal with an entry for each run that brought new rows."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.monitoring.windows import Windows
from otcp_dist.store.journal import Entry, Journal, damaged
from otcp_dist.store.versions import Store, version_name

if TYPE_CHECKING:
    from otcp_dist.monitoring.review import Review

KINDS = ("seen", "judged")
_KEYS = ("windows", "subjects", "stretches", "added", "dropped", "standing")


@dataclass(frozen=True)
class Stretch:
    """Rows that one run appended to a stream whose clock is the row count."""

    start: int
    rows: int
    digests: list[int]
    """The sums of the rows' hashes, without and with their true values."""
    pending: bool


@dataclass
class History:
    """Everything recorded for one length of window. Other lengths have histories of their own."""

    windows: Windows
    length: int = 0
    """How many entries the journal had when it was read."""
    is_latest: bool = False
    """Whether the last run used these windows."""
    subjects: dict[str, Subject] = field(default_factory=dict)
    stretches: list[Stretch] = field(default_factory=list)
    cells: dict[str, dict[str, Cell]] = field(default_factory=lambda: {kind: {} for kind in KINDS})

    @classmethod
    def read(cls, store: Store, windows: Windows) -> "History":
        journal, history = _journal(store), cls(windows)
        for index, entry in enumerate(journal.entries()):
            history.is_latest = entry["windows"] == asdict(windows)
            try:
                history.apply(entry if history.is_latest else None)
            except (KeyError, TypeError, ValueError):
                raise damaged(journal.location(index), "has been altered") from None
        return history

    def of(self, kind: str) -> list[Cell]:
        return list(self.cells[kind].values())

    def review(self) -> "Review":
        # `score` asks this module for the controller's level, and must not wait for SciPy to load.
        from otcp_dist.monitoring.review import Review

        return Review(self.windows, self.of("seen"), self.of("judged"), self.subjects)

    def entry(
        self,
        subjects: Mapping[str, Subject],
        stretches: Sequence[Stretch],
        changes: Mapping[str, tuple[list[Cell], list[Cell]]],
    ) -> Entry:
        """Describe a run. `changes` has the cells of each kind to add and to drop."""
        gone = {id(cell) for _, dropped in changes.values() for cell in dropped}
        return {
            "windows": asdict(self.windows),
            "subjects": {name: asdict(each) for name, each in subjects.items() if name not in self.subjects},
            "stretches": [asdict(stretch) for stretch in stretches],
            "added": {kind: [_to_json(cell) for cell in changes[kind][0]] for kind in KINDS},
            "dropped": {
                kind: [key for key, c in self.cells[kind].items() if id(c) in gone] for kind in KINDS
            },
        }

    def apply(self, entry: Entry | None) -> None:
        """Take in the journal's next entry, or with None pass over it."""
        self.length += 1
        if entry is None:
            return
        self.subjects |= {name: Subject(**each) for name, each in entry["subjects"].items()}
        self.stretches += [Stretch(**each) for each in entry["stretches"]]
        for kind, cells in self.cells.items():
            for key in entry["dropped"][kind]:
                del cells[key]
            cells |= {f"{self.length - 1}.{i}": _from_json(c) for i, c in enumerate(entry["added"][kind])}

    def record(self, store: Store, entry: Entry, standing: Entry) -> bool:
        """Store the entry that was applied last, or return False if another run got there first.

        `standing` repeats the conclusions, so that other jobs need read only the last entry.
        """
        return _journal(store).append_at(self.length - 1, entry | {"standing": standing})


def latest_windows(store: Store) -> Windows | None:
    """Return the windows of the last run, or None if the model has never been monitored."""
    last = _journal(store).last()
    return Windows(**last["windows"]) if last else None


def drift_since(store: Store, version: str | int) -> int | None:
    """Return the window in which the drift behind a version's alarm began, or None if it has no alarm."""
    since: int | None = _standing(store).get("alarms", {}).get(version_name(version))
    return since


def alarm_stands(store: Store, version: str | int) -> bool:
    return drift_since(store, version) is not None


def controller_level(store: Store, version: str | int) -> float | None:
    """Return the level that the controller asks of a version, or None if it has nothing to go on.

    The level carries over to later versions, as it does in a backtest, but not back to earlier ones.
    """
    standing = _standing(store)
    later = standing.get("level") is not None and int(version_name(version)[1:]) >= int(
        standing["version"][1:]
    )
    return float(standing["level"]) if later else None


def awaiting_labels(store: Store) -> set[str]:
    """Return the versions with rows whose true values the monitor is still waiting for."""
    return set(_standing(store).get("awaiting", ()))


def _standing(store: Store) -> Entry:
    last = _journal(store).last()
    return last["standing"] if last else {}


def _journal(store: Store) -> Journal:
    return Journal(store.location("monitor"), _KEYS)


def _to_json(cell: Cell) -> Entry:
    sketch = base64.b64encode(cell.sketch.astype("<i8").tobytes()).decode()
    return vars(cell) | {"sketch": sketch, "sums": {name: sums.tolist() for name, sums in cell.sums.items()}}


def _from_json(stored: dict[str, Any]) -> Cell:
    sketch = np.frombuffer(base64.b64decode(stored["sketch"]), "<i8")
    sums = {name: np.array(values) for name, values in stored["sums"].items()}
    return replace(Cell(**stored), sketch=sketch, sums=sums)
