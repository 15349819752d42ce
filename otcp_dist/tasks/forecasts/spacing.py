"""How far apart a forecast's steps lie. Times are microseconds since 1970, in UTC."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints

DAY = 86_400_000_000
"""Steps that are numbered, and not dated, are taken as days since 1970."""

_MONTH = 365.25 / 12 * DAY
_SLACK = 0.25
"""Of a step. Months differ by a tenth, half months by a fifth, and summer time moves a day by an hour."""
_ALL_WEEK = "1111111"


@dataclass(frozen=True)
class TimeSample:
    """Some pairs of times, as (2, n) arrays with the earlier in the first row."""

    neighbours: Ints
    """Steps of one path that follow each other."""
    beginnings: Ints
    """A path's cutoff and its first step."""
    numbered: bool

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.hstack([self.neighbours, other.neighbours]),
            np.hstack([self.beginnings, other.beginnings]),
            self.numbered,
        )


@dataclass(frozen=True)
class Spacing:
    step: int = DAY
    """The usual time from one step to the next."""
    months: int = 0
    """The same in calendar months, if steps follow those."""
    open_days: str = _ALL_WEEK
    """For daily steps, a 1 for each day of the week that has any, from Monday."""
    time_of_day: int = 0
    """Of daily steps. It tells their day of the week, whatever their zone."""
    lead: float = 1.0
    """How many steps after its cutoff a path begins."""
    numbered: bool = False

    @classmethod
    def of(cls, sample: TimeSample) -> Self:
        """Go by the most usual gaps. Those that differ are refused later, with their series' name."""
        pairs = sample.neighbours if sample.neighbours.size else sample.beginnings
        gaps = np.sort(pairs[1] - pairs[0])
        gaps = gaps[gaps > 0]
        if not len(gaps):
            return cls(numbered=sample.numbered)
        spacing = cls(int(gaps[(len(gaps) - 1) // 2]), numbered=sample.numbered)
        months = round(spacing.step / _MONTH)
        # Steps of exactly four, thirteen or fifty-two weeks are not months.
        in_weeks = gaps[0] == gaps[-1] and spacing.step % (7 * DAY) == 0
        if months and abs(spacing.step - months * _MONTH) < 3 * DAY and not (in_weeks or sample.numbered):
            spacing = cls(round(months * _MONTH), months)
        if spacing.step == DAY and not sample.numbered:
            spacing = replace(spacing, time_of_day=int(pairs[1, 0] % DAY))
            weekdays = (spacing._days(np.append(pairs, sample.beginnings)).astype(np.int64) + 3) % 7
            is_open = np.bincount(weekdays, minlength=7) > 0
            if is_open.sum() >= 5:
                spacing = replace(spacing, open_days="".join(str(int(day)) for day in is_open))
        if sample.beginnings.size:
            spacing = replace(spacing, lead=float(np.median(spacing._steps_between(*sample.beginnings))))
        return spacing

    def are_neighbours(self, earlier: Ints, later: Ints) -> Bools:
        gaps = later - earlier
        regular: Bools = (gaps >= round(self.step * (1 - _SLACK))) & (gaps <= round(self.step * (1 + _SLACK)))
        if self.open_days != _ALL_WEEK:
            others = np.flatnonzero(~regular)
            regular[others] = abs(self._steps_between(earlier[others], later[others]) - 1) <= _SLACK
        return regular

    def begins_late(self, cutoffs: Ints, firsts: Ints) -> Bools:
        return self._steps_between(cutoffs, firsts) > self.lead + 1 - _SLACK

    def cutoffs_before(self, firsts: Ints) -> Ints:
        """Return the cutoffs that paths with these first steps would have had in the calibration table."""
        lead = round(self.lead)
        if self.months:
            return _months_earlier(firsts, lead * self.months)
        if self.open_days == _ALL_WEEK:
            return firsts - lead * self.step
        days = self._days(firsts)
        earlier = np.busday_offset(days, -lead, roll="forward", weekmask=self.open_days)
        cutoffs: Ints = firsts - (days - earlier).astype(np.int64) * DAY
        return cutoffs

    def _steps_between(self, earlier: Ints, later: Ints) -> Floats:
        steps: Floats = (later - earlier) / self.step
        if self.open_days == _ALL_WEEK:
            return steps
        first, last = self._days(earlier) + np.timedelta64(1, "D"), self._days(later)
        closed = (last - first).astype(np.int64) - np.busday_count(first, last, weekmask=self.open_days)
        return np.asarray(steps - np.maximum(closed, 0))

    def _days(self, times: Ints) -> Array:
        return ((times - self.time_of_day + DAY // 2) // DAY).astype("M8[D]")


def _months_earlier(times: Ints, months: int) -> Ints:
    """A time keeps its distance from the start of its month, or from the end if that is nearer.

    >>> ends = np.array(["2024-03-31", "2024-03-01"], "M8[us]").view(np.int64)
    >>> _months_earlier(ends, 1).view("M8[us]").astype("M8[D]").astype(str).tolist()
    ['2024-02-29', '2024-02-01']
    """
    nearest = (times + 7 * DAY).astype("M8[us]").astype("M8[M]")
    moved = nearest.astype("M8[us]") - (nearest - np.timedelta64(months, "M")).astype("M8[us]")
    earlier: Ints = times - moved.astype(np.int64)
    return earlier


def in_words(gap: int, numbered: bool) -> str:
    """
    >>> in_words(2 * DAY, False), in_words(DAY // 24, False), in_words(3 * DAY, True)
    ('2 days', '1 hour', '3')
    """
    if numbered:
        return f"{gap / DAY:g}"
    units = {"day": DAY, "hour": DAY // 24, "minute": DAY // 1440, "second": DAY // 86_400}
    unit = next((name for name, length in units.items() if gap >= length), "second")
    count = f"{gap / units[unit]:.3g}"
    return f"{count} {unit}" if count == "1" else f"{count} {unit}s"
