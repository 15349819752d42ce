"""Hashes of columns that are the same in every process and release. The stored record depends on them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Ints
from otcp_dist.kernels.text import text_hashes
from otcp_dist.keys import as_text
from otcp_dist.runtime.hashing import ROW_SEED, hashed

_WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,18})$"


def absorb(hashes: Ints, columns: Iterable[Array]) -> Ints:
    """Mix columns of 64-bit values into each row's hash."""
    for column in columns:
        hashes = hashed(hashes ^ column.view(np.uint64), ROW_SEED)
    return hashes


def id_hashes(ids: pa.Array) -> Ints:
    """Return a number for each id that does not depend on its type, so that 7, 7.0 and "7" agree."""
    if pa.types.is_integer(ids.type) and not ids.null_count:
        return np.asarray(ids.to_numpy(), np.int64).view(np.uint64)
    if "binary" in str(ids.type):
        return text_hashes(ids)
    text = as_text(ids)
    hashes = text_hashes(text)
    whole = pc.match_substring_regex(text, _WHOLE_NUMBER).fill_null(False)
    numbers = text.filter(whole).cast(pa.decimal128(19)).cast(pa.int64(), safe=False)
    hashes[whole.to_numpy(zero_copy_only=False)] = numbers.to_numpy().view(np.uint64)
    return hashes
