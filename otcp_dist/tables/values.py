"""Turning a batch's columns into numbers, labels and keys, and finding the rows that will not turn."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys, distinct_text
from otcp_dist.spelling import UNKNOWN, class_places
from otcp_dist.tables.arrow import decoded, flags, is_list, is_text
from otcp_dist.tables.lists import split_cell
from otcp_dist.tables.names import Columns, listing
from otcp_dist.tables.numbers import OTHER_MARK, ambiguous, in_plain_spelling, without_missing
from otcp_dist.tables.partition import Batch, Spelling

_MARKS = {".": "point", ",": "comma"}


class Values:
    """Reads one batch. A bad row raises an InputError, or with `skip_invalid` is marked in `invalid`."""

    def __init__(self, batch: Batch, spelling: Spelling, skip_invalid: bool) -> None:
        self.batch = batch
        self.spelling = spelling
        self.invalid: Bools | None = None
        self._skip_invalid = skip_invalid

    @property
    def valid(self) -> Bools:
        """Marks the rows that have not been rejected so far."""
        return np.ones(self.batch.rows, bool) if self.invalid is None else ~self.invalid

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
        if is_text(kind):
            array = self._parse_numbers(name, array, advice)
        elif pa.types.is_decimal(kind):
            # Arrow's own cast is not the nearest float, so 0.1 would differ from a file's 0.1.
            array = array.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_boolean(kind) or pa.types.is_null(kind):
            array = array.cast(pa.float64())
        elif not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
            raise InputError(
                f"{self.batch.piece.name}: {name} holds {kind}, not numbers. Convert it, or leave it out."
            )
        numbers: Array = array.to_numpy(zero_copy_only=False)
        return numbers

    def _parse_numbers(self, name: str, text: pa.Array, advice: str) -> pa.Array:
        decimal = self.spelling.decimal or self.batch.piece.decimal
        other = OTHER_MARK[decimal]
        # A cast is slow to fail, so it is tried on a few cells first.
        with suppress(pa.ArrowInvalid):
            if decimal == ".":
                text[:64].cast(pa.float64())
                return text.cast(pa.float64())
        text = without_missing(text)
        unclear = flags(ambiguous(text, decimal))
        if unclear.any() and self.spelling.decimal is None:
            row = int(unclear.argmax())
            raise InputError(
                f"{self.batch.where(row)}: {name} is {self.quoted(name, row)}, in a file with decimal "
                f"{_MARKS[decimal]}s. Pass --decimal '{decimal}' if {_MARKS[other]}s separate thousands, or "
                f"else --decimal '{other}'."
            )
        plain, wrong = in_plain_spelling(text, decimal)
        rows = flags(wrong)
        if rows.any() and in_plain_spelling(text.slice(rows.argmax(), 1), other)[0][0].is_valid:
            advice = (
                f"If the {_MARKS[other]} is a decimal mark, pass --decimal '{other}'. Otherwise fix the row"
            )
        self.reject(rows, lambda row: f"{name} is {self.quoted(name, row)}, not a number", advice)
        return plain.cast(pa.float64())

    def lists(self, name: str, names: Collection[str] = ()) -> pa.ListArray:
        """Return a column of lists, such as each row's labels, spelled as keys. A missing list is null.

        A cell of text is split as `lists.split_cell` says, with `names` as the items to expect.
        """
        column = decoded(self.column(name))
        with self._as_text(name):
            if not is_list(column.type):
                texts, codes = distinct_text(column)
                known = frozenset(names)
                cells = [None if text is None else split_cell(text, known) for text in texts.to_pylist()]
                column = pa.array(cells, pa.list_(pa.string())).take(codes)
            texts, codes = distinct_text(column.flatten())
        # A gap within a list names nothing, and is left out.
        items, ends = texts.take(codes), np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())
        kept_before = np.append(0, np.cumsum(flags(items.is_valid()))).astype(np.int32)
        offsets = kept_before[np.append(0, ends)]
        return pa.ListArray.from_arrays(offsets, items.drop_null(), mask=column.is_null())

    def labels(self, name: str, classes: Sequence[str]) -> Ints:
        """Return each row's index into the classes, or -1 where the label is missing."""
        with self._as_text(name):
            texts, codes = distinct_text(self.column(name))
        labels = class_places(texts.to_pylist(), classes)[codes]
        self.reject(
            labels == UNKNOWN,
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
