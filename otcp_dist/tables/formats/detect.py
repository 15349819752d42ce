"""Which format a file has, by its name or else by its first bytes."""

import re
from collections.abc import Callable

PARQUET, CSV, FEATHER, JSON_LINES, ZARR = "Parquet", "CSV", "Feather", "JSON Lines", "Zarr"
READABLE = (PARQUET, CSV, FEATHER, JSON_LINES, ZARR)
"""Any other format is a description for the message that refuses it."""
HEAD_BYTES = 1 << 16

_COMPRESSED = r"(\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip))?"
_SUFFIXES = {
    # pandas' own examples put the codec inside the file after the suffix: df.parquet.gzip.
    PARQUET: r"(parquet|parq|pq|pqt)(\.(gzip|gz|snappy|sz|zstd|zst|lz4|brotli|br))?",
    CSV: rf"(csv|tsv|tab|psv){_COMPRESSED}",
    FEATHER: r"feather|ftr|arrows?|ipc",
    JSON_LINES: rf"(jsonl|ndjson|jsonlines){_COMPRESSED}|json\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)",
    "an Excel workbook (xlsx or xls)": r"xls[xmb]?",
    "an OpenDocument spreadsheet (ods)": r"ods",
    "a NumPy file (npy or npz)": r"np[yz]",
    "an ORC file": r"orc",
    "an Avro file": r"avro",
    "a NetCDF file": r"nc4?",
    "a Lance file": r"lance",
    "a Stata, SPSS or SAS file": r"dta|sas7bdat|xpt|zsav",
    "an R file": r"rds|rdata|rda|fst",
    "a tar archive": rf"tar{_COMPRESSED}|tgz",
}
_SIGNATURES = {
    PARQUET: rb"PAR1",
    FEATHER: rb"ARROW1|\xff\xff\xff\xff.{3}\x00",
    "a Feather file of version 1": rb"FEA1",
    "an Excel workbook (xlsx or xls)": rb"\xd0\xcf\x11\xe0|PK\x03\x04.*xl/",
    "a NumPy file (npy or npz)": rb"\x93NUMPY",
    "an ORC file": rb"ORC[\x00-\x1f]",
    "an Avro file": rb"Obj\x01",
    "a Stata, SPSS or SAS file": rb"\$FL2",
    "a pickled data frame": rb"\x80[\x02-\x05].{0,16}pandas.{0,20}DataFrame",
    "one JSON document, not JSON Lines": rb'\s*(\[\s*\{|\{\s*"[^"]*"\s*:\s*\{\s*"0"\s*:|\{"columns":\[)',
    JSON_LINES: rb"(\xef\xbb\xbf)?\s*\{[^\n]*\}\s*\n\s*\{",
}
_MAYBE_TABLES = {
    "an HDF5 file": rb"\x89HDF",
    "a database": rb"SQLite format 3|.{8}DUCK",
    "a pickle": rb"\x80[\x02-\x05]",
    "a compressed file whose name does not say what it holds": rb"\x1f\x8b|PK\x03\x04|\x28\xb5\x2f\xfd",
}
"""Models, trackers and logs come in these too, so in a folder they are not taken for tables."""
_PLAIN_TEXT = re.compile(rf"(^|/)[^./]*$|\.(txt|dat|data){_COMPRESSED}$", re.IGNORECASE)
_COMPRESSED_TEXT = re.compile(
    r"((^|/)[^./]*|\.(txt|dat|data))\.(gz|gzip|bz2|xz|zst|zstd|lz4)$", re.IGNORECASE
)


def format_by_name(name: str) -> str | None:
    """Return the format that a file's suffix stands for, if any.

    >>> [format_by_name(name) for name in ("a.parquet.gzip", "a.CSV.gz", "a.npy", "a.md")]
    ['Parquet', 'CSV', 'a NumPy file (npy or npz)', None]
    """
    for kind, suffix in _SUFFIXES.items():
        if re.search(rf"\.({suffix})$", name, re.IGNORECASE):
            return kind
    return None


def format_in_folder(name: str, head: Callable[[], bytes]) -> str | None:
    """Return the format of a file that was found in a folder, or None if it is not a table."""
    if kind := format_by_name(name):
        return kind
    if _COMPRESSED_TEXT.search(name):
        return CSV
    start = head()
    kind = _by_signature(start, _SIGNATURES)
    if kind is None and _PLAIN_TEXT.search(name) and _is_delimited(start):
        return CSV
    return kind


def format_of_named_file(name: str, head: Callable[[], bytes]) -> str:
    """Return the format of a file that the user named. Whatever is not recognised is tried as text."""
    if kind := format_in_folder(name, head):
        return kind
    start = head()
    if start.lstrip().startswith(b"{"):
        return JSON_LINES
    return _by_signature(start, _MAYBE_TABLES) or CSV


def binary_format(head: bytes) -> str | None:
    """Return what a file that was expected to be text really is, if its first bytes say."""
    return _by_signature(head, _SIGNATURES | _MAYBE_TABLES)


def _by_signature(head: bytes, signatures: dict[str, bytes]) -> str | None:
    for kind, signature in signatures.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    return None


def _is_delimited(head: bytes) -> bool:
    """Say whether text is rows of cells: most lines have as many separators as the first, and a number."""
    first, *others = head.replace(b"\0", b"").splitlines()[:50] or [b""]
    for separator in (b",", b";", b"\t", b"|"):
        rows = [line.split(separator) for line in others if line.count(separator) == first.count(separator)]
        numeric = [row for row in rows if any(re.fullmatch(rb'[-+\d.,eE" ]*\d"?', cell) for cell in row)]
        if separator in first and 2 * len(numeric) > len(others):
            return True
    return False
