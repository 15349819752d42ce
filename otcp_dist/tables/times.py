"""Reading a time column as microseconds since 1970, in UTC."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Ints
from otcp_dist.errors import InputError
from otcp_dist.keys import as_text
from otcp_dist.tables.arrow import decoded, flags, is_text
from otcp_dist.tables.numbers import without_missing
from otcp_dist.tables.values import Values

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_SERIAL_DATES = "excel"
"""The --time-format of a spreadsheet's own numbers: days since 30 December 1899, by the local clock."""
_SERIAL_1970 = 25_569
_LIKELY_SERIAL = (25_569, 73_051)
"""1970 to 2100."""
_UTC = pa.timestamp("us", "UTC")
_NAIVE = pa.timestamp("us")
# 1973 to 2286. The range spans less than a factor of 1,000, so at most one unit puts a number in it.
_PLAUSIBLE = (1e14, 1e16)
_YEAR_10000 = 253_402_300_800e6
_DATE_DIGITS = re.compile(r"(19|20)\d\d(0\d|1[012])[0-3]\d[0-2]\d(\d\d)*")


def read_times(values: Values, name: str) -> Ints:
    """Read timestamps, dates, text or numbers. Times with no zone are in the zone that the user gave."""
    array = decoded(values.column(name))
    if not (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        array = _parse(values, name, array)
    if getattr(array.type, "tz", None) is None:
        array = _in_zone(array, values.spelling.timezone)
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
        array = array.fill_null(0)
    times: Ints = array.to_numpy()
    return times


def _in_zone(clock: pa.Array, zone: str) -> pa.Array:
    """Read clock times as those of a zone. The hour that autumn repeats is taken for the first one."""
    clock = clock.cast(_NAIVE, safe=False)
    if zone != "UTC":
        clock = pc.assume_timezone(clock, zone, ambiguous="earliest", nonexistent="latest")
    return clock.cast(_UTC)


def _parse(values: Values, name: str, array: pa.Array) -> pa.Array:
    pattern = values.spelling.time_format
    if pattern in (*_MICROSECONDS, _SERIAL_DATES) or (pattern is None and not is_text(array.type)):
        return _from_numbers(values, name)
    if pattern is None and (times := _from_iso(array)) is not None:
        return times
    text = without_missing(array if is_text(array.type) else as_text(array))
    if pattern is None:
        text = pc.replace_substring_regex(text, r"^(\d{4}-.*\d) ?(UTC|GMT)$", r"\1Z")
        if (times := _from_iso(text)) is not None:
            return times
        if pc.all(pc.match_substring_regex(text, r"^-?\d+([.,]\d*)?$")).as_py():
            return _from_numbers(values, name)
    distinct = pc.dictionary_encode(text)
    return _from_words(values, name, distinct).take(distinct.indices)


def _from_iso(text: pa.Array) -> pa.Array | None:
    """Read ISO 8601 times, if all have a zone or none has."""
    for kind in (_UTC, _NAIVE):
        with suppress(pa.ArrowInvalid):
            text[:64].cast(kind)  # A cast is slow to fail, so it is tried on a few cells first.
            return text.cast(kind)
    return None


def _from_numbers(values: Values, name: str) -> pa.Array:
    numbers = values.numbers(name)
    finite = np.isfinite(numbers)
    if not finite.any():
        return pa.nulls(len(numbers), _UTC)
    unit = values.spelling.time_format or _unit_of(values, name, numbers)
    if unit == _SERIAL_DATES:
        # A spreadsheet shows ten digits or so, which do not reach below a second.
        seconds = np.rint((numbers.astype(np.float64) - _SERIAL_1970) * 86_400)
        return _from_microseconds(seconds * 1e6).cast(_NAIVE)
    if unit == "ns" and numbers.dtype.kind in "iu":
        return pa.array((numbers // 1000).astype(np.int64)).cast(_UTC)
    return _from_microseconds(numbers.astype(np.float64) * _MICROSECONDS[unit]).cast(_UTC)


def _from_microseconds(micros: Array) -> pa.Array:
    valid = np.abs(micros) < _YEAR_10000
    return pa.array(np.rint(np.where(valid, micros, 0)).astype(np.int64), mask=~valid)


def _unit_of(values: Values, name: str, numbers: Array) -> str:
    low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
    # 2024010112 is a plausible count of seconds, but more likely a date and an hour.
    dates = all(_DATE_DIGITS.fullmatch(f"{number:.0f}") for number in (low, high))
    for unit, factor in _MICROSECONDS.items():
        if _PLAUSIBLE[0] <= low * factor and high * factor < _PLAUSIBLE[1] and not dates:
            return unit
    row = int(np.nanargmin(numbers))
    advice = "Say what it means with --time-format: s, ms, us or ns since 1970, or a pattern such as %Y%m%d"
    if _LIKELY_SERIAL[0] <= low and high < _LIKELY_SERIAL[1]:
        advice = f"It looks like a spreadsheet's serial date: if so, pass --time-format {_SERIAL_DATES}"
    raise InputError(f"{values.batch.where(row)}: {name} is the number {values.quoted(name, row)}. {advice}.")


def _from_words(values: Values, name: str, distinct: pa.DictionaryArray) -> pa.Array:
    """Parse the distinct texts with the pattern that fits most of them. Two that fit as well must agree."""
    texts = distinct.dictionary.to_pylist()
    patterns = [values.spelling.time_format] if values.spelling.time_format else _likely_patterns(texts)
    readings = {pattern: _read_as(pattern, texts, values.spelling.timezone) for pattern in patterns}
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
    if not texts or re.match(r"\d{4}-\d\d-\d\d(?!.*[AaPp][Mm])", texts[0]):
        return ["ISO8601"]
    # Several values are tried, since one such as "1 May 2024" does not say how months are written.
    samples = texts[:: max(1, len(texts) // 16)]
    guesses = [_guess(text, day_first) for text in samples for day_first in (True, False)]
    # Nobody writes the day between the year and the month, or the month first with dots.
    usual = [guess for guess in guesses if guess and not re.match(r"%Y.?%d|%m\.%d", guess)]
    return list(dict.fromkeys(usual)) or ["ISO8601"]


def _guess(text: str, day_first: bool) -> str | None:
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        # pandas finds a 12-hour clock only where it shows the same hour as a 24-hour one.
        morning = re.sub(r"(?i)\b\d\d?(:[\d:.]+ ?)[AP]M", r"11\1AM", text)
        guess: str | None = guess_datetime_format(morning, dayfirst=day_first)
    return guess


def _read_as(pattern: str, texts: list[str], zone: str) -> pa.Array:
    import pandas as pd

    try:
        times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {pattern!r} is not a pattern ({error}). Try %d/%m/%Y.") from None
    array = pa.array(times).cast(_UTC, safe=False)
    if "%z" in pattern.lower():
        return array
    zoned = pc.match_substring_regex(pa.array(texts, pa.string()), r"\d:\d\d.*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$")
    return pc.if_else(zoned, array, _in_zone(array, zone))
