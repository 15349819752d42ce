"""Reduces old windows to their totals."""

from dataclasses import replace
from functools import partial

import numpy as np

from otcp_dist.monitoring.cells import in_order
from otcp_dist.store.history import History, Tail, upgrade_record
from otcp_dist.store.record.head import SHARDS, Head, Part
from otcp_dist.store.record.rows import read_part, write_part
from otcp_dist.store.record.runs import Run, sweep, writing
from otcp_dist.store.record.spans import spans_of
from otcp_dist.store.versions import Store


def prune_history(store: Store, before: float, dry_run: bool = False) -> int:
    """Drop the rows of the windows that ended by a time, in seconds since 1970, and return how many."""
    if not dry_run:
        upgrade_record(store)
    rows = 0
    for index in Head.read(store)[1].histories.values():
        if not index.windows.by_time:
            continue  # Such windows have no age, and their rows could not be told from new ones.
        until = index.windows.index(int(before * 10**6))
        found = History.read(store, index.windows, partial(_rows_before, until))
        if found and not dry_run:
            with writing(store) as run:
                while not History.read(store, index.windows, partial(_seal, run, until)):
                    pass
        rows += found
    if not dry_run:
        with writing(store) as run:
            while not History.read(store, None, partial(_forget_joins, run, before)):
                pass
        sweep(store)
    return rows


def _unpruned(history: History, until: int) -> range:
    return range(history.index.pruned_until or history.extent.start, min(until, history.extent.stop))


def _rows_before(until: int, history: History) -> int:
    windows = _unpruned(history, until)
    cells = history.tail(windows.start).cells if windows else []
    return sum(cell.rows + cell.pending for cell in cells if cell.window < until and not cell.sealed)


def _seal(run: Run, until: int, history: History) -> bool:
    windows = _unpruned(history, until)
    tail = history.tail(windows.start)
    old = in_order(replace(cell, sealed=True) for cell in tail.cells if cell.window < until)
    cut = [_from(run, part, until) for part in tail.parts if part.windows.stop > until]
    parts = [part for part in cut if part]
    cells = [*old, *(cell for cell in tail.cells if cell.window >= until)]
    index = history.rewritten(run, Tail(tail.page, cells, parts))
    start = history.windows.start
    spans = [*history.sealed_spans().reshape(-1, 2).tolist(), (start(windows.start), start(windows.stop))]
    sealed = run.folder.write_json("sealed", spans_of(spans).tolist(), "[int]")
    index = replace(index, sealed=sealed, pruned_until=max(windows.stop, windows.start))
    return history.commit(run, history.head, index, tail.parts, parts)


def _from(run: Run, part: Part, window: int) -> Part | None:
    """Return a file of the part's rows from this window on."""
    if part.windows.start >= window:
        return part
    rows = read_part(run.folder, part)
    rows = rows.filter(np.greater_equal(rows["window"].to_numpy(), window))
    return write_part(run.folder, rows, window * SHARDS, part.high) if len(rows) else None


def _forget_joins(run: Run, before: float, history: History) -> bool:
    """Drop the scores that got their last true value by then. Their rows are older still."""
    joins = history.joins()
    kept = replace(joins, files={url: each for url, each in joins.files.items() if each.time > before})
    if kept == joins:
        return True
    name = run.folder.write_json("joins", kept, "joins")
    replaced = {str(history.head.joins), *joins.names()}
    return run.commit(replace(history.head, joins=name), history.number, replaced, {name, *kept.names()})
