"""Which windows each file has true values in. A file is read for this once, however long it stays."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.jobs.monitor.counting import check_size
from otcp_dist.jobs.monitor.identity import identities
from otcp_dist.keys import distinct_text
from otcp_dist.monitoring.tally import Tally, encode, least
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.tables.listing import File
from otcp_dist.tables.partition import FilePiece
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


class Count(NamedTuple):
    """The rows with true values that one file has for one model version and window."""

    model: str | None
    window: int
    rows: int
    first: int
    """The earliest time."""
    digest: int
    """The sum of the rows' hashes: it follows their values, not their order or their file."""


_Tallies = dict[tuple[str, str | None], Tally]


def count_files(
    source: Source, files: Sequence[File], windows: Windows, pool: Pool
) -> dict[str, list[Count]]:
    """Return the counts of these files of the source, by URL."""
    wanted = {file.url for file in files}
    pieces = [piece for partition in source.table.partitions for piece in partition.pieces]
    urls = [piece.file.url for piece in pieces if isinstance(piece, FilePiece)]
    ends = np.cumsum([piece.rows for piece in pieces])
    partitions = tuple(
        partition
        for partition in source.table.partitions
        if any(isinstance(piece, FilePiece) and piece.file.url in wanted for piece in partition.pieces)
    )
    counts: dict[str, list[Count]] = {url: [] for url in wanted}
    if not partitions:
        return counts
    source = replace(source, origin=replace(source.table, partitions=partitions))
    for (url, model), tally in (
        source.fold(pool, partial(_tally, urls, ends, windows, source.layout), _merge) or {}
    ).items():
        columns = (tally.keys, tally.sums["rows"], tally.minima["first"], tally.sums["digest"])
        if url in wanted:
            counts[url] += [
                Count(model, *values) for values in zip(*map(np.ndarray.tolist, columns), strict=True)
            ]
    return counts


def totals(counts: Sequence[Count]) -> list[Count]:
    """Add up several files' counts, in the order of their windows."""
    alike: dict[tuple[int, str], list[Count]] = defaultdict(list)
    for count in counts:
        alike[count.window, count.model or ""].append(count)
    return [
        parts[0]._replace(
            rows=sum(part.rows for part in parts),
            first=min(part.first for part in parts),
            digest=sum(part.digest for part in parts) % 2**64,
        )
        for _, parts in sorted(alike.items())
    ]


def models_of(rows: Rows) -> tuple[list[str | None], Ints]:
    """Return the rows' model versions, and each row's index into them."""
    if rows.model_version is None:
        return [None], np.zeros(len(rows), int)
    names, codes = distinct_text(rows.model_version)
    return names.to_pylist(), codes


def _tally(urls: Sequence[str], ends: Ints, windows: Windows, layout: Layout, rows: Rows) -> _Tallies:
    if not len(rows := rows.where(rows.known)):
        return {}
    url = urls[np.searchsorted(ends, rows.position[0], "right")]  # A batch never spans two files.
    models, codes = models_of(rows)
    return {
        (url, model): _by_window(rows.where(codes == code), windows, layout)
        for code, model in enumerate(models)
    }


def _by_window(rows: Rows, windows: Windows, layout: Layout) -> Tally:
    assert rows.time is not None
    keys, codes = encode(windows.index(rows.time))
    digests = np.zeros(len(keys), np.uint64)
    np.add.at(digests, codes, identities(rows, replace(layout, id=None))[1])
    return Tally(
        keys, {"rows": np.bincount(codes), "digest": digests}, {"first": least(codes, len(keys), rows.time)}
    )


def _merge(first: _Tallies, second: _Tallies) -> _Tallies:
    return (
        first | second | {key: check_size(first[key] + second[key]) for key in first.keys() & second.keys()}
    )
