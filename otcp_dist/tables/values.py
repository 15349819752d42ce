"""Turning a batch's columns into numbers, labels and keys, and finding the rows that will not turn."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys, distinct_text
from otcp_dist.tables.arrow import (
    blanked,
    decoded,
    from_strings,
    is_text,
    to_numpy,
)
from otcp_dist.tables.names import Columns, class_key, listing
from otcp_dist.tables.partition import Batch, Spelling

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"})
"""What stands for no value in a column of text, in any letter case."""

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_PENDING, _UNKNOWN = -1, -2


class Values:
    """Reads one batch. A bad row raises an InputError, or with `skip_invalid` is marked in `invalid`."""

    def __init__(self, batch: Batch, spelling: Spelling, skip_invalid: bool) -> None:
        self.batch = batch
        self.spelling = spelling
        self.invalid: Bools | None = None
        self._skip_invalid = skip_invalid

    def reject(self, rows: Bools, problem: Callable[[int], str], fix: str = "Fix the row") -> None:
        """Refuse the rows of a mask. `problem` says what is wrong with one of them."""
        if not rows.any():
            return
        if not self._skip_invalid:
            row = int(rows.argmax())
            raise InputError(f"{self.batch.where(row)}: {problem(row)}. {fix}, or pass --skip-invalid.")
        self.invalid = rows if self.invalid is None else self.invalid | rows

    def column(self, name: str) -> pa.Array:
        """Return a column as the file holds it."""
        if name not in self.batch.columns:
            piece = self.batch.piece
            raise Columns(piece.schema.names, piece.name).missing(name, "Check the name, or add the column.")
        return self.batch.columns[name]

    def quoted(self, name: str, row: int) -> str:
        """Show one value in a message."""
        return repr(str(self.column(name)[row].as_py())[:60])

    def numbers(self, name: str, advice: str = "Fix the row") -> Array:
        """Return a column as numbers of any dtype, with NaN where a value is missing."""
        array = decoded(self.column(name))
        kind = array.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return to_numpy(array)
        if is_text(kind):
            return self._parse_numbers(name, array, advice)
        if pa.types.is_boolean(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
            return to_numpy(array.cast(pa.float64()))
        raise InputError(
            f"{self.batch.piece.name}: {name} holds {kind}, not numbers. Convert it, or leave it out."
        )

    def _parse_numbers(self, name: str, text: pa.Array, advice: str) -> Array:
        comma = (self.spelling.decimal or self.batch.piece.decimal) == ","
        if comma:
            text = self._with_decimal_points(name, text)
        try:
            return to_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            text = pc.replace_substring(without_missing(text), "\N{MINUS SIGN}", "-")
        text = pc.if_else(pc.match_substring_regex(text, "^(?i:true|false)$"), _as_digit(text), text)
        wrong = pc.invert(pc.match_substring_regex(text, _NUMBER))
        rows = flags(wrong)
        if rows.any() and not comma and "," in text[int(rows.argmax())].as_py():
            advice = "If the comma is a decimal mark, pass --decimal ','. Otherwise remove it"
        self.reject(rows, lambda row: f"{name} is {self.quoted(name, row)}, not a number", advice)
        return to_numpy(blanked(text, wrong).cast(pa.float64()))

    def _with_decimal_points(self, name: str, text: pa.Array) -> pa.Array:
        if flags(pc.match_substring(text, ".")).any():
            unclear = flags(pc.match_substring_regex(text, r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$"))
            if unclear.any() and self.spelling.decimal is None:
                row = int(unclear.argmax())
                raise InputError(
                    f"{self.batch.where(row)}: {name} is {self.quoted(name, row)}, in a file with decimal "
                    "commas. Pass --decimal ',' if points separate thousands, or else --decimal '.'."
                )
            grouped = pc.match_substring_regex(text, r"^\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*$")
            text = pc.if_else(grouped, pc.replace_substring(text, ".", ""), text)
        return pc.replace_substring(text, ",", ".")

    def labels(self, name: str, classes: Sequence[str]) -> Ints:
        """Return each row's index into the classes, or -1 where the label is missing."""
        with self._as_text(name):
            texts, codes = distinct_text(self.column(name))
        exact = {label: index for index, label in enumerate(classes)}
        found = [_PENDING if text is None else exact.get(text, _UNKNOWN) for text in texts.to_pylist()]
        if _UNKNOWN in found:
            found = _match_loosely(texts.to_pylist(), found, classes)
        labels = np.array(found, dtype=np.int32)[codes]
        self.reject(
            labels == _UNKNOWN,
            lambda row: (
                f"{name} is {self.quoted(name, row)}, which is none of the classes ({listing(classes)})"
            ),
            "Fix the row, add a probability column for the class",
        )
        return labels

    def keys(self, name: str) -> Keys:
        """Return a column of groups, blocks or model versions."""
        with self._as_text(name):
            return Keys.of(self.column(name))

    def hashes(self, name: str) -> Ints:
        """Return a hash of each row's key that is the same in every process."""
        keys = self.keys(name)
        digests = (hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys.names)
        return np.frombuffer(b"".join(digests), dtype="<u8")[keys.codes]

    @contextmanager
    def _as_text(self, name: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            kind = self.column(name).type
            raise InputError(f"{self.batch.piece.name}: {name} holds {kind}. Convert it to text.") from None


def flags(mask: pa.Array) -> Bools:
    """Convert a mask, taking null for false."""
    return to_numpy(pc.and_kleene(mask, mask.is_valid()))


def without_missing(text: pa.Array) -> pa.Array:
    """Trim text, and put nulls in place of the words for a missing value."""
    text = pc.utf8_trim_whitespace(text)
    return blanked(text, pc.is_in(pc.ascii_lower(text), value_set=from_strings(sorted(MISSING_WORDS))))


def _as_digit(text: pa.Array) -> pa.Array:
    return pc.match_substring(text, "true", ignore_case=True).cast(pa.int8()).cast(pa.string())


def _match_loosely(texts: list[str], found: list[int], classes: Sequence[str]) -> list[int]:
    alike: dict[str, int] = {}
    for index, label in enumerate(classes):
        alike[class_key(label)] = _UNKNOWN if class_key(label) in alike else index
    alike = dict.fromkeys(MISSING_WORDS, _PENDING) | alike
    pairs = zip(texts, found, strict=True)
    return [alike.get(class_key(text), _UNKNOWN) if index == _UNKNOWN else index for text, index in pairs]
