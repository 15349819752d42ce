"""The one spelling of keys: groups, blocks, labels and model versions, from a table or from Python."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.columnar import Columnar, zeros_view

NO_VALUE = "(missing)"
"""The key of a row that has none."""

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_SAME_KEY = (
    (r"^(-?\d+)\.0+$", r"\1"),
    # A time is spelled alike in any unit, and midnight as its date.
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?(Z|[+-]\d\d:?\d\d)?$", r"\1 \2\3\4"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
)
"""Patterns of text that stand for one key, each with the spelling that is kept."""


def as_text(values: Any) -> pa.Array:
    """Spell any column as strings, so that 1, 1.0 and "1" agree. None, NaN and blank text become null.

    >>> as_text(pa.array([1.0, 2.5, float("nan"), 1e15])).to_pylist()
    ['1', '2.5', None, '1000000000000000']
    >>> as_text([" 1.0", "007", "", True, None]).to_pylist()
    ['1', '007', None, 'true', None]
    """
    array = _as_column(values)
    if pa.types.is_floating(array.type):
        return _floats_as_text(array)
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        return array.cast(pa.string())
    text = pc.utf8_normalize(pc.utf8_trim_whitespace(array.cast(pa.string())), "NFC")
    for pattern, replacement in _SAME_KEY:
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = pc.if_else(pc.match_substring_regex(text, "^(?i:true|false)$"), pc.ascii_lower(text), text)
    return pc.if_else(pc.equal(text, ""), None, text)


def distinct_text(values: Any) -> tuple[pa.Array, Ints]:
    """Return `as_text` of the column's distinct values, and each row's index into them.

    Values that are spelled alike, such as "1" and "1.0", may have an entry each.
    """
    encoded = pc.dictionary_encode(_as_column(values), null_encoding="encode")
    return as_text(encoded.dictionary), encoded.indices.to_numpy()


@dataclass(frozen=True, eq=False)
class Keys(Columnar):
    """A key for each row: row `i` has `names[codes[i]]`. Names are distinct, and some may have no row.

    >>> Keys.of([1, "1.0", None]).counts()
    Counter({'1': 2, '(missing)': 1})
    """

    names: tuple[str, ...]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, values: Any) -> Self:
        """Spell a column, an array or a list."""
        texts, codes = distinct_text(values)
        merged = pc.dictionary_encode(texts.fill_null(NO_VALUE))
        if len(merged.dictionary) < len(texts):
            codes = merged.indices.to_numpy()[codes]
        return cls(tuple(merged.dictionary.to_pylist()), codes)

    @classmethod
    def single(cls, rows: int) -> Self:
        """The keys of rows that are not grouped."""
        return cls(("all",), zeros_view((rows,), np.int32))

    def counts(self, mask: Bools | None = None) -> Counter[str]:
        """Count the rows, or those of a mask, of each key that has any."""
        if len(self.names) == 1:
            counts = [len(self) if mask is None else int(np.count_nonzero(mask))]
        else:
            counts = np.bincount(
                self.codes if mask is None else self.codes[mask], None, len(self.names)
            ).tolist()
        return Counter({name: count for name, count in zip(self.names, counts, strict=True) if count})

    def to_arrow(self) -> pa.Array:
        """Return the keys as coded text: Parquet takes the codes as they are, and readers get plain text."""
        codes = np.ascontiguousarray(self.codes, np.int32)
        return pa.DictionaryArray.from_arrays(codes, pa.array(self.names, pa.string()), safe=False)

    def take(self, which: Array) -> Self:
        taken = super().take(which)
        if len(self.names) <= max(len(taken), 1):
            return taken
        # A few rows must not carry a hundred thousand names along.
        used, codes = np.unique(taken.codes, return_inverse=True)
        return type(self)(tuple(self.names[code] for code in used), codes.astype(np.int32))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        places: dict[str, int] = {}
        codes = []
        for part in parts:
            own_places = [places.setdefault(name, len(places)) for name in part.names]
            codes.append(np.array(own_places, np.int32)[part.codes])
        return cls(tuple(places), np.concatenate(codes))


def _as_column(values: Any) -> pa.Array:
    """Return one plain Arrow array: not in chunks, and not dictionary encoded."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _from_python(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return _as_column(values.dictionary).take(values.indices)
    return values.cast(pa.string()) if values.type in _TEXT_TYPES else values


def _from_python(values: Any) -> Any:
    if not hasattr(values, "dtype"):
        values = list(values)
    if getattr(values, "ndim", 1) != 1:
        raise TypeError("Keys must be a vector.")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # The values are of several types. Each is printed, and then spelled as text is.
        import pandas as pd

        return pa.array(pd.Series(list(values), dtype=object).astype("string"))


def _floats_as_text(array: pa.Array) -> pa.Array:
    values = array.to_numpy(zero_copy_only=False).astype(np.float64)
    whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole)
    text = pc.coalesce(integers.cast(pa.string()), array.cast(pa.string()))
    return pc.if_else(np.isnan(values), None, text)
