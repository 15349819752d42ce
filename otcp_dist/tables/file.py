"""One file of a table, and the check that every read of it sees the same content."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.files import for_each, is_local, open_location, reaching
from otcp_dist.tables.formats.detect import ZARR

# Each fsspec backend has its own names for these. Stores keep stamps, so the order must stay.
_STAMP_KEYS = ("size", "mtime", "ETag", "LastModified", "created", "etag", "last_modified", "modify", "sha")


@dataclass(frozen=True)
class File:
    """One file, or one Zarr store."""

    url: str
    name: str
    """The short form, for messages."""
    format: str
    size: int
    stamp: str
    """Changes when the content does."""
    state: str | None = None
    """Once the file is pinned, the stamp that every read must find."""
    inode: tuple[str, int] | None = None
    """The host that pinned a local file, and its number there. A copy may keep all but this."""

    @property
    def is_remote(self) -> bool:
        return "://" in self.url

    @cached_property
    def modified(self) -> float:
        """When the file was last written, in seconds since 1970; zero if the storage does not say."""
        fs, path = open_location(self.url)
        with reaching(self.url):
            # A Zarr store is as new as its newest chunk. On S3 it has no time of its own.
            paths = fs.find(path) if self.format == ZARR else [path]
            try:
                return float(max(for_each(fs, fs.modified, paths)).timestamp())
            except NotImplementedError:
                return 0.0

    def pinned(self) -> Self:
        """Return the file as it is now. Reading it fails from the moment that it changes."""
        fs, path = open_location(self.url)
        # Not the listing's stamp: some backends spell a file's details differently there.
        with reaching(self.url):
            details = fs.info(path)
        inode = (socket.gethostname(), details["ino"]) if "ino" in details else None
        return replace(self, size=details["size"], state=stamp_of(details), inode=inode)

    @contextmanager
    def open(self, ahead: int) -> Iterator[Any]:
        """Open a pinned file for reading. Failures that come from its content become an InputError.

        Each read of a remote file fetches `ahead` more bytes; left alone, s3fs would fetch 50 MB.
        """
        fs, path = open_location(self.url)
        with reaching(self.url):
            self._require_unchanged()
            try:
                with pa.OSFile(path) if is_local(fs) else fs.open(path, "rb", block_size=ahead) as stream:
                    yield stream
            except (pa.ArrowException, EOFError, OSError, InputError) as error:
                self._require_unchanged()
                if isinstance(error, InputError | MemoryError) or _may_pass(error):
                    raise
                raise self.unreadable(error) from None
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        fs, path = open_location(self.url)
        try:
            details = fs.info(path)
        except FileNotFoundError:
            raise InputError(
                f"{self.url} was deleted while it was being read, or a worker cannot reach it. Run the job "
                "again, with the table where every worker can read it."
            ) from None
        # Other hosts may number the files of a shared disk differently.
        replaced = self.inode and self.inode[0] == socket.gethostname() and self.inode[1] != details["ino"]
        if replaced or stamp_of(details) != self.state:
            raise self.changed()

    def changed(self) -> InputError:
        """Return the error for a file that is no longer the one that the job started on."""
        return InputError(
            f"{self.name} changed, or was replaced, while it was being read. Run the job again."
        )

    def unreadable(self, error: Exception) -> InputError:
        """Return the error for content that is damaged."""
        reason = " ".join(str(error).split())[:200].rstrip(".")
        return InputError(f"{self.name} cannot be read as {self.format} ({reason}). Write or copy it again.")

    def unsupported(self, kind: str) -> InputError:
        """Return the error for a table in a format that has no reader here."""
        return InputError(
            f"{self.name} is {kind}, which otcp does not read. Save it as Parquet or CSV; if it is not part "
            "of the table, move it away or choose files with a glob."
        )

    def constants(self, columns: Sequence[str]) -> dict[str, str | None]:
        """Return the Hive partition values in the path, but for columns that the file has itself."""
        pairs = (folder.partition("=") for folder in self.url.split("/")[:-1])
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in pairs
            if key and equals and unquote(key) not in columns
        }


def stamp_of(details: Mapping[str, Any]) -> str:
    """Return a file's size, and the first sign of change that its backend has."""
    return repr([str(details[key]) for key in _STAMP_KEYS if key in details][:2])


def _may_pass(error: Exception) -> bool:
    """A failing disk or network has an errno or a class of its own, and another try may succeed."""
    passing = ConnectionError | TimeoutError | FileNotFoundError | PermissionError
    return bool(getattr(error, "errno", None)) or isinstance(error, passing)
