"""What CSV and JSON Lines share: opening a file as UTF-8, and dividing it at line ends."""

import codecs
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.tables.file import File

RANGE_BYTES = 8 << 20
"""How much text is parsed at once."""

_ARROW_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}


@contextmanager
def text_stream(file: File, encoding: str) -> Iterator[Any]:
    """Open a file as uncompressed UTF-8."""
    with file.open(ahead=1 << 16) as stream:
        try:
            stream = _decompressed(file, stream)
            if not _is_utf8(encoding):
                raw = pa.input_stream(stream, compression=None)
                stream = pa.transcoding_input_stream(raw, encoding, "utf-8")
            yield stream
        except UnicodeError:
            raise not_utf8(file.name) from None
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise file.unreadable(error) from None


def _decompressed(file: File, stream: Any) -> Any:
    suffix = _suffix(file)
    if suffix in _ARROW_CODECS:
        return pa.CompressedInputStream(stream, _ARROW_CODECS[suffix])
    if suffix == "xz":
        return lzma.LZMAFile(stream)
    if suffix != "zip":
        return stream
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
    if len(names) != 1:
        raise InputError(f"{file.name} holds {len(names)} files, not one. Unpack it, and give the folder.")
    return archive.open(names[0])


def is_divisible(file: File, encoding: str) -> bool:
    """Say whether a worker can start reading at any byte."""
    return _is_utf8(encoding) and _suffix(file) not in (*_ARROW_CODECS, "xz", "zip")


def line_ranges(stream: Any, start: int, size: int) -> list[tuple[int, int]]:
    """Divide a file from one byte on into ranges of about RANGE_BYTES, each of which ends with a line."""
    cuts = [start]
    while cuts[-1] + RANGE_BYTES < size:
        cuts.append(_next_line(stream, cuts[-1] + RANGE_BYTES))
    return list(pairwise(sorted({*cuts, size})))


def _next_line(stream: Any, byte: int) -> int:
    stream.seek(byte)
    while True:
        more = stream.read(1 << 12)
        ends = [more.find(mark) for mark in (b"\n", b"\r") if mark in more]
        if ends:
            return int(byte + ends[0] + 1)
        if not more:
            return byte
        byte += len(more)


def read_range(file: File, start: int, stop: int) -> bytes:
    """Return the bytes of a range, with a line end after the last."""
    with file.open(ahead=1 << 12) as stream:
        # A small file is fetched whole, since a plain web server cannot start in the middle.
        first = 0 if file.size <= RANGE_BYTES else start
        stream.seek(first)
        text: bytes = stream.read(stop - first)[start - first :]
    return text if text.endswith((b"\n", b"\r")) else text + b"\n"


def require_utf8(text: bytes, name: str) -> None:
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError:
        raise not_utf8(name) from None


def not_utf8(name: str) -> InputError:
    """Return the error for bytes that are not text in the given encoding."""
    return InputError(
        f"{name} is not text in the expected encoding. Name its encoding: --encoding cp1252 or "
        "--encoding utf-16, for example."
    )


def _suffix(file: File) -> str:
    return file.url.rpartition(".")[2].lower()


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
