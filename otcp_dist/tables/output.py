"""A folder of Parquet parts that is either whole or unreadable, and that an interrupted run can finish.

Workers write parts under `_staging`, which readers skip, so an earlier output stays whole until the
commit swaps the parts. Whenever the folder is not whole it holds a marker file that is not Parquet.
"""

import hashlib
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import (
    absolute,
    for_each,
    is_local,
    list_names,
    open_location,
    reaching,
    read_files,
    write_atomically,
)
from otcp_dist.tables.listing import INCOMPLETE, OUTPUT_SUFFIX, format_of

MANIFEST = "_otcp.json"
_STAGING = "_otcp_staging"
_MARKER_TEXT = b"otcp has not finished writing this folder. Run the same command again to complete it.\n"


@dataclass(frozen=True)
class Output:
    """The output of one run. Runs with the same `run_key` write the same parts."""

    url: str
    run_key: str
    parts: int

    def __post_init__(self) -> None:
        # Workers may have another working directory.
        object.__setattr__(self, "url", absolute(self.url).rstrip("/"))

    def begin(self, inputs: Iterable[str] = ()) -> set[int]:
        """Claim the folder, and return the parts that an interrupted run finished.

        `inputs` is `Table.files`: a folder that holds any of them is refused.
        """
        fs, root = open_location(self.url)
        with reaching(self.url):
            names = self._check_is_ours(fs, root, inputs)
            staging = self._staging(root)
            fs.makedirs(staging, exist_ok=True)
            if MANIFEST not in names:
                write_atomically(fs, f"{root}/{INCOMPLETE}", _MARKER_TEXT)
            for other in set(list_names(fs, f"{root}/{_STAGING}")) - {posixpath.basename(staging)}:
                _remove_folder(fs, f"{root}/{_STAGING}/{other}")
            return set(self._receipts(fs, staging))

    def write_part(
        self,
        index: int,
        batches: Iterable[pa.RecordBatch | pa.Table],
        summarize: Callable[[], dict[str, Any]],
    ) -> None:
        """Stage one part. `summarize` is called after the last batch, and must return plain JSON."""
        fs, root = open_location(self.url)
        with reaching(self.url):
            # Two tries at one task may overlap, so each has its own file. The receipt names the one to keep.
            name = f"{index}-{uuid.uuid4().hex}.part"
            path = f"{self._staging(root)}/{name}"
            fs.makedirs(self._staging(root), exist_ok=True)
            rows = _write_parquet(fs, path, batches)
            size = None if rows is None else fs.size(path)
            receipt = {"index": index, "file": name, "bytes": size, "rows": rows or 0, "summary": summarize()}
            write_atomically(fs, f"{self._staging(root)}/{index}.json", json.dumps(receipt).encode())

    def commit(self, facts: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Put the staged parts in place of any earlier ones, and return their summaries in order."""
        fs, root = open_location(self.url)
        with reaching(self.url):
            staging = self._staging(root)
            receipts = self._receipts(fs, staging)
            if len(receipts) != self.parts:
                raise OtcpError(
                    f"{self.url}: {self.parts - len(receipts)} of {self.parts} parts are missing. Check that "
                    "every worker can reach the folder and that no other run writes to it, then run again."
                )
            ordered = [receipts[index] for index in range(self.parts)]
            moves = {self._part_name(r["index"]): r["file"] for r in ordered if r["bytes"] is not None}
            manifest = json.dumps(
                {**facts, "rows": sum(r["rows"] for r in ordered), "files": list(moves)}, indent=1
            )
            write_atomically(fs, f"{root}/{INCOMPLETE}", _MARKER_TEXT)
            old = [name for name in list_names(fs, root) if name == MANIFEST or name.endswith(OUTPUT_SUFFIX)]
            for_each(fs, lambda name: fs.rm_file(f"{root}/{name}"), old)
            move = os.replace if is_local(fs) else fs.cp_file
            for_each(fs, lambda name: move(f"{staging}/{moves[name]}", f"{root}/{name}"), moves)
            write_atomically(fs, f"{root}/{MANIFEST}", manifest.encode())
            fs.rm_file(f"{root}/{INCOMPLETE}")
            _remove_folder(fs, f"{root}/{_STAGING}")
            return [receipt["summary"] for receipt in ordered]

    def _staging(self, root: str) -> str:
        key = hashlib.sha256(f"{self.run_key} {self.parts}".encode()).hexdigest()[:16]
        return f"{root}/{_STAGING}/{key}"

    def _part_name(self, index: int) -> str:
        return f"part-{index:0{max(5, len(str(self.parts)))}d}{OUTPUT_SUFFIX}"

    def _check_is_ours(self, fs: Any, root: str, inputs: Iterable[str]) -> list[str]:
        if fs.isfile(root):
            raise InputError(f"{self.url} is a file, and the output is a folder. Choose another --out.")
        if any(f"{file}/".startswith(f"{self.url}/") for file in inputs):
            raise InputError(f"{self.url} holds the input. Choose another --out.")
        for path in fs.find(root):
            name = posixpath.relpath(path, root)
            if format_of(name) == "Parquet" and ("/" in name or not name.endswith(OUTPUT_SUFFIX)):
                raise InputError(
                    f"{self.url} holds {name}, which a reader would take for part of the output. "
                    "Choose an empty or new --out."
                )
        return list_names(fs, root)

    @staticmethod
    def _receipts(fs: Any, staging: str) -> dict[int, dict[str, Any]]:
        """Return the receipts whose files are there in full."""
        sizes = {
            posixpath.basename(path): info["size"] for path, info in fs.find(staging, detail=True).items()
        }
        paths = [f"{staging}/{name}" for name in sizes if name.endswith(".json")]
        receipts = map(json.loads, filter(None, read_files(fs, paths)))
        return {r["index"]: r for r in receipts if sizes.get(r["file"]) == r["bytes"]}


def _remove_folder(fs: Any, folder: str) -> None:
    # `fs.rm` would take brackets in the path for a glob.
    if is_local(fs):
        shutil.rmtree(folder)
    else:
        for_each(fs, fs.rm_file, fs.find(folder))


def _write_parquet(fs: Any, path: str, batches: Iterable[pa.RecordBatch | pa.Table]) -> int | None:
    """Return how many rows were written, or None if there was no batch and so no file."""
    writer, rows = None, 0
    with ExitStack() as stack:
        for batch in batches:
            if writer is None:
                sink = pa.OSFile(path, "wb") if is_local(fs) else fs.open(path, "wb")
                writer = pq.ParquetWriter(stack.enter_context(sink), batch.schema, **writer_options(batch))
                stack.enter_context(writer)
            writer.write(batch)
            rows += batch.num_rows
    return None if writer is None else rows


def writer_options(first: pa.RecordBatch | pa.Table) -> dict[str, Any]:
    """Choose each column's encoding. Numbers that seldom repeat compress little, and trying is slow."""
    kinds = dict(zip(first.schema.names, first.schema.types, strict=True))
    leaves = {
        f"{name}.list.element" if pa.types.is_list(kind) else name: kind for name, kind in kinds.items()
    }
    times = [name for name, kind in kinds.items() if pa.types.is_timestamp(kind)]
    varied = {
        name
        for name, kind in kinds.items()
        if kind in (pa.float32(), pa.float64(), pa.int64()) and len(pc.unique(first[name][:256])) > 32
    }
    return {
        "use_dictionary": [n for n, kind in leaves.items() if not pa.types.is_primitive(kind) and n != "id"],
        "compression": {name: "none" if name in varied else "snappy" for name in leaves},
        "write_statistics": times,
        "write_batch_size": 1 << 14,
        "max_rows_per_page": 1 << 17,
        # Otherwise Arrow would read text that was written from codes as categories.
        "store_schema": False,
    }
