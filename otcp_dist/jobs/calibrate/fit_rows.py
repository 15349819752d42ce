"""Draw the fit rows: those with the lowest hashes, so that the draw is the same however the table is cut."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.thresholds.groups import MAX_GROUPS
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.calibrate.split import Split
from otcp_dist.runtime.hashing import LAST_HASH
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import MIN_FIT_ROWS, PUBLISHED_FIT_ROWS, FitSettings
from otcp_dist.tasks.rows import Rows

_SHAPE_ROWS = 2**16
"""More fit rows than this no longer make a region smaller."""
_GROUP_ROWS = 2**20
"""With groups more are held, for what each group has of its own."""
_NUMBERS_IN_MEMORY = 2**23
"""64 MB."""
_SAFETY = 50
"""A group that expects this many times the threshold rows that it needs will not fall short by chance."""
_MOST_GROUPS_COUNTED = 10 * MAX_GROUPS
"""Most groups of a long tail have no fit row. This only bounds the memory of counting them."""


@dataclass(frozen=True)
class Counts:
    """How many rows a table has."""

    rows: int = 0
    skipped: int = 0
    known: Counter[str] = field(default_factory=Counter)
    """The rows with true values, by group."""
    eligible: Counter[str] = field(default_factory=Counter)
    """Those of them that are not in a threshold block."""

    def __add__(self, other: Self) -> Self:
        known = self.known + other.known
        _check_groups(len(known), _MOST_GROUPS_COUNTED)
        # Without blocks the two are one object, which halves the work on many groups.
        eligible = known if self.eligible is self.known and other.eligible is other.known else None
        return type(self)(
            self.rows + other.rows,
            self.skipped + other.skipped,
            known,
            self.eligible + other.eligible if eligible is None else eligible,
        )


@dataclass(frozen=True)
class _Candidates:
    """The eligible rows in a range of hashes, and the counts of the whole table."""

    parts: tuple[Rows, ...] = ()
    counts: Counts = field(default_factory=Counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts, self.counts + other.counts)

    @classmethod
    def of(cls, split: Split, low: int, rows: Rows) -> Self:
        """Keep the split's fit rows whose hash is at least `low`."""
        found = rows.for_calibration().take(split.is_fit(rows) & (split.hashes(rows) >= np.uint64(low)))
        known = rows.cases.group.counts(rows.known)
        eligible = rows.cases.group.counts(split.may_fit(rows)) if split.blocks else known
        return cls((found,), Counts(len(rows), rows.skipped, known, eligible))

    def in_hash_order(self, split: Split) -> Rows:
        rows = Rows.concat(self.parts)
        return rows.take(np.argsort(split.hashes(rows)))


@dataclass(frozen=True)
class Draw:
    """A table's split, with the fit rows that are held in memory."""

    split: Split
    counts: Counts
    rows: Rows
    """The fit rows that are held, in the order of their hashes."""
    fit_rows: int
    """How many there are in all. An estimate, if they are more than are held."""
    threshold_rows: Counter[str]
    """By group. Likewise."""
    typical: Rows
    """An even sample of the table, to describe it by. They are the fit rows, if there are any."""

    @property
    def for_shape(self) -> Rows:
        """In random order, but with each block's rows together, so that folds do not split blocks."""
        rows = _first(self.rows, _SHAPE_ROWS)
        if self.split.blocks is None:
            return rows
        return rows.take(np.argsort(self.split.blocks.hashes(rows), kind="stable"))

    def rest(self, source: Source, pool: Pool) -> Iterator[Rows]:
        """Yield the fit rows after `for_shape`, as many at a time as memory allows. Each takes a pass."""
        if not len(self.rows):
            return
        last = int(self.split.hashes(_first(self.rows, _SHAPE_ROWS))[-1])
        step = _hash_for(_in_memory(source), self.counts.eligible.total())
        for low in range(last + 1, self.split.cutoff, step):
            part = replace(self.split, cutoff=min(low + step, self.split.cutoff))
            found = source.fold(pool, partial(_Candidates.of, part, low))
            if found and any(map(len, found.parts)):
                yield found.in_hash_order(part)


def draw(source: Source, settings: FitSettings, pool: Pool) -> Draw:
    """Split the table, so that the fit has rows and no threshold can fall short, whatever the seed."""
    task, needed = source.layout.task, rows_needed(settings.confidence)
    fits_nothing = task.fits_nothing(settings)
    blocks = _divided(source, Blocks.find(source, settings.seed, pool), settings, fits_nothing)
    # Rows that only describe the table may come from any block.
    split = Split(settings.seed, None if fits_nothing else blocks)
    held = _rows_held(source, settings)
    found = _gather(source, split, held, pool)
    counts = found.counts
    _require_rows(source, counts, settings, 0 if fits_nothing else MIN_FIT_ROWS, needed, bool(blocks))
    rows = found.in_hash_order(split)
    if fits_nothing:
        return Draw(
            Split(settings.seed, blocks, 0), counts, _first(rows, 0), 0, counts.known, _first(rows, held)
        )
    if blocks:
        wanted = _rows_wanted(settings, counts.eligible.total(), held)
        drawn = _lowest(split, counts, rows, wanted, held)
        return replace(drawn, threshold_rows=counts.known - counts.eligible)
    drawn = _draw_within_groups(source, settings, split, counts, rows, held)
    return drawn if len(drawn.rows) else replace(drawn, typical=_first(rows, held))


def draw_all(source: Source, settings: FitSettings, pool: Pool) -> Draw:
    """Take every row for a fit row. The thresholds will come from another table."""
    blocks = Blocks.find(source, settings.seed, pool)
    split = Split(settings.seed, blocks and blocks.all_on_one_side(fit=True))
    held = _rows_held(source, settings)
    found = _gather(source, split, held, pool)
    known = found.counts.known
    if known.total() < MIN_FIT_ROWS:
        raise InputError(f"{source.name} has {known.total():,} rows to fit on, and needs {MIN_FIT_ROWS}.")
    wanted = _rows_wanted(settings, known.total(), held)
    drawn = _lowest(split, found.counts, found.in_hash_order(split), wanted, held)
    return replace(drawn, threshold_rows=known)


def _divided(
    source: Source, blocks: Blocks | None, settings: FitSettings, fits_nothing: bool
) -> Blocks | None:
    if blocks is None:
        return None
    if fits_nothing:
        return blocks.all_on_one_side(fit=False)
    layout, needed = source.layout, rows_needed(settings.confidence)
    divided = blocks.divided(needed)
    if divided or (layout.time_is_unnamed and not blocks.named):
        return divided
    if blocks.count < 2:
        raise InputError(
            f"All rows have the same {layout.block or layout.time}, so they cannot be split by it. "
            "Leave that flag out."
        )
    if blocks.named and blocks.count <= needed:
        raise InputError(
            f"{layout.block} has {blocks.count:,} blocks, and confidence {settings.confidence} needs "
            f"{needed + 1:,}: {needed:,} threshold blocks and one to fit on. "
            "Add blocks, or lower --confidence."
        )
    rows = int(blocks.sample_rows.sum())
    raise _too_few_rows(source, f"{rows:,} rows with true values", settings, MIN_FIT_ROWS, by_block=True)


def _draw_within_groups(
    source: Source, settings: FitSettings, split: Split, counts: Counts, rows: Rows, held: int
) -> Draw:
    """Take each group's lowest hashes, up to what the task allows it."""
    names = sorted(counts.known)
    totals = np.array([counts.known[name] for name in names])
    allowed = dict(zip(names, source.layout.task.fit_rows_allowed(totals, settings).tolist(), strict=True))
    wanted = _rows_wanted(settings, sum(allowed.values()), held)
    if len(names) == 1:
        drawn = _lowest(split, counts, rows, wanted, held)
        return replace(drawn, threshold_rows=counts.known - Counter({names[0]: drawn.fit_rows}))
    within, cutoffs = _within_allowance(rows, split, allowed)
    drawn = _lowest(split, counts, within, wanted, held)
    fitted = drawn.rows.cases.group.counts()
    if drawn.fit_rows > len(drawn.rows):
        # Further fit rows are drawn unseen, so only a group that expects many rows to be left may give any.
        many = _SAFETY * rows_needed(settings.confidence)
        share, last_held = drawn.split.cutoff / LAST_HASH, int(split.hashes(drawn.rows)[-1])
        for name in names:
            if counts.known[name] * (1 - share) > many:
                fitted[name] = int(counts.known[name] * share)
            else:
                cutoffs[name] = min(cutoffs.get(name, LAST_HASH), last_held + 1)
    lower = {name: cutoff for name, cutoff in cutoffs.items() if cutoff < drawn.split.cutoff}
    return replace(
        drawn, split=replace(drawn.split, group_cutoffs=lower), threshold_rows=counts.known - fitted
    )


def _within_allowance(rows: Rows, split: Split, allowed: dict[str, int]) -> tuple[Rows, dict[str, int]]:
    """Return each group's first rows, and as its cutoff the hash of the first row that it cannot spare."""
    group = rows.cases.group
    limits = np.array([allowed.get(name, 0) for name in group.names])[group.codes]
    places = _place_in_group(group.codes)
    first_beyond = np.flatnonzero(places == limits)
    names = [group.names[code] for code in group.codes[first_beyond]]
    cutoffs = dict(zip(names, split.hashes(rows)[first_beyond].tolist(), strict=True))
    return rows.take(places < limits), cutoffs


def _lowest(split: Split, counts: Counts, candidates: Rows, wanted: int, held: int) -> Draw:
    """Take the first `wanted` rows in the order of their hashes, and hold as many of them as is allowed."""
    rows = _first(candidates, min(wanted, held))
    _check_groups(len(rows.cases.group.counts()), MAX_GROUPS)
    cutoff = int(split.hashes(rows)[-1]) + 1 if len(rows) else 0
    if wanted > held:
        cutoff = max(cutoff, _hash_for(wanted, counts.eligible.total()))
    fit_rows = wanted if wanted > held else len(rows)
    return Draw(replace(split, cutoff=cutoff), counts, rows, fit_rows, Counter(), rows)


def _gather(source: Source, split: Split, count: int, pool: Pool) -> _Candidates:
    """Fetch at least this many of the lowest hashes. It takes a second pass if few rows are eligible."""
    with_margin = int(count * 1.2) + 200
    # Of blocks, only about half are eligible.
    high = _hash_for(3 * count + 200 if split.blocks else with_margin, source.rows)
    while True:
        found = source.fold(pool, partial(_Candidates.of, replace(split, cutoff=high), 0)) or _Candidates()
        eligible = found.counts.eligible.total()
        if sum(map(len, found.parts)) >= min(count, eligible):
            return found
        high = min(LAST_HASH, max(high + high // 4, _hash_for(with_margin, eligible)))


def _rows_held(source: Source, settings: FitSettings) -> int:
    most = _GROUP_ROWS if source.layout.grouped else _SHAPE_ROWS
    if isinstance(settings.fit_rows, int):
        most = settings.fit_rows
    elif settings.method == "published":
        most = PUBLISHED_FIT_ROWS
    return min(most, _in_memory(source))


def _rows_wanted(settings: FitSettings, available: int, held: int) -> int:
    if settings.fit_rows == "all":
        return available
    return min(settings.fit_rows or held, available)


def _require_rows(
    source: Source, counts: Counts, settings: FitSettings, fit_rows: int, needed: int, by_block: bool
) -> None:
    if fit_rows and isinstance(settings.fit_rows, int) and not by_block:
        fit_rows = settings.fit_rows
    known = counts.known.total()
    if known < fit_rows + needed:
        kind = "rows with true values" if known < counts.rows else "rows"
        raise _too_few_rows(source, f"{known:,} {kind}", settings, fit_rows, by_block)


def _too_few_rows(
    source: Source, has: str, settings: FitSettings, fit_rows: int, by_block: bool
) -> InputError:
    needed = rows_needed(settings.confidence)
    parts = f": {needed:,} threshold rows and {fit_rows:,} other rows to fit on" if fit_rows else ""
    if fit_rows and by_block:
        parts += ", in different blocks"
    flags = "--confidence or --fit-rows" if fit_rows > MIN_FIT_ROWS else "--confidence"
    return InputError(
        f"{source.name} has {has}, and confidence {settings.confidence} needs {fit_rows + needed:,}{parts}. "
        f"Add rows, or lower {flags}."
    )


def _check_groups(groups: int, limit: int) -> None:
    if groups > limit:
        raise InputError(f"--group has over {MAX_GROUPS:,} different values. Group by a coarser column.")


def _place_in_group(codes: Ints) -> Ints:
    """Return how many earlier rows are in each row's group."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    places = np.empty(len(codes), np.int64)
    places[order] = np.arange(len(codes)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return places


def _first(rows: Rows, count: int) -> Rows:
    return rows if len(rows) <= count else rows.take(np.arange(count))


def _in_memory(source: Source) -> int:
    # Beside its outputs and features, a row holds a position, a time, a block and a group.
    return _NUMBERS_IN_MEMORY // (len(source.layout.names) + len(source.layout.features) + 4)


def _hash_for(count: int, among: int) -> int:
    """Return the hash that about this many of the rows are below."""
    return min(LAST_HASH, LAST_HASH * count // max(among, 1))
