"""A folder of Parquet parts that is either whole or unreadable, and that an interrupted run can finish.

Workers stage their parts out of readers' sight, so an earlier output stays whole until the commit swaps the
parts. Whenever the folder is not whole it holds a marker that is not Parquet. When it is whole it holds only
Parquet and an empty `_SUCCESS`, since Polars reads every file that has any bytes.
"""

import hashlib
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Any

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import (
    FileSystem,
    absolute,
    delete_files,
    delete_folder,
    for_each,
    is_local,
    list_names,
    open_location,
    reaching,
    read_files,
    write_atomically,
)
from otcp_dist.tables.formats.detect import PARQUET, format_by_name
from otcp_dist.tables.listing import INCOMPLETE, INCOMPLETE_PART, OUTPUT_SUFFIX
from otcp_dist.tables.staging import StagedFiles, staging_in
from otcp_dist.tables.writing import Batches, stream_parquet

SUCCESS = "_SUCCESS"
_FINISHED = (SUCCESS, "_otcp.json")
"""The files that mark a whole folder. The first release wrote the second."""
_STAGING = "_otcp_staging"
_INCOMPLETE_TEXT = b"otcp has not finished writing this folder. Run the same command again to complete it.\n"


@dataclass(frozen=True)
class Output:
    """The output of one run. Runs with the same `run_key` write the same parts."""

    url: str
    run_key: str
    parts: int

    def __post_init__(self) -> None:
        # Workers may have another working directory.
        object.__setattr__(self, "url", absolute(self.url).rstrip("/"))

    @contextmanager
    def writing(self, inputs: Iterable[str] = ()) -> Iterator[set[int]]:
        """Begin, for a block that writes the parts and commits them. If it fails, its traces are removed.

        A run that is interrupted, and so has not failed, keeps its finished parts for the next one.
        `inputs` is `Table.files`: a folder that holds any of them is refused.
        """
        fs, root = open_location(self.url)
        with reaching(self.url):
            self._check_is_ours(fs, root, inputs)
            is_new = not fs.exists(root)
        try:
            yield self.begin()
        except Exception:
            # The storage itself may be what failed, and that first error is the one to report.
            with suppress(OtcpError), reaching(self.url):
                self._abandon(fs, root, is_new)
            raise

    def begin(self) -> set[int]:
        """Claim the folder, and return the parts that an interrupted run finished."""
        fs, root = open_location(self.url)
        with reaching(self.url):
            staging = self._staging(fs, root)
            if not set(_FINISHED) & set(list_names(fs, root)):
                write_atomically(fs, f"{root}/{INCOMPLETE}", _INCOMPLETE_TEXT)
            for other in set(list_names(fs, f"{root}/{_STAGING}")) - {posixpath.basename(staging.folder)}:
                staging_in(fs, f"{root}/{_STAGING}/{other}").discard()
            fs.makedirs(staging.folder, exist_ok=True)
            return set(_receipts(staging))

    def write_part(self, index: int, batches: Batches, summarize: Callable[[], dict[str, Any]]) -> None:
        """Stage one part. `summarize` is called after the last batch, and must return plain JSON."""
        fs, root = open_location(self.url)
        staging, ticket = self._staging(fs, root), None
        batches = iter(batches)
        with reaching(self.url):
            first = next(batches, None)
            if first is not None:
                with staging.part(index, self._target(root, index)) as (sink, ticket):
                    stream_parquet(sink, chain([first], batches))
            receipt = {"index": index, "ticket": ticket, "summary": summarize()}
            write_atomically(fs, f"{staging.folder}/{index}.json", json.dumps(receipt).encode())

    def commit(self) -> list[dict[str, Any]]:
        """Put the staged parts in place of any earlier ones, and return their summaries in order."""
        fs, root = open_location(self.url)
        staging = self._staging(fs, root)
        with reaching(self.url):
            receipts = _receipts(staging)
            if len(receipts) != self.parts:
                raise OtcpError(
                    f"{self.url}: {self.parts - len(receipts)} of {self.parts} parts are missing. Check that "
                    "every worker can reach the folder and that no other run writes to it, then run again."
                )
            tickets = {self._target(root, index): receipt["ticket"] for index, receipt in receipts.items()}
            markers = [f"{root}/{INCOMPLETE}", f"{root}/{INCOMPLETE_PART}"]
            for marker in markers:
                write_atomically(fs, marker, _INCOMPLETE_TEXT)
            delete_files(fs, [f"{root}/{name}" for name in _FINISHED])
            delete_files(fs, _parts_in(fs, root))
            written = [target for target, ticket in tickets.items() if ticket]
            for_each(fs, lambda target: staging.publish(tickets[target], target), written)
            staging.discard()
            delete_folder(fs, f"{root}/{_STAGING}")
            delete_files(fs, markers[1:])
            write_atomically(fs, f"{root}/{SUCCESS}", b"")
            delete_files(fs, markers[:1])
        return [receipts[index]["summary"] for index in range(self.parts)]

    def _abandon(self, fs: FileSystem, root: str, is_new: bool) -> None:
        self._staging(fs, root).discard()
        if list_names(fs, f"{root}/{_STAGING}"):  # Another run has claimed the folder since.
            return
        delete_folder(fs, f"{root}/{_STAGING}")
        # A commit that stopped among the parts must stay marked.
        if set(_FINISHED) & set(list_names(fs, root)) or not _parts_in(fs, root):
            delete_files(fs, [f"{root}/{INCOMPLETE_PART}", f"{root}/{INCOMPLETE}"])
        if is_new and is_local(fs) and not list_names(fs, root):
            fs.rmdir(root)

    def _staging(self, fs: FileSystem, root: str) -> StagedFiles:
        key = hashlib.sha256(f"{self.parts} parts of {self.run_key}".encode()).hexdigest()[:16]
        return staging_in(fs, f"{root}/{_STAGING}/{key}")

    def _target(self, root: str, index: int) -> str:
        digits = max(5, len(str(self.parts)))
        return f"{root}/part-{index:0{digits}d}{OUTPUT_SUFFIX}"

    def _check_is_ours(self, fs: FileSystem, root: str, inputs: Iterable[str]) -> None:
        if fs.isfile(root):
            raise InputError(f"{self.url} is a file, and the output is a folder. Choose another --out.")
        if any(f"{file}/".startswith(f"{self.url}/") for file in inputs):
            raise InputError(f"{self.url} holds the input. Choose another --out.")
        for path in fs.find(root):
            name = posixpath.relpath(path, root)
            if format_by_name(name) == PARQUET and ("/" in name or not name.endswith(OUTPUT_SUFFIX)):
                raise InputError(
                    f"{self.url} holds {name}, which a reader would take for part of the output. "
                    "Choose an empty or new --out."
                )


def finished_folders(url: str) -> dict[str, datetime]:
    """Return when each whole output at or under a location was finished, by its path from there."""
    fs, root = open_location(url)
    with reaching(url):
        paths = set(fs.find(root))
        marks = {posixpath.dirname(path): path for path in paths if posixpath.basename(path) in _FINISHED}
        return {
            posixpath.relpath(folder, root): fs.modified(mark)
            for folder, mark in sorted(marks.items())
            if f"{folder}/{INCOMPLETE}" not in paths
        }


def _parts_in(fs: FileSystem, root: str) -> list[str]:
    names = set(list_names(fs, root)) - {INCOMPLETE_PART}
    return [f"{root}/{name}" for name in names if name.endswith(OUTPUT_SUFFIX)]


def _receipts(staging: StagedFiles) -> dict[int, dict[str, Any]]:
    """Return the receipts of the parts that are staged in full. A part with no rows has no ticket."""
    names = [name for name in list_names(staging.fs, staging.folder) if name.endswith(".json")]
    files = read_files(staging.fs, [f"{staging.folder}/{name}" for name in names])
    receipts = [json.loads(file) for file in files if file]
    whole = for_each(
        staging.fs, lambda each: not each["ticket"] or staging.is_whole(each["ticket"]), receipts
    )
    return {receipt["index"]: receipt for receipt, is_whole in zip(receipts, whole, strict=True) if is_whole}
