"""Reach local and remote files, and write them so that no reader sees half of one.

fsspec's `rm`, `cat`, `copy` and `mv` take brackets and stars in a path for a pattern. Nothing here does.
"""

from __future__ import annotations

import errno
import os
import posixpath
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from otcp_dist.errors import InputError, OtcpError

FileSystem: TypeAlias = Any
"""An fsspec file system; fsspec has no type hints."""
Item = TypeVar("Item")
Value = TypeVar("Value")

# user:password@host (but not host:port/a@b), or a secret in the query.
_CREDENTIALS = re.compile(
    r"://[^/:]*:(?!\d+/)[^@]*@|://.*[?&][\w-]*(secret|token|sig|signature|password|key|credential)[\w-]*=",
    re.IGNORECASE,
)
_CONNECTIONS = 10
"""As many as the S3 client keeps open."""
_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)
"""The seconds to wait before each new try at a create that met another one under way."""


class StorageError(OtcpError):
    """A disk or an object store failed. Trying again may help."""


def without_credentials(url: str) -> str:
    """Return the URL, or refuse it, without repeating it, if it holds a secret."""
    if _CREDENTIALS.search(url):
        raise InputError(
            "A URL holds credentials, which would end up in logs. Take them out, and set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or your storage's own variables)."
        )
    return url


def open_location(url: str | os.PathLike[str]) -> tuple[FileSystem, str]:
    """Return the file system of a path or URL, and the path inside it."""
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem, make_path_posix

    url = without_credentials(os.fspath(url))
    if "://" not in url:  # `url_to_fs` would take the name a::b for a chain of protocols.
        return LocalFileSystem(), make_path_posix(absolute(url))
    # A cached listing would hide what other processes write. HTTP has no cache, and rejects the option.
    options = {} if url.startswith("http") else {"use_listings_cache": False}
    try:
        fs, path = url_to_fs(url, **options)
    except ImportError as error:
        advice = "Install the s3 extra: pip install s3fs" if url.startswith("s3") else str(error)
        raise InputError(f"{url}: the package for this kind of URL is missing. {advice}") from None
    except ValueError as error:
        raise InputError(f"{url}: {error}. Give a path, or a URL such as s3://bucket/folder.") from None
    return fs, path


def absolute(url: str | os.PathLike[str]) -> str:
    """Return a spelling of the location that means the same in any working directory."""
    url = without_credentials(os.fspath(url))
    return url if "://" in url else os.path.abspath(os.path.expanduser(url))


def is_local(fs: FileSystem) -> bool:
    return bool(getattr(fs, "local_file", False))


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn a fault of the storage into an error of one line that says whether to try again."""
    try:
        yield
    except (PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{url}: {_reason(error)}. Check the location and your right to use it.") from error
    except Exception as error:
        if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
            raise InputError(
                f"{url}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        # The S3 client's errors are not OSErrors, and importing their classes would need the extra.
        if isinstance(error, OSError) or type(error).__module__.startswith(
            ("botocore", "aiobotocore", "aiohttp")
        ):
            advice = "Try again when the storage is back in order"
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                advice = "Free some space, and run again"
            raise StorageError(f"{url}: {_reason(error)}. {advice}.") from error
        raise


def _reason(error: Exception) -> str:
    words = str(getattr(error, "strerror", None) or error).split()
    return " ".join(words).rstrip(".") or type(error).__name__


def list_names(fs: FileSystem, folder: str) -> list[str]:
    """Return the sorted names in a folder; none if there is no such folder."""
    try:
        paths = os.listdir(folder) if is_local(fs) else fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)


def read_files(fs: FileSystem, paths: Sequence[str]) -> list[bytes | None]:
    """Return each file's bytes, or None if it is missing. Remote files are fetched side by side."""
    found = fs.cat_ranges(list(paths), [None] * len(paths), [None] * len(paths)) if paths else []
    for item in found:
        if isinstance(item, BaseException) and not isinstance(item, FileNotFoundError | NotADirectoryError):
            raise item
    return [None if isinstance(item, BaseException) else item for item in found]


def for_each(fs: FileSystem, action: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Act on each item; side by side if the storage is remote, where each takes a request."""
    if is_local(fs):
        return [action(item) for item in items]
    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        return list(threads.map(action, items))


def delete_files(fs: FileSystem, paths: Iterable[str]) -> None:
    """Delete exactly these files. One that is missing already is no error."""

    def delete(path: str) -> None:
        with suppress(FileNotFoundError):
            fs.rm_file(path)

    for_each(fs, delete, paths)


def delete_folder(fs: FileSystem, folder: str) -> None:
    """Delete exactly this folder with all that it holds, if it is there."""
    if not is_local(fs):
        delete_files(fs, fs.find(folder))
        return
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def write_files(fs: FileSystem, files: Mapping[str, bytes]) -> None:
    """Write files that nothing points to yet, and return once they would survive a power cut."""
    if not is_local(fs):
        fs.pipe(dict(files))
        return
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    top = Path(os.path.commonpath(list(files)))
    for entry in {part for path in files for part in (Path(path), *Path(path).parents)}:
        if entry.is_relative_to(top):
            _flush(entry)


def write_atomically(fs: FileSystem, path: str, data: bytes) -> None:
    """Create or replace a file. A reader finds the old bytes or the new, never a part."""
    if is_local(fs):
        with replacing(fs, path) as file:
            file.write(data)
    else:
        fs.pipe_file(path, data)


@contextmanager
def replacing(fs: FileSystem, path: str) -> Iterator[IO[bytes]]:
    """Yield a file to write to, which takes the place of the path only if the block ends well."""
    if is_local(fs):
        with _draft(path, os.replace) as file:
            yield file
        return
    # A remote file that is open for writing would be committed, half written, by the error that closes it.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            yield file
        fs.put_file(str(draft), path)


def create_if_absent(fs: FileSystem, path: str, data: bytes) -> bool:
    """Create a whole file unless one is there, and return whether this call did.

    Of several racing callers one wins, and storage that cannot promise this is refused. On an object store
    the callers' data must differ.
    """
    if not is_local(fs):
        _require_exclusive_create(fs, posixpath.dirname(path))
        return _create_remotely(fs, path, data)
    try:
        with _draft(path, _link) as file:
            file.write(data)
    except FileExistsError:
        if not os.path.lexists(path):  # It is one of the folders above that is a file.
            raise
        return False
    return True


def _link(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise _not_exclusive(os.path.dirname(path), "has no hard links") from error
        raise


def _create_remotely(fs: FileSystem, path: str, data: bytes) -> bool:
    pauses = list(_PAUSES)
    while True:
        try:
            fs.pipe_file(path, data, mode="create")
        except OSError as error:
            # S3 has no one error for a lost race, and a request that was sent twice loses to itself.
            [found] = read_files(fs, [path])
            if found is not None:
                return found == data
            if error.errno == errno.ENOSYS:
                raise _not_exclusive(fs.unstrip_protocol(path), "has no conditional writes") from error
            # Nobody has won yet. S3 answers 409 while two creates are under way, and asks for another try.
            if not pauses or isinstance(error, PermissionError | FileNotFoundError):
                raise
            time.sleep(pauses.pop(0))
        else:
            return True


@lru_cache(maxsize=256)
def _require_exclusive_create(fs: FileSystem, folder: str) -> None:
    """Refuse storage on which a second create of one file passes. Each process asks once for each folder."""
    from fsspec import AbstractFileSystem

    # fsspec's own fallback, which SFTP and SMB use, looks and then writes: only a race would show it.
    if getattr(fs.pipe_file, "__func__", None) is AbstractFileSystem.pipe_file:
        raise _not_exclusive(fs.unstrip_protocol(folder), "has no conditional writes")
    probe = f"{folder}/.{uuid.uuid4().hex}.probe"
    _create_remotely(fs, probe, b"first")
    overwritten = _create_remotely(fs, probe, b"second")
    with suppress(PermissionError):  # The right to add to a store is enough to publish.
        delete_files(fs, [probe])
    if overwritten:
        raise _not_exclusive(fs.unstrip_protocol(folder), "ignores conditional writes (If-None-Match)")


def _not_exclusive(url: str, fault: str) -> InputError:
    return InputError(
        f"{url}: this storage {fault}, so two jobs could overwrite each other's versions. Keep the store on "
        "a disk with hard links, or on S3 that honours conditional writes."
    )


@contextmanager
def _draft(path: str, publish: Callable[[str, str], None]) -> Iterator[IO[bytes]]:
    """Yield a hidden file beside the path, and publish it under the path once it is safely on disk."""
    folder = Path(path).parent
    draft = folder / f".{uuid.uuid4().hex}.draft"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        _flush(draft)
        publish(str(draft), path)
        _flush(folder)
    finally:
        with suppress(OSError):
            draft.unlink()


def _flush(path: Path) -> None:
    if os.name == "nt":  # Windows syncs neither folders nor files opened for reading.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
