"""Merging: on a worker, the new outcomes of some windows meet their recorded rows, and each row is kept once."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.jobs.monitor.assessing import Serving
from otcp_dist.jobs.monitor.feed import positions_of
from otcp_dist.jobs.monitor.identity import RECORDED, Identities, best, has_repeats, numbered
from otcp_dist.jobs.monitor.spill import Spill, read_spills
from otcp_dist.jobs.monitor.totals import cells_of_table, with_columns
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.store.record.folder import Folder, MissingFile
from otcp_dist.store.record.rows import read_part, slots_of, write_part
from otcp_dist.store.record.head import SHARDS, Part
from otcp_dist.store.schema.history import NOT_SAMPLED, ROWS

_WHOLE = 1 << 15
"""A row with all its true values knows more than one with any number of steps."""


@dataclass(frozen=True)
class Share:
    """One task's share of the record: whole windows, or a range of one large window's keys."""

    low: int
    high: int
    """The slots from `low` up to but not including `high`."""
    windows: tuple[int, ...]
    parts: tuple[Part, ...]
    """The files that hold its recorded rows."""
    spills: tuple[Spill, ...] = field(compare=False)
    restated: tuple[int, ...] = ()
    """Those of its windows whose recorded outcomes give way, whether or not their rows come again."""
    servings: Mapping[int, Serving] = field(default_factory=dict, compare=False)
    """The version and level that served most of each recorded window."""


@dataclass
class Merged:
    parts: list[Part] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    added: Counter[int] = field(default_factory=Counter)
    """How many rows each window gained."""
    changed: bool = False
    again: Spill | None = None
    """Rows that must first be assessed by another version or level. Nothing was merged then."""
    versions: set[str] = field(default_factory=set)
    """The versions that `again` names."""


@dataclass(frozen=True)
class Merger:
    """Called on each share. It returns None if another run has replaced one of the share's files."""

    folder: Folder
    subjects: Mapping[str, Subject]
    unusable: frozenset[str]
    """Versions that cannot assess these tables: they were pruned, or need other columns."""
    numbered_copies: bool
    """Whether rows come with their copy numbers, as they do for windows of rows."""
    keeps_scored: bool
    """Whether a restated window's scored rows stay, as pending, when they do not come again."""
    forgets_servings: bool
    """Whether a restated window's rows are assessed as the run says, whoever served them before."""

    def __call__(self, share: Share) -> Merged | None:
        try:
            table = self._entries(share)
        except MissingFile:
            return None
        if table is None:
            return Merged()
        if not share.parts and table["unseen"].to_numpy().all() and not share.servings:
            if not has_repeats(table["key"].to_numpy()):
                return self._store(share, table, _all_new(table))
        choice = _Choice(table, share, self)
        if choice.again.any():
            return choice.ask_again()
        return self._store(share, *choice.rows())

    def _entries(self, share: Share) -> pa.Table | None:
        """Return the share's recorded rows, and then its new ones."""
        tables = [as_entries(read_part(self.folder, part)) for part in share.parts]
        if share.spills:
            tables.append(read_spills(share.spills))
        if not tables:
            return None
        table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
        slots = slots_of(table["window"].to_numpy(), table["key"].to_numpy())
        kept = (slots >= share.low) & (slots < share.high)
        order, again = table["order"].to_numpy(), table["again"].to_numpy()
        if again.any():
            # A row's second assessment takes the place of its first.
            newest = np.zeros(len(table), bool)
            newest[best(numbered(order), again, np.arange(len(table)))] = True
            kept &= newest | (order < 0)
        if not kept.any():
            return None
        return table if kept.all() else table.filter(kept)

    def _store(self, share: Share, table: pa.Table, merged: Merged) -> Merged:
        if not len(table):
            return merged
        shards = max(1, SHARDS // (share.high - share.low))
        table, merged.cells = cells_of_table(table.select(ROWS.names), self.subjects, shards)
        if not merged.changed and all(
            share.low <= part.low and part.high <= share.high for part in share.parts
        ):
            merged.parts = list(share.parts)
        else:
            merged.parts = [write_part(self.folder, table, share.low, share.high)]
        return merged


def as_entries(recorded: pa.Table) -> pa.Table:
    """Give recorded rows the columns that new rows have."""
    yes, no = np.ones(len(recorded), bool), np.zeros(len(recorded), bool)
    order = RECORDED + recorded["copy"].to_numpy().astype(np.int64)
    # Whether a key has copies is decided by the new rows that share it.
    return with_columns(recorded, by_id=yes, order=order, unseen=yes, again=no)


def _all_new(table: pa.Table) -> Merged:
    known = int(pc.sum(table["known"]).as_py())
    return Merged(
        counts=Counter(new=known, kept=len(table), steps=int(pc.sum(table["steps"]).as_py())), changed=True
    )


class _Choice:
    """Decides, for each distinct row among a share's entries, who served it and which entry stands for it."""

    def __init__(self, table: pa.Table, share: Share, merger: Merger) -> None:
        self.merger = merger
        self.order = table["order"].to_numpy()
        self.is_recorded = self.order < 0
        self.is_restated = np.isin(table["window"].to_numpy(), share.restated)
        self.is_withdrawn = self.is_recorded & self.is_restated
        known = table["known"].to_numpy() & ~self.is_withdrawn
        if not merger.numbered_copies:
            identities = Identities.of_table(with_columns(table, known=known))
            table = with_columns(table, copy=identities.copies())
        self.table = table
        self.numbers = numbered(self.column("key"), self.column("copy"))

        # Each of these has one element for each distinct row.
        self.recorded = best(self.numbers, self.is_recorded, self.order)
        self.was_recorded = self.is_recorded[self.recorded]
        self.first = self._first_serving()
        self.version, self.level = self._serving(share.servings)
        knowledge = np.where(self.is_withdrawn, 0, known * _WHOLE + self.column("steps"))
        self.latest = best(self.numbers, knowledge, self.order)
        self.step_values, has_gaps = self._joined_steps()
        self.entry, self.again, self.stuck = self._entry(knowledge, has_gaps)

    def column(self, name: str) -> Array:
        values: Array = self.table[name].to_numpy()
        return values

    def _first_serving(self) -> Ints:
        """Return the entry that says who served each row: its first score, or else its first count."""
        counts = self.column("unseen") & ~self.column("again")
        if self.merger.forgets_servings:
            counts = counts & ~self.is_withdrawn
        merit = np.where(counts, 2 + self.column("scored"), ~self.is_recorded)
        return best(self.numbers, merit, -self.order)

    def _serving(self, servings: Mapping[int, Serving]) -> tuple[Ints, Array]:
        version, level = self.column("version")[self.first], self.column("level")[self.first]
        if self.merger.forgets_servings:
            return version, level
        # A row that nobody scored, in a window that is restated or that the current version has learned
        # from, is held against the version that served its window.
        untold = ~self.is_recorded & ~self.column("scored") & (self.is_restated | ~self.column("unseen"))
        rows = np.flatnonzero(untold[self.first])
        windows = self.column("window")[self.first[rows]]
        for window in servings.keys() & set(np.unique(windows).tolist()):
            name, own_level = servings[window]
            if name not in self.merger.unusable:
                version[rows[windows == window]], level[rows[windows == window]] = int(name[1:]), own_level
        return version, level

    def _joined_steps(self) -> tuple[dict[int, bytes], Bools]:
        """Return the true values of each path that is known better from all its entries than from one."""
        present = np.flatnonzero((self.column("steps") > 0) & ~self.is_withdrawn)
        present = present[
            np.bincount(self.numbers[present], minlength=len(self.latest))[self.numbers[present]] > 1
        ]
        present = present[np.argsort(self.order[present], kind="stable")]
        joined: dict[int, Array] = {}
        packed = self.table["step_values"]
        for entry, values in zip(present.tolist(), packed.take(present).to_pylist(), strict=True):
            number, steps = int(self.numbers[entry]), np.frombuffer(values, "<f8")
            earlier = joined.get(number, steps)
            joined[number] = (
                np.where(np.isnan(steps), earlier, steps) if len(earlier) == len(steps) else steps
            )
        better = {
            number: steps.tobytes()
            for number, steps in joined.items()
            if not np.array_equal(steps, np.frombuffer(packed[self.latest[number]].as_py(), "<f8"), True)
        }
        has_gaps = np.zeros(len(self.latest), bool)
        has_gaps[list(better)] = True
        # Only a new entry can be read again.
        self.latest[has_gaps] = best(self.numbers, self.column("steps") > 0, self.order)[has_gaps]
        return better, has_gaps

    def _entry(self, knowledge: Ints, has_gaps: Bools) -> tuple[Ints, Bools, Bools]:
        """Return each row's entry, whether it must be assessed again, and whether it should but cannot be."""
        entry = self.latest.copy()
        # Of a row that is still pending, the first serving is all there is to keep.
        blank = (knowledge[entry] == 0) & self.column("unseen")[self.first] & ~self.is_withdrawn[self.first]
        entry[blank] = self.first[blank]
        content = self.column("content")
        repeated = self.was_recorded & (content[entry] == content[self.recorded]) & ~has_gaps
        repeated &= self._served_by(self.recorded) & ~self._served_by(entry)
        self.confirmed = repeated & ~self.is_recorded[entry]
        entry[repeated] = self.recorded[repeated]

        wrong = ~self.is_recorded[entry] & (~self._served_by(entry) | has_gaps)
        unusable = np.isin(self.version, [int(name[1:]) for name in self.merger.unusable])
        stuck = wrong & (unusable | self.column("again")[entry])
        entry[stuck & self.was_recorded] = self.recorded[stuck & self.was_recorded]
        return entry, wrong & ~stuck, stuck

    def _served_by(self, entries: Ints) -> Bools:
        same: Bools = self.column("version")[entries] == self.version
        return same & (self.column("level")[entries] == self.level)

    def ask_again(self) -> Merged:
        rows = np.flatnonzero(self.again)
        position = positions_of(self.order[self.entry[rows]])
        steps = pa.array(
            [self.step_values.get(row) for row in rows.tolist()] if self.step_values else pa.nulls(len(rows)),
            pa.binary(),
        )
        asked = pa.table(
            {
                "position": position,
                "version": self.version[rows],
                "level": self.level[rows],
                "step_values": steps,
            }
        )
        spill = Spill.write_in_order(asked, position, self.merger.folder.scratch)
        return Merged(again=spill, versions={f"v{number}" for number in np.unique(self.version[rows])})

    def rows(self) -> tuple[pa.Table, Merged]:
        """Return the rows to keep, and what has changed."""
        entry, scored = self.entry, self.column("scored")[self.first] & self._served_by(self.entry)
        gone = self.is_withdrawn[entry] & ~self.confirmed & ~self.stuck
        emptied = gone & scored & self.merger.keeps_scored
        calibrated = ~self.was_recorded & ~self.column("unseen")[entry]
        kept = ~calibrated & (~gone | emptied)
        table = _emptied(with_columns(self.table.take(entry[kept]), scored=scored[kept]), emptied[kept])

        known = self.column("known")[entry] & ~gone
        was_known = self.was_recorded & self.column("known")[self.recorded]
        differs = ~self.was_recorded | ~self._served_by(self.recorded) & self._served_by(entry)
        for name in ("content", "known", "steps"):
            differs |= self.column(name)[entry] != self.column(name)[self.recorded]
        differs |= scored != self.column("scored")[self.recorded]
        offered = self.column("known") & ~self.is_recorded
        counts = Counter(
            new=int((kept & known & ~was_known).sum()),
            corrected=int((known & was_known & differs).sum()),
            withdrawn=int((gone & was_known).sum()),
            kept=int((~self.is_recorded & ~calibrated[self.numbers]).sum()),
            steps=int((kept & differs & (self.column("steps")[entry] > 0)).sum()),
            stuck=int(self.stuck.sum()),
            calibrated=int((offered & calibrated[self.numbers]).sum()),
        )
        added = Counter(self.column("window")[entry[kept & ~self.was_recorded]].tolist())
        return table, Merged(counts=counts, added=added, changed=bool((kept & differs | gone).any()))


def _emptied(table: pa.Table, which: Bools) -> pa.Table:
    """Make some rows pending again."""
    if not which.any():
        return table
    blanks = {"known": False, "covered": 0, "member": 0, "steps": 0, "steps_covered": 0, "content": 0}
    blanks |= {"p_value_bin": NOT_SAMPLED, "errors": None, "step_values": None}
    columns = {
        name: pc.if_else(which, pa.scalar(blank, table[name].type), table[name])
        for name, blank in blanks.items()
    }
    return with_columns(table, **columns)
