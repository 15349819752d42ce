"""Reach local and remote files, and write them so that no reader sees half of one."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from otcp_dist.errors import InputError, OtcpError

FileSystem: TypeAlias = Any
"""An fsspec file system; fsspec has no type hints."""

# user:password@host (but not host:port/a@b), or a secret in the query.
_CREDENTIALS = re.compile(
    r"://[^/:]*:(?!\d+/)[^@]*@|://.*[?&][\w-]*(secret|token|sig|signature|password|key|credential)[\w-]*=",
    re.IGNORECASE,
)
_CONNECTIONS = 10
"""As many as the S3 client keeps open."""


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

    url = without_credentials(os.fspath(url))
    # A cached listing would hide what other processes write. HTTP has no cache, and rejects the option.
    options = {"use_listings_cache": False} if "://" in url and not url.startswith("http") else {}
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
            raise StorageError(
                f"{url}: {_reason(error)}. Try again when the storage is back in order."
            ) from error
        raise


def _reason(error: Exception) -> str:
    return (
        " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".") or type(error).__name__
    )


def list_names(fs: FileSystem, folder: str) -> list[str]:
    """Return the sorted names in a folder; none if there is no such folder."""
    try:
        paths = os.listdir(folder) if is_local(fs) else fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)


def read_files(fs: FileSystem, paths: Sequence[str]) -> list[bytes | None]:
    """Return each file's bytes, or None if it is missing. Remote files are fetched side by side."""
    # Unlike `cat`, this does not take brackets in a path for a glob.
    found = fs.cat_ranges(list(paths), [None] * len(paths), [None] * len(paths)) if paths else []
    for item in found:
        if isinstance(item, BaseException) and not isinstance(item, FileNotFoundError | NotADirectoryError):
            raise item
    return [None if isinstance(item, BaseException) else item for item in found]


def for_each(fs: FileSystem, action: Callable[[str], object], paths: Iterable[str]) -> None:
    """Act on each path; side by side if they are remote, where each takes a request."""
    with ThreadPoolExecutor(1 if is_local(fs) else _CONNECTIONS) as threads:
        list(threads.map(action, paths))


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
        with _draft(fs, path, data) as draft:
            os.replace(draft, path)
    else:
        fs.pipe_file(path, data)


def create_if_absent(fs: FileSystem, path: str, data: bytes) -> bool:
    """Create a whole file unless one is there, and return whether this call did.

    Of several racing callers one wins. On an object store their data must differ.
    """
    try:
        if is_local(fs):
            with _draft(fs, path, data) as draft:
                os.link(draft, path)
        else:
            fs.pipe_file(path, data, mode="create")
    except OSError as error:
        # S3 has no one error for a lost race, and a request that was sent twice loses to itself.
        [found] = read_files(fs, [path])
        if found is None:
            raise
        if is_local(fs) and not isinstance(error, FileExistsError):
            raise
        return not is_local(fs) and found == data
    return True


@contextmanager
def _draft(fs: FileSystem, path: str, data: bytes) -> Iterator[str]:
    """Hold the data in a hidden file beside the path, for the caller to move into place."""
    folder = Path(path).parent
    draft = str(folder / f".{uuid.uuid4().hex}.draft")
    try:
        write_files(fs, {draft: data})
        yield draft
        _flush(folder)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _flush(path: Path) -> None:
    if os.name == "nt":  # Windows syncs neither folders nor files opened for reading.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
