"""Signs that a window's data is broken, and not merely bad: such a window is not learned from.

A sign counts only where the stream's own past makes it unlikely. Rain is zero on most days, and counts are
often predicted exactly, so neither is broken. A window is compared with those before it and never with later
ones, so a backtest and a scheduled job come to the same result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import rel_entr

from otcp_dist.arrays import Array, Bools, Floats, Ints

STRAY = "Its times are far from all others."

REFERENCE_WINDOWS, _FEWEST_REFERENCE = 60, 3
"""How many earlier windows say what is usual, at most and at least."""
_SURPRISE = np.log(1e4)
"""A sign counts if its chance is under one in 10,000."""
_INDEPENDENT_ROWS = 16
"""The rows of a window move together, so however many there are, they count as this many at most."""
_LEAST_USUAL = 0.01
_HABIT = 4
"""What has happened this many times lately is usual, such as no sales on Sundays."""
_ROWS_AT_LIMIT = 40
"""Real values pile up at a sensor's limit, so to be stuck there takes this many rows, all alike."""
_NEARLY_ALL, _MANY = 0.95, 0.25
_ROUNDING = 1e-6
"""A true value this close to the prediction, as a share of it, may be its copy in single precision."""
_CHECKED_OUTPUTS = 64
"""All of a region's. Of a thousand classes, the first show as much as the rest."""
_LONG_GAP, _VERY_LONG_GAP = 5, 30
"""In multiples of the usual gap between windows with rows."""


@dataclass(frozen=True)
class Signs:
    """What the checks need of one window."""

    rows: int
    exact: list[int]
    """For each output, the rows whose true value equals the prediction."""
    extremes: list[list[float]]
    """The least value, the greatest, and the rows at each: of every output, then of every prediction."""

    @classmethod
    def of(cls, errors: Floats, truths: Floats | None) -> Self:
        """Take (n, d) signed errors and true values. Where those are not numbers, the errors stand in."""
        errors = errors[:, :_CHECKED_OUTPUTS]
        if truths is None:
            values, exact = errors, errors == 0
        else:
            values, exact = np.hstack([truths, truths - errors]), abs(errors) <= _ROUNDING * abs(truths)
        least, greatest = values.min(axis=0), values.max(axis=0)
        counts = [_equal(values, extreme).sum(axis=0) for extreme in (least, greatest)]
        extremes = np.column_stack([least, greatest, *counts])
        return cls(len(errors), exact.sum(axis=0).tolist(), extremes.tolist())


def broken_windows(
    signs: Mapping[int, Signs], names: Sequence[str], stuck_for: int, exact_for: int
) -> dict[int, str]:
    """Return the broken windows, each with the reason in a sentence.

    A sign stops counting once it has lasted `stuck_for` or `exact_for` windows, and is then the norm.
    """
    windows = sorted(signs)
    if not windows:
        return {}
    rows = np.array([signs[window].rows for window in windows])
    exact = np.array([signs[window].exact for window in windows]).T
    extremes = np.array([signs[window].extremes for window in windows]).transpose(1, 2, 0)

    reasons: dict[int, str] = {}
    for name, counts in zip(names, exact, strict=False):
        for place in _exact_places(rows, counts, exact_for):
            reasons.setdefault(windows[place], f"The true values of {name} equal the predictions.")
    checked = names[: len(exact)]
    columns = [f"The output {name}" for name in checked] + [f"The prediction of {name}" for name in checked]
    for column, column_extremes in zip(columns, extremes, strict=False):
        for place, value in _stuck_places(rows, column_extremes, stuck_for):
            reasons.setdefault(windows[place], f"{column} is stuck at {value:.6g}.")
    return dict(sorted(reasons.items()))


def stray_windows(rows_by_window: Mapping[int, int]) -> set[int]:
    """Return the windows at either end of a stream whose times look mistyped.

    They lie beyond a long gap and hold under half a usual window's rows, or beyond a very long one and hold
    about one window's. A stream that resumes after a pause is therefore believed by its second window.

    >>> stray_windows({-20_000: 1, 1: 50, 2: 50, 3: 50, 4: 50, 27_000: 1}) == {-20_000, 27_000}
    True
    """
    windows = np.array(sorted(rows_by_window), np.int64)
    if len(windows) < 3:
        return set()
    rows, gaps = np.array([rows_by_window[window] for window in windows.tolist()]), np.diff(windows)
    gaps = gaps / np.quantile(gaps, 0.5, method="lower")
    # The window of the median row, by size: many stray rows in windows of their own do not lower it.
    by_size = np.sort(rows)
    usual = by_size[np.searchsorted(by_size.cumsum(), rows.sum() / 2)]

    starts = np.append(0, np.flatnonzero(gaps > _LONG_GAP) + 1)
    lengths, totals = np.diff(starts, append=len(windows)), np.add.reduceat(rows, starts)
    between = gaps[starts[1:] - 1]
    distance = np.minimum(np.append(np.inf, between), np.append(between, np.inf))
    few = (totals < usual / 2) | ((distance > _VERY_LONG_GAP) & (lengths == 1))
    few[totals.argmax()] = False
    believed = windows[~np.repeat(few, lengths)]
    return set(windows[(windows < believed[0]) | (windows > believed[-1])].tolist())


def _exact_places(rows: Ints, exact: Ints, lasting: int) -> Iterator[int]:
    """Yield the places of the windows in which too many of an output's true values equal the predictions."""
    shown = exact >= _MANY * rows
    first = shown & ~np.append(False, shown[:-1])
    for before, run in _runs(shown, first, lasting):
        is_habit = first[before].sum() >= _HABIT
        if not is_habit and _is_unlikely(exact[run], rows[run], exact[before], rows[before]):
            yield run.stop - 1


def _stuck_places(rows: Ints, extremes: Floats, lasting: int) -> Iterator[tuple[int, float]]:
    """Yield the places of the windows in which a column is stuck, each with the value."""
    least, greatest, at_least, at_greatest = extremes
    values, counts = np.where(at_least >= at_greatest, least, greatest), np.maximum(at_least, at_greatest)
    shown = counts >= _MANY * rows
    continues = np.append(False, shown[:-1] & _equal(values[1:], values[:-1]))
    # A value's first row is no repeat.
    repeats, chances = counts - 1 + continues, rows - 1 + continues

    for before, run in _runs(shown, shown & ~continues, lasting):
        place = run.stop - 1
        if repeats[run].sum() < 2:
            continue
        value = values[place]
        at_value = np.maximum(
            at_least[before] * _equal(least[before], value),
            at_greatest[before] * _equal(greatest[before], value),
        )
        filled = at_value >= _NEARLY_ALL * rows[before]
        if (filled & ~continues[before]).sum() >= _HABIT:
            continue
        if at_value[~filled].any():
            all_rows = counts[place] == rows[place] and counts[run].sum() >= _ROWS_AT_LIMIT
            stuck = all_rows and _is_unlikely(counts[run], rows[run], at_value, rows[before])
        else:
            # A part of a window counts only at a value that no ordinary window came near, such as -999.
            ordinary = ~shown[before]
            beyond = ordinary.sum() >= _HABIT and _is_beyond(value, extremes[:2, before][:, ordinary])
            enough = beyond or counts[place] >= _NEARLY_ALL * rows[place]
            stuck = enough and _is_unlikely(repeats[run], chances[run], repeats[before], rows[before])
        if stuck:
            yield place, float(value)


def _runs(shown: Bools, first: Bools, lasting: int) -> Iterator[tuple[slice, slice]]:
    """For each window that shows a sign, yield the windows before its run, and the run up to it.

    Runs matter in thin streams, where one window proves nothing.
    """
    start = 0
    for place in np.flatnonzero(shown).tolist():
        if first[place]:
            start = place
        if start >= _FEWEST_REFERENCE and place - start < lasting:
            yield slice(max(start - REFERENCE_WINDOWS, 0), start), slice(start, place + 1)


def _is_unlikely(hits: Array, trials: Array, usual_hits: Array, usual_trials: Array) -> bool:
    """Whether the share of hits is far above the usual one, by Chernoff's bound on the binomial tail."""
    usual = max((usual_hits.sum() + 1) / (usual_trials.sum() + 2), _LEAST_USUAL)
    share = hits.sum() / trials.sum()
    divergence = rel_entr(share, usual) + rel_entr(1 - share, 1 - usual)
    return bool(share > usual and min(trials.sum(), _INDEPENDENT_ROWS) * divergence > _SURPRISE)


def _is_beyond(value: float, extremes: Floats) -> bool:
    """Whether a value lies outside the windows' range by more than their least or greatest values vary."""
    least, greatest = extremes
    return bool(value < least.min() - least.std() or value > greatest.max() + greatest.std())


def _equal(values: Floats, others: Floats | float) -> Bools:
    # True values and predictions are rebuilt from errors, which rounds them.
    equal: Bools = abs(values - others) <= 1e-9 * np.abs(others)
    return equal
