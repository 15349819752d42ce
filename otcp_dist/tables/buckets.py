"""Regroup rows that do not fit in memory: tasks deal them into buckets, and each bucket is read back.

The files are Arrow's own, with one record batch for each bucket, so a bucket is read without the rest.
"""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.files import is_local, open_location, reaching

BUCKET_ROWS = 1 << 20
"""A worker holds this many rows at once, to deal them or to sort them."""


@dataclass(frozen=True)
class Buckets:
    folder: str
    count: int

    @classmethod
    def for_rows(cls, folder: str, rows: int) -> Self:
        return cls(folder, -(-rows // BUCKET_ROWS))

    def deal(self, batches: Iterable[tuple[pa.RecordBatch, Ints]]) -> list[str]:
        """Write batches, each with its rows' buckets, and return the names of the files."""
        files: list[str] = []
        held: list[tuple[pa.RecordBatch, Ints]] = []
        for batch in batches:
            if sum(len(buckets) for _, buckets in held) >= BUCKET_ROWS:
                files.append(self._write(held))
                held = []
            held.append(batch)
        return [*files, self._write(held)] if held else files

    def gather(self, files: Sequence[str], bucket: int) -> pa.RecordBatch:
        """Return one bucket's rows from one file or more."""
        return pa.concat_batches([self._read(name, bucket) for name in files])

    def _write(self, held: Sequence[tuple[pa.RecordBatch, Ints]]) -> str:
        buckets = np.concatenate([each for _, each in held]).astype(np.min_scalar_type(self.count))
        rows = pa.concat_batches([batch for batch, _ in held])
        if self.count > 1:
            rows = rows.take(np.argsort(buckets, kind="stable"))
        sizes = np.bincount(buckets, minlength=self.count)
        # A task may run twice, so each try has files of its own.
        name = f"{uuid.uuid4().hex}.arrow"
        fs, root = open_location(self.folder)
        with reaching(self.folder):
            fs.makedirs(root, exist_ok=True)
            with fs.open(f"{root}/{name}", "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
                for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
                    writer.write_batch(rows.slice(start, size))
        return name

    def _read(self, name: str, bucket: int) -> pa.RecordBatch:
        fs, root = open_location(self.folder)
        path = f"{root}/{name}"
        with reaching(self.folder):
            try:
                file = pa.OSFile(path) if is_local(fs) else fs.open(path, "rb", cache_type="none")
            except FileNotFoundError:
                raise InputError(
                    f"One worker cannot see what another wrote to {self.folder}. "
                    "Pass --scratch with a folder or a bucket that they all reach."
                ) from None
            with file:
                return pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(
                    bucket
                )
