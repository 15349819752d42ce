"""Parsed rows, set aside for the next pass. A calibration reads its table twice or more, and text is slow."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import pyarrow as pa

_MOST_BYTES = 1 << 30
"""A temporary folder may be small, or held in memory. Rows beyond this are parsed again."""
_SHARE_OF_FREE_SPACE = 0.1


class Spill:
    """Arrow tables in a temporary file that has no name, so that not even a killed job leaves it behind.

    The threads of one process share it. A copy that is sent to a worker keeps nothing.
    """

    def __init__(self, is_wanted: bool = False) -> None:
        self._room = 0.0
        self._places: dict[Hashable, list[tuple[int, int]]] = {}
        self._lock = threading.Lock()
        if is_wanted:
            try:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as this)
            except OSError:  # Having no temporary folder costs only time.
                return
            weakref.finalize(self, self._file.close)
            free = shutil.disk_usage(tempfile.gettempdir()).free
            self._room = min(_MOST_BYTES, _SHARE_OF_FREE_SPACE * free)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, ()

    def tables(self, key: Hashable, parsed: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Yield the tables that were kept under this key, or else yield `parsed` and keep those."""
        if key in self._places:
            yield from (self._read(*place) for place in self._places[key])
            return
        places = []
        for table in parsed:
            places.append(self._write(table))
            yield table
        if None not in places:
            self._places[key] = [place for place in places if place]

    def _write(self, table: pa.Table) -> tuple[int, int] | None:
        """Return the table's first byte in the file and its length, or None if there is no room."""
        if self._room <= table.nbytes:
            return None
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = sink.getvalue()
        with self._lock:
            self._room -= len(data)
            start = self._file.seek(0, os.SEEK_END)
            try:
                is_whole = self._file.write(data) == len(data)
            except OSError:
                is_whole = False
        return (start, len(data)) if is_whole else None

    def _read(self, start: int, length: int) -> pa.Table:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(length)
        return pa.ipc.open_stream(data).read_all()
