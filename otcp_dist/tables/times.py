"""Reading a time column as microseconds since 1970, in UTC."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Ints
from otcp_dist.errors import InputError
from otcp_dist.tables.arrow import as_text, decoded, from_numpy, is_text, to_numpy
from otcp_dist.tables.values import Values, flags, without_missing

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UTC = pa.timestamp("us", "UTC")
_NAIVE = pa.timestamp("us")
# 1973 to 2286. The range spans less than a factor of 1,000, so at most one unit puts a number in it.
_PLAUSIBLE = (1e14, 1e16)


def read_times(values: Values, name: str) -> Ints:
    """Read timestamps, dates, text or numbers. Times with no zone are in the zone that the user gave."""
    array = decoded(values.column(name))
    if not (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        array = _parse(values, name, array)
    if getattr(array.type, "tz", None) is None:
        array = array.cast(_NAIVE, safe=False)
        if values.spelling.timezone != "UTC":
            array = pc.assume_timezone(
                array, values.spelling.timezone, ambiguous="earliest", nonexistent="latest"
            )
    array = array.cast(_UTC, safe=False).cast(pa.int64())
    if array.null_count:
        given = flags(values.column(name).is_valid())
        values.reject(
            flags(array.is_null()),
            lambda row: (
                f"{name} is " + (f"{values.quoted(name, row)}, not a time" if given[row] else "missing")
            ),
            "Fix the row, describe the times with --time-format",
        )
        array = pc.coalesce(array, from_numpy(np.zeros(1, np.int64))[0])
    return to_numpy(array)


def _parse(values: Values, name: str, array: pa.Array) -> pa.Array:
    pattern = values.spelling.time_format
    if pattern in _MICROSECONDS or (pattern is None and not is_text(array.type)):
        return _from_numbers(values, name)
    text = without_missing(array if is_text(array.type) else as_text(array))
    if pattern is None:
        for kind in (_UTC, _NAIVE):
            with suppress(pa.ArrowInvalid):
                return text.cast(kind)
        if pc.all(pc.match_substring_regex(text, r"^-?\d+([.,]\d*)?$")).as_py():
            return _from_numbers(values, name)
    distinct = pc.dictionary_encode(text)
    return _from_words(values, name, distinct).take(distinct.indices)


def _from_numbers(values: Values, name: str) -> pa.Array:
    numbers = values.numbers(name)
    finite = np.isfinite(numbers)
    if not finite.any():
        return pa.nulls(len(numbers), _UTC)
    unit = values.spelling.time_format or _unit_of(values, name, numbers)
    valid = finite & (np.abs(numbers * _MICROSECONDS[unit]) < 2.5e17)
    if unit == "ns" and numbers.dtype.kind in "iu":
        return from_numpy((numbers // 1000).astype(np.int64)).cast(_UTC)
    micros = np.rint(np.where(valid, numbers, 0).astype(np.float64) * _MICROSECONDS[unit])
    return from_numpy(micros.astype(np.int64), valid).cast(_UTC)


def _unit_of(values: Values, name: str, numbers: Array) -> str:
    low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
    for unit, factor in _MICROSECONDS.items():
        if _PLAUSIBLE[0] <= low * factor and high * factor < _PLAUSIBLE[1]:
            # 2024010112 is a plausible count of seconds, but more likely a date and an hour.
            if not all(
                re.fullmatch(r"(19|20)\d\d(0\d|1[012])[0-3]\d[0-2]\d(\d\d)*", f"{x:.0f}") for x in (low, high)
            ):
                return unit
    row = int(np.nanargmin(numbers))
    raise InputError(
        f"{values.batch.where(row)}: {name} is the number {values.quoted(name, row)}. Say what it means with "
        "--time-format: s, ms, us or ns since 1970, or a pattern such as %Y%m%d."
    )


def _from_words(values: Values, name: str, distinct: pa.DictionaryArray) -> pa.Array:
    """Parse the distinct texts with the pattern that fits most of them. Two that fit as well must agree."""
    texts = distinct.dictionary.to_pylist()
    patterns = [values.spelling.time_format] if values.spelling.time_format else _likely_patterns(texts)
    readings = {pattern: _read_as(pattern, texts) for pattern in patterns}
    fewest = min(reading.null_count for reading in readings.values())
    (pattern, best), *others = [
        (p, reading) for p, reading in readings.items() if reading.null_count == fewest
    ]
    for other, reading in others:
        differ = flags(pc.not_equal(best.cast(pa.int64()), reading.cast(pa.int64())).take(distinct.indices))
        if differ.any():
            row = int(differ.argmax())
            raise InputError(
                f"{values.batch.where(row)}: {name} is {values.quoted(name, row)}, which can be read in two "
                f"ways. Pass --time-format '{pattern}' or --time-format '{other}'."
            )
    return best


def _likely_patterns(texts: list[str]) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if not texts or re.match(r"\d{4}-\d\d-\d\d(?!.*[AaPp][Mm])", texts[0]):
        return ["ISO8601"]
    # Every guess is made on several values: "May" fits two patterns, and 12:00 PM also fits a 24-hour clock.
    samples = texts[:: max(1, len(texts) // 16)]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(text, dayfirst=first) for text in samples for first in (True, False)]
    # Nobody writes the day between the year and the month, or the month first with dots.
    usual = [guess for guess in guesses if guess and not re.match(r"%Y.?%d|%m\.%d", guess)]
    return list(dict.fromkeys(usual)) or ["ISO8601"]


def _read_as(pattern: str, texts: list[str]) -> pa.Array:
    import pandas as pd

    zoned = pd.Series(texts, dtype="string").str.contains(r"\d:\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$")
    try:
        times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            f"--time-format {pattern!r} is not a pattern ({error}). Try one like %d/%m/%Y."
        ) from None
    array = pa.array(times).cast(_UTC, safe=False)
    return array if zoned.any() else array.cast(_NAIVE)
