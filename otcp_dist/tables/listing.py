"""Which files a path, folder, glob or URL stands for, and in what order."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, is_local, open_location, reaching

OUTPUT_SUFFIX = ".otcp.parquet"
INCOMPLETE = "INCOMPLETE"
"""The marker in an output folder that is not whole. It is not Parquet, so other readers fail on it too."""

_FORMATS = {
    "Parquet": re.compile(r"\.(parquet|parq|pq)$", re.I),
    "CSV": re.compile(r"\.(csv|tsv|tab)(\.(gz|bz2|xz|zst|zip))?$", re.I),
}
_ZARR_ROOTS = ("zarr.json", ".zgroup", ".zarray")
_STAMPS = ("size", "mtime", "ETag", "LastModified", "created")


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

    @property
    def is_remote(self) -> bool:
        return "://" in self.url

    @contextmanager
    def open(self, what: str, ahead: int) -> Iterator[Any]:
        """Open the file for reading. Failures that come from its content become an InputError.

        Each read of a remote file fetches `ahead` more bytes; left alone, s3fs would fetch 50 MB.
        """
        fs, path = open_location(self.url)
        with reaching(self.url):
            try:
                with pa.OSFile(path) if is_local(fs) else fs.open(path, "rb", block_size=ahead) as stream:
                    yield stream
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, EOFError, OSError) as error:
                # A failing disk or network has an errno or a class of its own, and another try may pass.
                passing = ConnectionError | TimeoutError | FileNotFoundError | PermissionError
                if getattr(error, "errno", None) or isinstance(error, passing):
                    raise
                raise self.unreadable(what, error) from None

    def unreadable(self, what: str, error: Exception) -> InputError:
        """Return the error for content that is damaged, or of another format."""
        reason = " ".join(str(error).split())[:200].rstrip(".")
        return InputError(f"{self.name} cannot be read as {what} ({reason}). Write or copy it again.")

    def constants(self, columns: Sequence[str]) -> dict[str, str | None]:
        """Return the Hive partition values in the path, but for columns that the file has itself."""
        pairs = (folder.partition("=") for folder in self.url.split("/")[:-1])
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in pairs
            if key and equals and unquote(key) not in columns
        }


def list_files(location: str, allow_empty: bool = False) -> list[File]:
    """Return the data files at a location, with part-2 before part-10.

    `allow_empty` is for an inbox, whose files are read one by one: it may hold none, or several formats.
    """
    fs, path = open_location(location)
    with reaching(location):
        files = _list(fs, path, location)
        if not (files or allow_empty):
            problem = " holds no Parquet, CSV or Zarr data" if fs.isdir(path) else ": no such file or folder"
            raise InputError(f"{location}{problem}. Check the path.")
    if len({file.format for file in files}) > 1 and not allow_empty:
        raise InputError(
            f"{location} holds both Parquet and CSV files. Choose with a glob, such as '*.parquet'."
        )
    return files


def _list(fs: Any, path: str, location: str) -> list[File]:
    if fs.isfile(path):
        return [_file(fs, path, fs.info(path), posixpath.basename(path))]
    if fs.isdir(path):
        root, found = path.rstrip("/"), fs.find(path, detail=True)
    else:
        root, found = posixpath.dirname(re.split(r"[*?\[]", path)[0]), _expand(fs, path)
    entries = {name[len(root) :].lstrip("/"): info for name, info in found.items()}
    if any(marker in entries for marker in _ZARR_ROOTS):
        stamp = repr([(name, _stamp(info)) for name, info in sorted(entries.items())])
        return [File(_url(fs, root), posixpath.basename(root), "Zarr", 0, stamp)]
    names = _data_names(fs, root, entries, location)
    return [_file(fs, f"{root}/{name}", entries[name], name) for name in sorted(names, key=_natural)]


def _expand(fs: Any, pattern: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, info in fs.glob(pattern, detail=True).items():
        found |= fs.find(name, detail=True) if info["type"] == "directory" else {name: info}
    return found


def _data_names(fs: Any, root: str, entries: Mapping[str, Any], location: str) -> list[str]:
    visible = [name for name in entries if not re.search(r"(^|/)(\.|~\$|_[^/=]*(/|$))", name)]
    known = [name for name in visible if format_of(name)]
    # Scores written into a subfolder of their own input are not more input.
    names = [name for name in known if not name.endswith(OUTPUT_SUFFIX)]
    if not names:
        folders = {"", *map(posixpath.dirname, visible)}
        if any(fs.exists(posixpath.join(root, folder, INCOMPLETE)) for folder in folders):
            raise InputError(f"{location} is the output of a run that has not finished. Run it again first.")
        # Hive and Athena write Parquet files with no extension.
        names = known or [name for name in visible if _starts_like_parquet(fs, f"{root}/{name}")]
    return names


def format_of(name: str) -> str | None:
    return next((kind for kind, suffix in _FORMATS.items() if suffix.search(name)), None)


def _starts_like_parquet(fs: Any, path: str) -> bool:
    return bool(fs.size(path)) and fs.cat_file(path, start=0, end=4) == b"PAR1"


def _file(fs: Any, path: str, info: Mapping[str, Any], name: str) -> File:
    if info.get("islink"):
        info = fs.info(os.path.realpath(path))
    kind = format_of(path) or ("Parquet" if _starts_like_parquet(fs, path) else "CSV")
    return File(_url(fs, path), name, kind, info["size"], _stamp(info))


def _url(fs: Any, path: str) -> str:
    return absolute(path if is_local(fs) else fs.unstrip_protocol(path))


def _stamp(info: Mapping[str, Any]) -> str:
    return repr([str(info[key]) for key in _STAMPS if key in info][:2])


def _natural(name: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
