"""The pass over a table: on the workers, each row is assessed, and its outcome is spilled by window."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Bools, Ints
from otcp_dist.jobs.monitor.drafts import LEAST_ROWS, Draft, write_drafts
from otcp_dist.jobs.monitor.feed import LEVEL, VERSION, Order, positions_of, reads_alike
from otcp_dist.jobs.monitor.identity import Identities, numbered
from otcp_dist.jobs.monitor.outcomes import divided, in_full, outcomes
from otcp_dist.jobs.monitor.spill import (
    TASK_ROWS,
    Spill,
    gathered,
    read_positions,
    spill_keys,
    with_constants,
)
from otcp_dist.jobs.monitor.totals import with_columns
from otcp_dist.keys import Keys
from otcp_dist.monitoring.tally import encode
from otcp_dist.monitoring.windows import MAX_WINDOWS, Windows, too_many_windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.rows import slots_of
from otcp_dist.store.record.spans import within
from otcp_dist.store.record.subjects import subject_of
from otcp_dist.store.served import Serving, Versions
from otcp_dist.store.versions import version_name
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass
class Assessed:
    """What a pass leaves for the merge."""

    spills: list[Spill] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)
    window_rows: Counter[int] = field(default_factory=Counter)
    versions: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    """How many rows had true values, and how many were left out for each reason."""
    left: set[str] = field(default_factory=set)
    """The versions whose rows were left for another pass."""
    keys: list[Spill] = field(default_factory=list)
    """The rows' keys alone, if they were asked for."""

    def add(self, window_rows: Mapping[int, int], versions: set[str]) -> None:
        self.window_rows.update(window_rows)
        self.versions |= versions
        if len(self.window_rows) > MAX_WINDOWS:
            raise too_many_windows(len(self.window_rows))

    def __add__(self, other: Self) -> Self:
        both = type(self)(
            self.spills + other.spills,
            self.drafts + other.drafts,
            counts=self.counts + other.counts,
            keys=self.keys + other.keys,
        )
        for each in (self, other):
            both.add(each.window_rows, each.versions)
            both.left |= each.left
        return both


@dataclass
class _Pace:
    """How fast the clock runs in a part of a table, which tells how large its windows are."""

    rows: int = 0
    first: float = math.inf
    last: float = -math.inf

    def add(self, clock: Ints) -> None:
        self.rows += len(clock)
        self.first, self.last = min(self.first, int(clock.min())), max(self.last, int(clock.max()))

    def rows_in(self, windows: Windows) -> float:
        return self.rows * windows.length / (self.last - self.first + 1)


@dataclass(frozen=True)
class Assessor:
    """Called on each part of a table."""

    read: Callable[[Any], Iterator[Rows[Any]]]
    layout: Layout
    order: Order
    versions: Versions
    serving: Serving
    """The version whose layout this is. It is taken to have served the rows, unless they are scores."""
    may_count: Callable[[Calibration, Rows[Any]], Bools]
    """Which rows are a fair test of a version."""
    windows: Windows
    sealed: Ints
    """The spans of time whose rows were counted, but are no longer kept."""
    recorded: range
    """The windows from the record's first to its last."""
    folder: Folder
    places: Callable[[Ints], tuple[Bools, Ints, Ints]] | None = None
    """For windows of rows: from positions, which rows are kept, and their windows and copy numbers."""
    appends_at: int | None = None
    """For windows of rows, on the guess that all are new: the first's number. Keys are then spilled too."""
    pruned: frozenset[str] = frozenset()
    """Versions that scores may name though they are gone."""
    again: Sequence[Spill] | None = None
    """In a second pass: the rows to assess, each with the version and level that did serve it."""
    only: frozenset[str] | None = None
    """The versions whose rows this pass is for, if not all that read its layout."""

    def over(self, parts: Sequence[Any], pool: Pool) -> Assessed:
        assessed = pool.fold(self, parts)
        self.folder.written.update(draft.part.name for draft in assessed.drafts)
        return assessed

    def __call__(self, part: Any) -> Assessed:
        result, pace = Assessed(), _Pace()
        for constants, table in gathered(self._entries(part, result, pace)):
            self._keep(table, dict(constants), pace.rows_in(self.windows) > TASK_ROWS, result)
        return result

    def _keep(
        self, table: pa.Table, constants: dict[str, pa.Scalar], has_large_windows: bool, result: Assessed
    ) -> None:
        """Write entries as drafts if they may need no merge, and otherwise spill them."""
        table = with_columns(table, window=table["window"].combine_chunks())
        window, key, scratch = table["window"].to_numpy(), table["key"].to_numpy(), self.folder.scratch
        # Rows in time order can be read back as they lie, unless their window must be cut by key.
        in_order = not has_large_windows and bool((window[1:] >= window[:-1]).all())
        may_draft = in_order and self._look_new(table, int(window[-1]))
        keys = np.sort(key) if may_draft or self.appends_at is not None else key
        if self.appends_at is not None:
            result.keys.append(spill_keys(keys, scratch))
        if may_draft and (keys[1:] != keys[:-1]).all():
            version = f"v{constants['version'].as_py()}"
            subjects = {version: subject_of(self.versions[version])}
            result.drafts += write_drafts(in_full(with_constants(table, constants)), subjects, self.folder)
        else:
            write = Spill.write if in_order else Spill.write_in_order
            result.spills.append(replace(write(table, slots_of(window, key), scratch), constants=constants))

    def _look_new(self, table: pa.Table, last_window: int) -> bool:
        """Whether entries are many consecutive rows of a file that all count, and reach beyond the record."""
        if self.again or self.places or len(table) < LEAST_ROWS or last_window in self.recorded:
            return False
        chunks = [chunk.to_numpy() for chunk in table["order"].chunks]
        joints = [after[0] - before[-1] for before, after in pairwise(chunks)]
        is_consecutive = all((np.diff(chunk) == 1).all() for chunk in chunks) and set(joints) <= {1}
        return bool(is_consecutive and pc.all(table["unseen"]).as_py())

    def _entries(self, part: Any, result: Assessed, pace: _Pace) -> Iterator[tuple[Any, pa.Table]]:
        """Yield each batch's entries: the columns that have a single value, and the others."""
        for batch in self.read(part):
            result.counts.update(invalid=batch.skipped if self.only is None else 0)
            if not len(batch):
                continue
            pace.add(batch.clock if self.windows.by_time else batch.position)
            for rows, serving in self.servings(batch):
                if not self._is_for_this_pass(serving[0]):
                    result.left.add(serving[0])
                    continue
                columns = self._assess(rows, serving, result.counts)
                if not columns:
                    continue
                windows, codes = encode(columns["window"])
                counts = np.bincount(codes).tolist() if len(windows) > 1 else [len(codes)]
                result.add(dict(zip(windows.tolist(), counts, strict=True)), {serving[0]})
                constants, table = divided(columns)
                yield tuple(constants.items()), table

    def servings(self, rows: Rows[Any]) -> Iterable[tuple[Rows[Any], Serving]]:
        """Divide a batch by the version and level that served each row."""
        if self.again is not None:
            return self._asked_again(rows, self.again)
        if VERSION not in self.layout.extra:
            return [(rows, self.serving)]
        versions, levels = Keys.of(rows.extra[VERSION]), rows.extra[LEVEL].cast(pa.float64())
        numbers = np.array([int(version_name(name)[1:]) for name in versions.names])
        served = _by_serving(rows, numbers[versions.codes], levels.to_numpy(zero_copy_only=False))
        # The record knows who served the rows of a pruned version, and keeps what it has of them.
        return [(own, self.serving if serving[0] in self.pruned else serving) for own, serving in served]

    def _asked_again(self, rows: Rows[Any], asked: Sequence[Spill]) -> Iterable[tuple[Rows[Any], Serving]]:
        positions = positions_of(self.order(rows.position))
        wanted = read_positions(asked, int(positions.min()), int(positions.max()) + 1)
        if wanted is None:
            return []
        _, mine, theirs = np.intersect1d(positions, wanted["position"].to_numpy(), return_indices=True)
        rows, wanted = rows.take(mine), wanted.take(theirs)
        if wanted["step_values"].null_count < len(wanted):
            rows = _with_recorded_steps(rows, wanted["step_values"].to_pylist(), self.layout)
        return _by_serving(rows, wanted["version"].to_numpy(), wanted["level"].to_numpy())

    def _is_for_this_pass(self, version: str) -> bool:
        """A version that reads other columns has a pass of its own."""
        if self.only is not None:
            return version in self.only
        return reads_alike(self.versions[version].layout, self.versions[self.serving[0]].layout)

    def _assess(self, rows: Rows[Any], serving: Serving, counts: Counter[str]) -> dict[str, Any]:
        calibration = self.versions[serving[0]]
        counts.update(known=int(np.count_nonzero(rows.known)))
        columns: dict[str, Any] = {
            "order": self.order(rows.position),
            "unseen": self.may_count(calibration, rows),
        }
        if self.places:
            kept, windows, columns["copy"] = self.places(positions_of(columns["order"]))
        elif self.appends_at is not None:
            kept, windows = columns["unseen"], self.windows.index(self.appends_at + rows.position)
        else:
            windows, sealed = self.windows.index(rows.clock), within(self.sealed, rows.clock)
            # A row that this version was calibrated on may be in the record, under an earlier version.
            in_record = (windows >= self.recorded.start) & (windows < self.recorded.stop)
            kept = ~sealed & (columns["unseen"] | in_record)
            counts.update(calibrated=int((rows.known & ~kept & ~sealed).sum()), kept=int(sealed.sum()))
        if not kept.any():
            return {}
        if not kept.all():
            rows, windows = rows.take(kept), windows[kept]
            columns = {name: column[kept] for name, column in columns.items()}
        identities = Identities.of(rows, self.layout, columns["order"])
        found = outcomes(calibration, self.versions.served(*serving), rows, identities, windows)
        kind = {
            "scored": VERSION in self.layout.extra,
            "by_id": bool(self.layout.id),
            "again": bool(self.again),
        }
        return {"copy": 0} | columns | found | kind


def _by_serving(rows: Rows[Any], versions: Ints, levels: Any) -> list[tuple[Rows[Any], Serving]]:
    if not len(rows):
        return []
    numbers = numbered(versions, levels.view(np.int64))
    _, examples = np.unique(numbers, return_index=True)
    return [
        (rows.where(numbers == number), (f"v{versions[example]}", float(levels[example])))
        for number, example in enumerate(examples)
    ]


def _with_recorded_steps(rows: Rows[Any], recorded: list[bytes | None], layout: Layout) -> Rows[Any]:
    """Fill the gaps in forecast paths with the true values that came before."""
    values = np.array(rows.cases.step_values)
    for place, packed in enumerate(recorded):
        if packed is not None:
            values[place] = np.frombuffer(packed, "<f8")
    return layout.task.with_step_values(rows, values)
