"""One version on disk: a Zarr v3 group, and beside it a manifest of SHA-256 sums."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.files import (
    delete_files,
    delete_folder,
    open_location,
    reaching,
    read_files,
    write_atomically,
    write_files,
)
from otcp_dist.store.journal import damaged, parse_object, to_json
from otcp_dist.store.schema import FORMAT
from otcp_dist.store.upgrade import check_format

MANIFEST = ".manifest.json"
_ROOT = "zarr.json"


def encode(arrays: Mapping[str, Array], attributes: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files of a Zarr group, by name."""
    import zarr

    to_json(attributes)  # Zarr would write NaN, which is not JSON.
    files: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(files), attributes={**attributes, "format": FORMAT})
    for name, values in arrays.items():
        array = np.asarray(values)
        group.create_array(
            name,
            data=array,
            chunks=tuple(max(1, length) for length in array.shape),
            compressors=None,
            dimension_names=[f"{name}_{axis}" for axis in range(array.ndim)],
            config={"write_empty_chunks": True},
        )
    with warnings.catch_warnings():
        # It warns that consolidation is an extension of the format. Without it, xarray warns.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(group.store)
    return {name: buffer.to_bytes() for name, buffer in files.items()}


def decode(files: Mapping[str, bytes]) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and attributes of a Zarr group."""
    import zarr
    from zarr.buffer.cpu import Buffer

    store = zarr.storage.MemoryStore({name: Buffer.from_bytes(data) for name, data in files.items()})
    group = zarr.open_group(store, mode="r", zarr_format=3)
    arrays = {name: np.asarray(array[...]) for name, array in group.arrays()}
    return arrays, dict(group.attrs)


def write(url: str, files: Mapping[str, bytes]) -> None:
    """Write the group, then its manifest: a version without one does not exist."""
    fs, path = open_location(url)
    manifest = {"format": FORMAT, "sha256": {name: _digest(data) for name, data in sorted(files.items())}}
    with reaching(url):
        write_files(fs, {f"{path}/{name}": data for name, data in files.items()})
        write_atomically(fs, path + MANIFEST, to_json(manifest))


def read(url: str) -> dict[str, bytes] | None:
    """Return the group's files, each checked against its sum, or None if there is no manifest."""
    fs, path = open_location(url)
    with reaching(url):
        [manifest] = read_files(fs, [path + MANIFEST])
        if manifest is None:
            return None
        sums = _parse_manifest(url + MANIFEST, manifest)
        found = dict(zip(sums, read_files(fs, [f"{path}/{name}" for name in sums]), strict=True))
    # The format comes first, so that another release's version is not reported as damage.
    attributes = parse_object(f"{url}/{_ROOT}", found[_ROOT], "attributes")["attributes"]
    if isinstance(attributes, dict):
        check_format(f"{url}/{_ROOT}", attributes.get("format", FORMAT))
    return {name: _verified(f"{url}/{name}", data, sums[name]) for name, data in found.items()}


def delete(url: str) -> None:
    """Delete the manifest, then the group, or whatever is left of them."""
    fs, path = open_location(url)
    with reaching(url):
        delete_files(fs, [path + MANIFEST])
        delete_folder(fs, path)


def _parse_manifest(url: str, data: bytes) -> dict[str, str]:
    manifest = parse_object(url, data, "format")
    check_format(url, manifest["format"])
    sums = manifest.get("sha256")
    if not isinstance(sums, dict) or _ROOT not in sums or any(".." in name for name in sums):
        raise damaged(url, "has been altered")
    return sums


def _verified(url: str, data: bytes | None, digest: str) -> bytes:
    if data is None:
        raise damaged(url, "is missing")
    if _digest(data) != digest:
        raise damaged(url, "does not match its checksum")
    return data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
