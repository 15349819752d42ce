"""Of several entries for one row, decides who served the row, and which entry stands for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.jobs.monitor.feed import positions_of
from otcp_dist.jobs.monitor.identity import Identities, best, numbered
from otcp_dist.jobs.monitor.totals import with_columns
from otcp_dist.store.schema.history import NOT_SAMPLED
from otcp_dist.store.served import Serving

_WHOLE = 1 << 15
"""A row with all its true values knows more than one with any number of steps."""
_PENDING = {"known": False, "content": 0, "covered": 0, "member": 0, "steps": 0, "steps_covered": 0}
_PENDING_SAMPLES = {"p_value_bin": NOT_SAMPLED, "errors": None, "step_values": None}


@dataclass(frozen=True)
class Rules:
    unusable: frozenset[str]
    """Versions that cannot assess these tables: they were pruned, or need other columns."""
    numbered_copies: bool
    """Whether rows come with their copy numbers, as they do for windows of rows."""
    keeps_scored: bool
    """Whether a restated window's scored rows stay, as pending, when they do not come again."""
    forgets_servings: bool
    """Whether a restated window's rows are assessed as the run says, whoever served them before."""


@dataclass(frozen=True)
class Kept:
    rows: pa.Table
    counts: Counter[str]
    added: Counter[int]
    """How many rows each window gained."""
    changed: bool


class Choice:
    """The rules are these.

    - A row was served by the version and level that first scored it, or else that first counted it.
    - Its true values are the latest. A gap never takes the place of a value.
    - If another version or level assessed those values, the row must be assessed again.
    - In a restated window, recorded entries are withdrawn: they say only who served their rows.
    """

    def __init__(
        self, entries: pa.Table, restated: Sequence[int], servings: Mapping[int, Serving], rules: Rules
    ) -> None:
        self.rules = rules

        # These have an element for each entry.
        self.order = entries["order"].to_numpy()
        self.is_recorded = self.order < 0
        self.is_restated = np.isin(entries["window"].to_numpy(), restated)
        self.is_withdrawn = self.is_recorded & self.is_restated
        known = entries["known"].to_numpy() & ~self.is_withdrawn
        if not rules.numbered_copies:
            entries = with_columns(
                entries, copy=Identities.of_table(with_columns(entries, known=known)).copies()
            )
        self.entries = entries
        self.row = numbered(self["key"], self["copy"])
        self.knowledge = np.where(self.is_withdrawn, 0, known * _WHOLE + self["steps"])

        # These have an element for each distinct row. Most are indices of entries.
        self.recorded = best(self.row, self.is_recorded, self.order)
        self.was_recorded = self.is_recorded[self.recorded]
        self.first = self._first_serving()
        self.version, self.level = self._serving(servings)
        self.entry = self._latest()
        self.step_values, has_gaps = self._joined_steps()
        self.is_confirmed = self._keep_recorded_if_the_same(has_gaps)
        self.must_repeat, self.is_stuck = self._wrongly_assessed(has_gaps)

    def __getitem__(self, column: str) -> Array:
        values: Array = self.entries[column].to_numpy()
        return values

    def to_assess_again(self) -> pa.Table:
        """Return the position, version and level of each row that needs it, and a path's true values."""
        rows = np.flatnonzero(self.must_repeat)
        steps = [self.step_values.get(row) for row in rows.tolist()] if self.step_values else None
        columns = {
            "position": positions_of(self.order[self.entry[rows]]),
            "version": self.version[rows],
            "level": self.level[rows],
            "step_values": pa.array(steps, pa.binary()) if steps else pa.nulls(len(rows), pa.binary()),
        }
        return pa.table(columns)

    def kept(self) -> Kept:
        """Return the rows as the record is to have them, and what has changed."""
        entry, recorded = self.entry, self.recorded
        scored = self["scored"][self.first] & self._served_by(entry)
        gone = self.is_withdrawn[entry] & ~self.is_confirmed & ~self.is_stuck
        emptied = gone & scored & self.rules.keeps_scored
        calibrated = ~self.was_recorded & ~self["unseen"][entry]
        stays = ~calibrated & (~gone | emptied)
        rows = _made_pending(
            with_columns(self.entries.take(entry[stays]), scored=scored[stays]), emptied[stays]
        )

        known, was_known = self["known"][entry] & ~gone, self.was_recorded & self["known"][recorded]
        has_new_values = ~self.was_recorded | (self["content"][entry] != self["content"][recorded])
        differs = has_new_values | (scored != self["scored"][recorded])
        differs |= self._served_by(entry) & ~self._served_by(recorded)
        is_offered = ~self.is_recorded
        counts = Counter(
            new=int((stays & known & ~was_known).sum()),
            corrected=int((known & was_known & has_new_values).sum()),
            withdrawn=int((gone & was_known).sum()),
            steps=int((stays & has_new_values & (self["steps"][entry] > 0)).sum()),
            stuck=int(self.is_stuck.sum()),
            kept=int((is_offered & ~calibrated[self.row]).sum()),
            calibrated=int((is_offered & calibrated[self.row] & self["known"]).sum()),
        )
        windows, added = np.unique(self["window"][entry[stays & ~self.was_recorded]], return_counts=True)
        changed = bool((stays & differs | gone).any())
        return Kept(rows, counts, Counter(dict(zip(windows.tolist(), added.tolist(), strict=True))), changed)

    def _first_serving(self) -> Ints:
        """Return the entry that says who served each row: its first score, or else its first count."""
        may_say = self["unseen"] & ~self["again"]
        if self.rules.forgets_servings:
            may_say &= ~self.is_withdrawn
        return best(self.row, np.where(may_say, 2 + self["scored"], ~self.is_recorded), -self.order)

    def _serving(self, servings: Mapping[int, Serving]) -> tuple[Ints, Floats]:
        version, level = self["version"][self.first], self["level"][self.first]
        if self.rules.forgets_servings:
            return version, level
        # A new row that nobody scored, in a window that is restated or that the current version has learned
        # from, is held against the version that served its window.
        is_open = ~self.is_recorded & ~self["scored"] & (self.is_restated | ~self["unseen"])
        rows = np.flatnonzero(is_open[self.first])
        windows = self["window"][self.first[rows]]
        for window in servings.keys() & set(np.unique(windows).tolist()):
            name, own_level = servings[window]
            if name not in self.rules.unusable:
                own = rows[windows == window]
                version[own], level[own] = int(name[1:]), own_level
        return version, level

    def _latest(self) -> Ints:
        entry = best(self.row, self.knowledge, self.order)
        # Of a row that is still pending, the first serving is all there is to keep.
        is_blank = (self.knowledge[entry] == 0) & self["unseen"][self.first] & ~self.is_withdrawn[self.first]
        return np.where(is_blank, self.first, entry)

    def _joined_steps(self) -> tuple[dict[int, bytes], Bools]:
        """Return the true values of the paths that all their entries together know better than the latest."""
        started = np.flatnonzero((self["steps"] > 0) & ~self.is_withdrawn)
        started = started[np.bincount(self.row[started], minlength=len(self.entry))[self.row[started]] > 1]
        started = started[np.argsort(self.order[started], kind="stable")]
        joined: dict[int, Floats] = {}
        latest: dict[int, tuple[int, Floats]] = {}
        for entry, packed in zip(
            started.tolist(), self.entries["step_values"].take(started).to_pylist(), strict=True
        ):
            row, steps = int(self.row[entry]), np.frombuffer(packed, "<f8")
            earlier = joined.get(row, steps)
            joined[row] = np.where(np.isnan(steps), earlier, steps) if len(earlier) == len(steps) else steps
            latest[row] = (entry, steps)
        better, has_gaps = {}, np.zeros(len(self.entry), bool)
        for row, (entry, steps) in latest.items():
            self.entry[row] = entry
            if not np.array_equal(steps, joined[row], equal_nan=True):
                better[row], has_gaps[row] = joined[row].tobytes(), True
        return better, has_gaps

    def _keep_recorded_if_the_same(self, has_gaps: Bools) -> Bools:
        """Save a second pass over rows that come again unchanged. Return which those are."""
        same: Bools = (
            self.was_recorded & (self["content"][self.entry] == self["content"][self.recorded]) & ~has_gaps
        )
        same &= self._served_by(self.recorded) & ~self._served_by(self.entry)
        self.entry[same] = self.recorded[same]
        return same

    def _wrongly_assessed(self, has_gaps: Bools) -> tuple[Bools, Bools]:
        """Return which rows must be assessed again, and which cannot be, and so stay as recorded."""
        wrong = ~self.is_recorded[self.entry] & (~self._served_by(self.entry) | has_gaps)
        is_unusable = np.isin(self.version, [int(name[1:]) for name in self.rules.unusable])
        stuck = wrong & (is_unusable | self["again"][self.entry])
        self.entry = np.where(stuck & self.was_recorded, self.recorded, self.entry)
        return wrong & ~stuck, stuck

    def _served_by(self, entries: Ints) -> Bools:
        """Whether each row's version and level are those that assessed one of its entries."""
        same: Bools = (self["version"][entries] == self.version) & (self["level"][entries] == self.level)
        return same


def _made_pending(rows: pa.Table, which: Bools) -> pa.Table:
    if not which.any():
        return rows
    blanks = {
        name: pa.scalar(blank, rows[name].type) for name, blank in (_PENDING | _PENDING_SAMPLES).items()
    }
    return with_columns(
        rows, **{name: pc.if_else(which, blank, rows[name]) for name, blank in blanks.items()}
    )
