"""Rows that one stage of workers hands to the next, through the store, so that none holds them all."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Ints
from otcp_dist.files import open_location, reaching

Kind = TypeVar("Kind")

TASK_ROWS = 1 << 20
"""A task takes in about this many rows, which needs a few hundred MB."""
_SPILL_BYTES = 1 << 26
_BLOCK_ROWS = 1 << 13
"""A reader fetches whole blocks, so it reads at most two more than it needs from each spill."""
_HELD_BYTES = 1 << 19
"""A spill this small travels with the task's result, which saves a file."""


@dataclass(frozen=True)
class Spill:
    """A table in blocks. Each row has a slot, a whole number, and readers ask for a range of slots."""

    schema: pa.Schema
    place: str | bytes
    """The address of the blocks, or the blocks themselves."""
    offsets: Ints
    """Where each block starts, and where the last ends."""
    lowest: Ints
    highest: Ints
    """The least and the greatest slot in each block."""
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """Further columns, which are the same in every row."""

    @classmethod
    def write(cls, table: pa.Table, slots: Ints, scratch: str) -> Self:
        """Keep one row or more. The better `slots` are in order, the less a reader fetches."""
        batches = table.to_batches(_BLOCK_ROWS)
        starts = np.cumsum([0, *map(len, batches)])[:-1]
        blocks = [batch.serialize() for batch in batches]
        offsets = np.cumsum([0, *map(len, blocks)])
        place = b"".join(blocks) if offsets[-1] <= _HELD_BYTES else _write_blocks(blocks, scratch)
        lowest, highest = np.minimum.reduceat(slots, starts), np.maximum.reduceat(slots, starts)
        return cls(table.schema, place, offsets, lowest, highest)

    @classmethod
    def write_in_order(cls, table: pa.Table, slots: Ints, scratch: str) -> Self:
        offsets = slots - slots.min()
        # NumPy sorts 16-bit numbers by radix, several times faster than any others.
        order = np.argsort(offsets.astype(np.uint16) if offsets.max() < 1 << 16 else offsets, kind="stable")
        return cls.write(table.take(order), slots[order], scratch)

    def read(self) -> pa.Table:
        start, stop = int(self.offsets[0]), int(self.offsets[-1])
        if isinstance(self.place, bytes):
            data = self.place[start:stop]
        else:
            fs, path = open_location(self.place)
            with reaching(self.place):
                data = fs.cat_file(path, start=start, end=stop)
        messages = pa.ipc.MessageReader.open_stream(pa.py_buffer(data))
        batches = [pa.ipc.read_record_batch(each, self.schema) for each in messages]
        return with_constants(pa.Table.from_batches(batches), self.constants)


def with_constants(table: pa.Table, constants: Mapping[str, pa.Scalar]) -> pa.Table:
    for name, value in constants.items():
        table = table.append_column(name, _repeated(value, 1 << (len(table) - 1).bit_length())[: len(table)])
    return table


@lru_cache(maxsize=16)
def _repeated(value: pa.Scalar, rows: int) -> pa.Array:
    """The same few constants come again and again, and to fill memory with them is a tenth of a run."""
    return pa.repeat(value, rows)


def narrowed(spills: Iterable[Spill], low: int, high: int) -> list[Spill]:
    """Return the blocks that may hold slots from `low` up to but not including `high`."""
    kept = []
    for spill in spills:
        wanted = np.flatnonzero((spill.highest >= low) & (spill.lowest < high))
        if len(wanted):
            blocks = slice(wanted[0], wanted[-1] + 1)
            offsets = spill.offsets[blocks.start : blocks.stop + 1]
            kept.append(
                replace(spill, offsets=offsets, lowest=spill.lowest[blocks], highest=spill.highest[blocks])
            )
    return kept


def read_spills(spills: Sequence[Spill]) -> pa.Table:
    """Return all the rows in one or more spills' blocks. The caller drops those that it did not ask for."""
    tables = [spill.read() for spill in spills]
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()


def read_positions(spills: Sequence[Spill], low: int, high: int) -> pa.Table | None:
    """Return the rows of a range, in order, from spills whose slot is their column `position`."""
    spills = narrowed(spills, low, high)
    if not spills:
        return None
    table = read_spills(spills)
    position = table["position"].to_numpy()
    inside = np.flatnonzero((position >= low) & (position < high))
    return table.take(inside[np.argsort(position[inside], kind="stable")]) if len(inside) else None


def gathered(batches: Iterable[tuple[Kind, pa.Table]]) -> Iterator[tuple[Kind, pa.Table]]:
    """Join batches of the same kind into tables of a size to spill. None of those is empty."""
    held: dict[Kind, list[pa.Table]] = {}
    size = 0
    for kind, table in batches:
        if size >= _SPILL_BYTES:
            yield from _joined(held)
            held, size = {}, 0
        if len(table):
            held.setdefault(kind, []).append(table)
            size += table.nbytes
    yield from _joined(held)


def _joined(held: Mapping[Kind, list[pa.Table]]) -> Iterator[tuple[Kind, pa.Table]]:
    for kind, tables in held.items():
        yield kind, pa.concat_tables(tables, promote_options="permissive")


def key_slots(keys: Ints) -> Ints:
    """Return the slots of rows that are dealt out by a hash: its top 16 bits."""
    return (keys >> np.uint64(48)).astype(np.int64)


def spill_by_key(tables: Iterable[pa.Table], scratch: str) -> list[Spill]:
    joined = gathered((None, table) for table in tables)
    return [Spill.write_in_order(each, key_slots(each["key"].to_numpy()), scratch) for _, each in joined]


def spill_keys(ordered: Ints, scratch: str) -> Spill:
    return Spill.write(pa.table({"key": ordered}), key_slots(ordered), scratch)


def key_ranges(rows: int) -> list[tuple[int, int]]:
    """Cut the slots of `key_slots` into ranges that one task each can hold."""
    edges = np.linspace(0, 1 << 16, rows // TASK_ROWS + 2).astype(int).tolist()
    return list(pairwise(edges))


def read_keys(spills: Sequence[Spill], low: int, high: int) -> pa.Table:
    """Return the rows of a range, from spills that were dealt out by their column `key`."""
    table = read_spills(spills)
    slots = key_slots(table["key"].to_numpy())
    return table.filter((slots >= low) & (slots < high))


def _write_blocks(blocks: Sequence[pa.Buffer], scratch: str) -> str:
    # A task may run twice, and must not overwrite what another is reading.
    url = f"{scratch}/{uuid.uuid4().hex}.spill"
    fs, path = open_location(url)
    with reaching(url):
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        with fs.open(path, "wb") as file:
            for block in blocks:
                file.write(memoryview(block))
    return url
