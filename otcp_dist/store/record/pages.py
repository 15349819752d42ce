"""Pages of totals, each with a checkpoint, so that a run replays the alarms only from its first change."""

import io
import json
import zipfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from otcp_dist.arrays import Array
from otcp_dist.monitoring.cells import Cell, Detail, Subject, in_order
from otcp_dist.monitoring.standing import Standing
from otcp_dist.monitoring.watch import LONGEST_LOOK_BACK, Watch
from otcp_dist.store import codec
from otcp_dist.store.journal import damaged, to_json
from otcp_dist.store.record.folder import Folder
from otcp_dist.store.record.head import Page, Part
from otcp_dist.store.record.rows import from_parquet, to_parquet
from otcp_dist.store.schema.history import TOTALS

_PAGE_WINDOWS = 512
_LAST_PAGE_WINDOWS, _LAST_PAGE_MOST = 32, 96
"""Nearly every run replays the last page. When it outgrows the second number it is cut back to the first."""
_DETAIL = ("groups", "p_values", "sampled", "moments")
_PLAIN = tuple(name for name in TOTALS.names if name not in _DETAIL)
_NO_DETAIL = Detail(np.zeros((0, 2)), np.zeros(0, np.int64), 0, np.zeros((3, 0)))


def first_page_to_rewrite(pages: Sequence[Page], window: int) -> int:
    """Return the place of the page from which a change to this window, or to later ones, is replayed."""
    last = max(len(pages) - 1, 0)
    place = next((at for at, page in enumerate(pages) if page.reach >= window), last)
    if (
        0 < place == last
        and pages[last].windows >= _LAST_PAGE_MOST
        and pages[last - 1].windows < _PAGE_WINDOWS
    ):
        return last - 1  # What the last page sheds goes to fill the one before.
    return place


def read_cells(folder: Folder, pages: Sequence[Page], detail: bool = True) -> list[Cell]:
    """Return the cells as they are stored. A window may have a sealed and an open cell of the same key."""
    cells = []
    for page, data in zip(pages, folder.read([page.totals for page in pages]), strict=True):
        table = from_parquet(folder.location(page.totals), data, TOTALS.names if detail else _PLAIN)
        details = _details(table) if detail else [_NO_DETAIL] * len(table)
        plain = table.select(_PLAIN).to_pylist()
        cells += [Cell(**fields, detail=each) for fields, each in zip(plain, details, strict=True)]
    return cells


def read_parts(folder: Folder, pages: Sequence[Page]) -> list[Part]:
    parts: list[Part] = []
    for page, data in zip(pages, folder.read([page.totals for page in pages]), strict=True):
        try:
            listed = pq.read_metadata(pa.BufferReader(data)).metadata[b"parts"]
        except (pa.ArrowException, OSError, KeyError, TypeError):
            raise damaged(folder.location(page.totals), "has been altered") from None
        parts += folder.decode(page.totals, listed, "[part]")
    return parts


def write_pages(
    folder: Folder,
    checkpoint: str | None,
    cells: Sequence[Cell],
    parts: Sequence[Part],
    subjects: Mapping[str, Subject],
) -> tuple[list[Page], Standing]:
    """Replay the cells from a checkpoint, and store them. Return their pages, and the standing at the end."""
    watch = _read_checkpoint(folder, checkpoint) if checkpoint else Watch()
    pages: list[Page] = []
    unlisted = deque(sorted(parts, key=lambda part: part.low))
    for page_cells in _paged(cells):
        if pages:
            checkpoint = _write_checkpoint(folder, watch)
        observed = {cell.key: watch.observe(cell, subjects[cell.version]) for cell in in_order(page_cells)}
        stored = [
            replace(c, alarm=observed[c.key].alarm, evidence=observed[c.key].evidence) for c in page_cells
        ]
        first, last = stored[0].window, stored[-1].window
        listed = []
        while unlisted and unlisted[0].windows[0] <= last:
            listed.append(unlisted.popleft())
        versions = [cell.key[1] for cell in stored]
        page = Page(
            totals=folder.write("totals.parquet", _page_bytes(stored, listed)),
            checkpoint=checkpoint,
            first=first,
            last=last,
            reach=max([last, *(part.windows[-1] for part in listed)]),
            windows=len({cell.window for cell in stored}),
            versions=(min(versions), max(versions)),
        )
        pages.append(page)
    return pages, watch.standing


def _paged(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    ordered = sorted(cells, key=lambda cell: (cell.key, not cell.sealed))
    windows = [list(own) for _, own in groupby(ordered, key=lambda cell: cell.window)]
    last_start = 0 if len(windows) <= _LAST_PAGE_MOST else len(windows) - _LAST_PAGE_WINDOWS
    edges = [*range(0, last_start, _PAGE_WINDOWS), last_start, len(windows)]
    for start, stop in pairwise(edges):
        if start < stop:
            yield [cell for window in windows[start:stop] for cell in window]


def _page_bytes(cells: Sequence[Cell], parts: Sequence[Part]) -> bytes:
    columns = {name: [getattr(cell, name) for cell in cells] for name in _PLAIN}
    columns["sampled"] = [cell.detail.sampled for cell in cells]
    for name in ("groups", "p_values", "moments"):
        columns[name] = [getattr(cell.detail, name).ravel() for cell in cells]
    metadata = {"parts": to_json(codec.encode(parts, "[part]"))}
    return to_parquet(pa.table(columns, TOTALS), metadata, compression="zstd")


def _details(table: pa.Table) -> list[Detail]:
    groups, p_values, moments = (table[name].to_numpy() for name in ("groups", "p_values", "moments"))
    return [
        Detail(groups[at].reshape(-1, 2), p_values[at], sampled, moments[at].reshape(3, -1))
        for at, sampled in enumerate(table["sampled"].to_pylist())
    ]


def _write_checkpoint(folder: Folder, watch: Watch) -> str:
    state = vars(watch) | {"group_names": list(watch.groups), "group_alarms": list(watch.groups.values())}
    arrays: dict[str, Array] = {}
    text = to_json(codec.encode(state, "checkpoint", arrays))
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, json=np.frombuffer(text, np.uint8), **arrays)
    return folder.write("checkpoint.npz", file.getvalue())


def _read_checkpoint(folder: Folder, name: str) -> Watch:
    [data] = folder.read([name])
    try:
        arrays = dict(np.load(io.BytesIO(data)))
        stored = json.loads(arrays["json"].tobytes())
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        raise damaged(folder.location(name), "has been altered") from None
    state = codec.decode(stored, "checkpoint", folder.location(name), arrays)
    groups = dict(zip(state["group_names"], state["group_alarms"], strict=True))
    windows = deque(state["windows"], maxlen=LONGEST_LOOK_BACK)
    return Watch(state["standing"], state["overall"], groups, windows, state["ringing"])
