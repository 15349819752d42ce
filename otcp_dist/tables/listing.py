"""Which files a path, folder, glob or URL stands for, and in what order."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from otcp_dist.errors import InputError
from otcp_dist.files import FileSystem, absolute, for_each, is_local, open_location, reaching
from otcp_dist.tables.file import File, stamp_of
from otcp_dist.tables.formats import detect
from otcp_dist.tables.lakehouse import delta_tables, is_live

__all__ = ["INCOMPLETE", "INCOMPLETE_PART", "OUTPUT_SUFFIX", "File", "list_files", "walk", "zarr_stamp"]

Details: TypeAlias = Mapping[str, Any]
"""What fsspec says of one file."""

OUTPUT_SUFFIX = ".otcp.parquet"
INCOMPLETE = "INCOMPLETE"
"""The marker in an output folder that is not whole. It is not Parquet, so other readers fail on it too."""
INCOMPLETE_PART = f"part-{INCOMPLETE}{OUTPUT_SUFFIX}"
"""The same marker, for readers that glob. It is there while only some of the parts are in place."""

# As in Arrow and Spark, but for folders such as _year=2024. Office's lock files start with ~$.
_HIDDEN = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))")
_BEING_WRITTEN = re.compile(
    r"\.(te?mp|part|partial|filepart|crdownload|inprogress|_COPYING_)$", re.IGNORECASE
)
_BACKUP = re.compile(r"(\.(bak|backup|old|orig)|~)$", re.IGNORECASE)
_ZARR_ROOT = re.compile(r"(.*)/(zarr\.json|\.zgroup|\.zarray)")
_MODEL_IN_STORE = re.compile(r"(.*)/claims/00000000\.json")


def list_files(location: str, allow_empty: bool = False) -> list[File]:
    """Return the tables at a location, with part-2 before part-10. Some may be in formats that are refused.

    `allow_empty` is for an inbox, whose files are read one by one: it may hold none, or copies of one table.
    """
    fs, path = open_location(location)
    with reaching(location):
        if fs.isfile(path):
            kind = detect.format_of_named_file(path, partial(_head, fs, path))
            return [_file(fs, path, posixpath.basename(path), kind, fs.info(path))]
        root, found = _search(fs, path)
        logs = delta_tables(fs, root, list(found), location)
        if logs:  # A commit since the search may have added files.
            found = {name: each for name, each in _search(fs, path)[1].items() if is_live(name, logs)}
        files = _tables(fs, root, found, location)
        if not (files or allow_empty):
            problem = ": no such file or folder"
            if found or fs.isdir(path):
                problem = " holds no Parquet, CSV or Zarr data, nor Feather or JSON Lines"
            raise InputError(f"{location}{problem}. Check the path.")
    if allow_empty:  # Nobody is there to be asked, and a backup is no new file.
        return [file for file in files if not _BACKUP.search(file.name)]
    _refuse_copies(files, location)
    return files


def walk(fs: FileSystem, folder: str, above: Sequence[str] = ()) -> dict[str, Details]:
    """Return every file under a folder. Unlike `fs.find`, it follows links, and skips no locked folder."""
    if not is_local(fs):
        # Some tools mark a folder on S3 with an empty object.
        return {path: each for path, each in fs.find(folder, detail=True).items() if not path.endswith("/")}
    real = os.path.realpath(folder)
    if real in above:
        return {}
    found: dict[str, Details] = {}
    for details in fs.ls(folder, detail=True):
        path = details["name"]
        if not os.path.isdir(path):
            found[path] = details
        elif not _HIDDEN.match(posixpath.basename(path) + "/") and not path.endswith("/lost+found"):
            found |= walk(fs, path, [*above, real])
    return found


def _search(fs: FileSystem, pattern: str) -> tuple[str, dict[str, Details]]:
    """Return a folder, or the one that a glob starts in, and its files. What exists is never a pattern."""
    if fs.isdir(pattern):
        return pattern.rstrip("/"), walk(fs, pattern)
    root = posixpath.dirname(pattern)
    while glob.has_magic(root) and not fs.isdir(root):
        root = posixpath.dirname(root)
    found: dict[str, Details] = {}
    for path, details in fs.glob(glob.escape(root) + pattern[len(root) :], detail=True).items():
        is_folder = details["type"] == "directory" or (details.get("islink") and fs.isdir(path))
        found |= walk(fs, path) if is_folder else {path: details}
    return root.rstrip("/"), found


def _tables(fs: FileSystem, root: str, found: Mapping[str, Details], location: str) -> list[File]:
    def name_of(path: str) -> str:
        return path[len(root) :].lstrip("/") or posixpath.basename(root)

    def classify(path: str) -> File | None:
        kind = detect.format_in_folder(path, partial(_head, fs, path))
        return _file(fs, path, name_of(path), kind, found[path]) if kind else None

    # A store inside the data's folder holds Zarr and Parquet of its own.
    models = [folder for folder in _folders_with(_MODEL_IN_STORE, found) if folder.startswith(f"{root}/")]
    stores = _folders_with(_ZARR_ROOT, _outside(models, found))
    paths = _outside(models + stores, found)
    paths = [path for path in paths if not (_HIDDEN.search(name_of(path)) or _BEING_WRITTEN.search(path))]
    paths = _without_aliases(paths, found)

    files = [file for file in for_each(fs, classify, paths) if file]
    for store in stores:
        if store == root or not _HIDDEN.search(name_of(store)):
            files.append(File(_url(fs, store), name_of(store), detect.ZARR, 0, zarr_stamp(store, found)))
    # Scores written into a subfolder of their own input are not more input.
    inputs = [file for file in files if not file.name.endswith(OUTPUT_SUFFIX)]
    if not inputs:
        folders = {root, *map(posixpath.dirname, paths)}
        if any(fs.exists(f"{folder}/{INCOMPLETE}") for folder in folders):
            raise InputError(f"{location} is the output of a run that has not finished. Run it again first.")
    return sorted(inputs or files, key=lambda file: _natural(file.name))


def _folders_with(marker: re.Pattern[str], paths: Iterable[str]) -> list[str]:
    """Return the outermost folders that hold a marker."""
    outermost: list[str] = []
    for folder in sorted({f"{match[1]}/" for match in map(marker.fullmatch, paths) if match}):
        if not (outermost and folder.startswith(outermost[-1])):
            outermost.append(folder)
    return [folder.removesuffix("/") for folder in outermost]


def _outside(folders: Sequence[str], paths: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return [path for path in paths if not path.startswith(prefixes)]


def _without_aliases(paths: Sequence[str], found: Mapping[str, Details]) -> list[str]:
    """Leave out links to files that are listed anyway, such as latest.parquet."""
    if not any("islink" in found[path] for path in paths[:1]):
        return list(paths)
    by_target: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: (found[path]["islink"], path)):
        by_target.setdefault(os.path.realpath(path), path)
    return list(by_target.values())


def _refuse_copies(files: Sequence[File], location: str) -> None:
    """Refuse a folder that seems to hold a table twice, as an export does beside its source."""
    if {detect.PARQUET, detect.CSV} <= {file.format for file in files}:
        example = next(file.name for file in files if file.format == detect.CSV)
        raise InputError(
            f"{location} holds both Parquet and CSV files ({example}). Choose with a glob, such as "
            "'*.parquet'."
        )
    by_stem: dict[str, File] = {}
    for file in files:
        stem = re.sub(r"(\.[a-z][a-z0-9]*)+~?$", "", file.name)
        first = by_stem.setdefault(stem, file)
        if first.format != file.format or file.name.startswith((f"{first.name}.", f"{first.name}~")):
            raise InputError(
                f"{location} holds {first.name} and {file.name}, which may be the same rows. Move one away, "
                "or choose files with a glob."
            )


def zarr_stamp(store: str, found: Mapping[str, Details]) -> str:
    """Return the stamps of all files of a Zarr store, as one."""
    inside = sorted(path for path in found if path.startswith(f"{store}/"))
    return repr([(path[len(store) + 1 :], stamp_of(found[path])) for path in inside])


def _head(fs: FileSystem, path: str) -> bytes:
    if not (fs.isfile(path) and fs.size(path)):
        return b""
    return bytes(fs.cat_file(path, start=0, end=detect.HEAD_BYTES))


def _file(fs: FileSystem, path: str, name: str, kind: str, details: Details) -> File:
    if details.get("islink"):
        details = fs.info(os.path.realpath(path))
    return File(_url(fs, path), name, kind, details["size"], stamp_of(details))


def _url(fs: FileSystem, path: str) -> str:
    return absolute(path if is_local(fs) else fs.unstrip_protocol(path))


def _natural(name: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
