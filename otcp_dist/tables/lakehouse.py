"""Tables that keep a log beside their Parquet files. Files whose rows were deleted stay in the folder."""

import posixpath
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.files import FileSystem, for_each, is_local, list_names

_EXPORT = "Export its current rows as plain Parquet, or load them and pass the data frame."


def delta_tables(fs: FileSystem, root: str, paths: Sequence[str], location: str) -> dict[str, set[str]]:
    """Return the live files of each Delta table among the paths, by its folder. Other formats are refused.

    `root` is the folder that the paths were found in. It may be a table, hold tables, or be part of one.
    """
    tables = {}
    folders = sorted(_possible_tables(root, paths))
    for folder, kind in zip(folders, for_each(fs, lambda each: _format(fs, each), folders), strict=True):
        if kind == "Delta":
            tables[folder] = _delta_files(fs, folder)
            for path in tables[folder].difference(paths):
                if not fs.exists(path):
                    raise InputError(f"{location}: the Delta log lists {path}, which is missing. Restore it.")
        elif kind:
            raise InputError(f"{location} is {kind} table, whose files may hold deleted rows. {_EXPORT}")
    return tables


def is_live(path: str, tables: Mapping[str, set[str]]) -> bool:
    return all(path in live for folder, live in tables.items() if path.startswith(f"{folder}/"))


def _possible_tables(root: str, paths: Sequence[str]) -> set[str]:
    """Return the folders from each Parquet file's up to the table that the root may be a partition of."""
    top = root
    while "=" in posixpath.basename(top) or posixpath.basename(top) == "data":
        top = posixpath.dirname(top)
    folders: set[str] = set()
    for path in paths:
        folder = posixpath.dirname(path)
        while path.endswith(".parquet") and len(folder) >= max(len(top), 2) and folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    return {folder for folder in folders if folder == top or "=" not in posixpath.basename(folder)}


def _format(fs: FileSystem, folder: str) -> str | None:
    try:
        names = list_names(fs, folder)
    except PermissionError:  # The user may be allowed into a table's folder, and not into the one above it.
        return None
    if "_delta_log" in names:
        return "Delta"
    if ".hoodie" in names:
        return "a Hudi"
    if {"snapshot", "manifest", "schema"} <= set(names):
        return "a Paimon"
    metadata = list_names(fs, f"{folder}/metadata") if "metadata" in names else []
    return "an Iceberg" if any(".metadata.json" in name for name in metadata) else None


def _delta_files(fs: FileSystem, folder: str) -> set[str]:
    url = folder if is_local(fs) else fs.unstrip_protocol(folder)
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{url} is a Delta table, whose files may hold deleted rows. Install the delta extra to read it: "
            "pip install deltalake"
        ) from None
    try:
        # Like s3fs, follow AWS_ENDPOINT_URL even where it is plain HTTP.
        table = DeltaTable(url, storage_options={"allow_http": "true"})
        features = table.protocol().reader_features or []
        if "deletionVectors" in features and pa.table(table.deletion_vectors()).num_rows:
            raise InputError(
                f"{url} is a Delta table with deletion vectors, which otcp does not read. {_EXPORT}"
            )
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(
                f"{url} is a Delta table with column mapping, which otcp does not read. {_EXPORT}"
            )
        names = pa.table(table.get_add_actions())["path"].to_pylist()
    except DeltaError as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{url} cannot be read as a Delta table ({reason}). {_EXPORT}") from None
    return {posixpath.join(folder, unquote(name)) for name in names}
