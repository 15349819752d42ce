"""Merging: on a worker, some windows' new outcomes meet their recorded rows, and each row is kept once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from otcp_dist.jobs.monitor.choice import Choice, Rules
from otcp_dist.jobs.monitor.drafts import Draft
from otcp_dist.jobs.monitor.identity import RECORDED, best, has_repeats, numbered
from otcp_dist.jobs.monitor.outcomes import in_full
from otcp_dist.jobs.monitor.spill import Spill
from otcp_dist.jobs.monitor.totals import cells_of_table, with_columns
from otcp_dist.monitoring.cells import Cell, Subject
from otcp_dist.store.record.folder import Folder, MissingFile
from otcp_dist.store.record.head import SHARDS, Part
from otcp_dist.store.record.rows import read_part, slots_of, write_part
from otcp_dist.store.schema.history import ROWS
from otcp_dist.store.served import Serving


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
    drafts: tuple[Draft, ...] = field(compare=False)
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

    @classmethod
    def of_new(cls, cells: Sequence[Cell]) -> "Merged":
        counts = Counter[str]()
        for cell in cells:
            counts.update(new=cell.rows, kept=cell.sized, steps=cell.steps)
        return cls(cells=list(cells), counts=counts, changed=bool(cells))


@dataclass(frozen=True)
class Merger:
    """Called on each share. It returns None if another run has replaced one of the share's files."""

    folder: Folder
    subjects: Mapping[str, Subject]
    rules: Rules

    def __call__(self, share: Share) -> Merged | None:
        try:
            table = self._entries(share)
        except MissingFile:
            return None
        if table is None:
            return Merged()
        if (
            not share.servings
            and table["unseen"].to_numpy().all()
            and not has_repeats(table["key"].to_numpy())
        ):
            return self._store(share, table, None)
        choice = Choice(table, share.restated, share.servings, self.rules)
        asked = choice.to_assess_again()
        if len(asked):
            spill = Spill.write_in_order(asked, asked["position"].to_numpy(), self.folder.scratch)
            return Merged(
                again=spill, versions={f"v{number}" for number in asked["version"].unique().to_pylist()}
            )
        kept = choice.kept()
        return self._store(
            share, kept.rows, Merged(counts=kept.counts, added=kept.added, changed=kept.changed)
        )

    def _entries(self, share: Share) -> pa.Table | None:
        """Return the share's recorded rows, and then its new ones."""
        tables = [as_entries(read_part(self.folder, part)) for part in share.parts]
        tables += [in_full(spill.read()) for spill in share.spills]
        tables += [draft.entries(self.folder) for draft in share.drafts]
        if not tables:
            return None
        table = pa.concat_tables([_within(each, share) for each in tables], promote_options="permissive")
        again = table["again"].to_numpy()
        if again.any():
            # A row's second assessment takes the place of its first.
            kept = table["order"].to_numpy() < 0
            kept[best(numbered(table["order"].to_numpy()), again, np.arange(len(table)))] = True
            table = table.filter(kept)
        return table.combine_chunks() if len(table) else None

    def _store(self, share: Share, table: pa.Table, merged: Merged | None) -> Merged:
        """Write the share's rows. Without a `merged` that says what has changed, they are all new."""
        if merged and not len(table):
            return merged
        shards = max(1, SHARDS // (share.high - share.low))
        table, cells = cells_of_table(table.select(ROWS.names), self.subjects, shards)
        merged = replace(merged, cells=cells) if merged else Merged.of_new(cells)
        if not merged.changed and all(
            share.low <= part.low and part.high <= share.high for part in share.parts
        ):
            merged.parts = list(share.parts)
        else:
            merged.parts = [write_part(self.folder, table, share.low, share.high)]
        return merged


def _within(table: pa.Table, share: Share) -> pa.Table:
    slots = slots_of(table["window"].to_numpy(), table["key"].to_numpy())
    inside = np.flatnonzero((slots >= share.low) & (slots < share.high))
    # Rows that were spilled in order lie together, and need no copy.
    if len(inside) and inside[-1] - inside[0] + 1 == len(inside):
        return table.slice(inside[0], len(inside))
    return table.take(inside)


def as_entries(recorded: pa.Table) -> pa.Table:
    """Give recorded rows the columns that new rows have."""
    yes, no = np.ones(len(recorded), bool), np.zeros(len(recorded), bool)
    order = RECORDED + recorded["copy"].to_numpy().astype(np.int64)
    # Whether a key has copies is decided by the new rows that share it.
    return with_columns(recorded, by_id=yes, order=order, unseen=yes, again=no)
