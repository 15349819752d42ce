"""The names of series, and the hashes that stand for them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Ints
from otcp_dist.kernels.text import text_hashes
from otcp_dist.keys import NO_VALUE, distinct_text


def series_names(columns: Sequence[pa.Array]) -> pa.Array:
    """Spell each row's key columns as one text. Different keys never get the same one.

    >>> series_names([pa.array(["a/b", "a"]), pa.array([1.0, None])]).to_pylist()
    ['a\\\\/b/1', 'a/(missing)']
    """
    parts = []
    for column in columns:
        texts, codes = distinct_text(column)
        texts = texts.fill_null(NO_VALUE)
        if len(columns) > 1:
            texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), "/", "\\/")
        parts.append(texts.take(codes))
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, "/")


def series_hashes(columns: Sequence[pa.Array]) -> Ints:
    """Return the hash of each row's `series_names`. A run of rows with one key is spelled only once."""
    rows = len(columns[0])
    begins = np.zeros(rows, bool)
    begins[:1] = True
    for column in columns:
        if pa.types.is_dictionary(column.type):
            column = column.indices
        if not pa.types.is_null(column.type):
            begins[1:] |= pc.not_equal(column[1:], column[:-1]).fill_null(True).to_numpy(zero_copy_only=False)
    starts = np.flatnonzero(begins)
    names = series_names([column.take(starts) for column in columns])
    return text_hashes(names).repeat(np.diff(starts, append=rows))
