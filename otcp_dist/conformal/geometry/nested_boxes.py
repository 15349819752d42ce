"""Nested boxes as part of an ordering, so that the bounds per output hold by construction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal.geometry.whitening import spread
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import LANES, drain, fma, if_greater, larger, load, splat, vectors
from otcp_dist.transport import far
from otcp_dist.transport.kernels import standardise

RISE = 1e-3
"""Each box and each level exceeds the last by at least this share, which float32 resolves well."""
_ROUNDING = 1e-6
"""More than the relative error of the gauge's few float32 operations."""
_SHARES = np.array([0.2, 0.5, 0.75, 0.9, 0.96, 0.99, 1.0])
"""The shares of the fit rows that get a box: closer together in the tail, where sides grow fastest."""


@dataclass(frozen=True)
class NestedBoxes:
    """A box for each of some rising levels. Between them, and past the last, the sides move linearly.

    A score's gauge is the level of the smallest box that holds it, as in Minkowski's gauge of a convex set.
    So the scores whose gauge is at most a threshold are exactly that threshold's box.
    """

    centre: Floats
    """(d,)"""
    scale: Floats
    """(d,)"""
    levels: Floats
    """(k,), strictly rising."""
    sides: Floats
    """(2, k, d): how far each box reaches below and above the centre, in units of `scale`."""

    @classmethod
    def enclosing(
        cls,
        scores: Floats,
        values: Floats,
        centre: Floats,
        scale: Floats,
        simplex: bool,
        corners: Sequence[float] = (),
    ) -> Self:
        """Box in the (n, d) fit rows up to each of some values.

        `corners` are values at which the regions start to grow in another way, and so need a box.
        """
        order = np.argsort(values, kind="stable")
        values = values[order].astype(np.float64)
        columns = far.standardised(scores[order], centre, scale).T.copy()
        counts = np.union1d(np.ceil(_SHARES * len(order)), np.searchsorted(values, corners, "right"))
        counts = counts[counts > 0].astype(int)
        below = np.array([-columns[:, :count].min(axis=1) for count in counts])
        above = np.array([columns[:, :count].max(axis=1) for count in counts])
        if simplex:
            below = np.maximum(below, 0)

        # A region reaches beyond its rows, and farther where they are few. On a line they mark its very ends.
        margin = np.full(len(counts), RISE) if len(columns) == 1 else 0.02 + 2 / np.sqrt(counts)
        # An output that is exact in these rows still gets a sliver, in proportion to its inexact rows.
        sliver = RISE * np.maximum(spread(columns.T - np.median(columns, axis=1)), 1)
        half_widths = np.maximum((below + above) / 2, sliver)
        sides = np.maximum.accumulate(np.array([below, above]) + margin[:, None] * half_widths, axis=1)
        rise = RISE * np.arange(len(counts))
        if values[-1] < RISE:  # All rows tie at the centre, so the slivers set the pace for any that do not.
            values[:] = RISE
        levels = values[counts - 1] * (1 + rise) + _ROUNDING * rise
        return cls(centre, scale, levels, sides + rise[:, None] * sides.mean(axis=0)).extended()

    def extended(self) -> Self:
        """Add a box of twice the last one's width at twice its level, to set the pace beyond the fit rows."""
        last = self.sides[:, -1:]
        sides = np.concatenate([self.sides, last + last.mean(axis=0)], axis=1)
        return type(self)(self.centre, self.scale, np.append(self.levels, 2 * self.levels[-1]), sides)

    def gauge(self, scores: Floats) -> Floats:
        """Return the level of the smallest box around each of the (n, d) scores; zero inside the first."""
        return _gauge(scores, self.centre, self.scale, *self._pieces)

    def bounds(self, levels: Floats) -> tuple[Floats, Floats]:
        """Return the (k, d) corners of the boxes, widened by more than the gauge's rounding."""
        levels = np.maximum(levels * (1 + _ROUNDING), self.levels[0])
        piece = np.minimum(np.searchsorted(self.levels, levels, "right"), len(self.levels) - 1) - 1
        along = (levels - self.levels[piece]) / (self.levels[piece + 1] - self.levels[piece])
        first, second = self.sides[:, piece], self.sides[:, piece + 1]
        sides = first + along[:, None] * (second - first)
        below, above = far.deviations(sides + _ROUNDING * abs(sides), self.scale)
        return self.centre - below, self.centre + above

    @cached_property
    def _pieces(self) -> list[Floats]:
        """The levels, the sides, and how fast the level rises with each side, as the kernel takes them."""
        slopes = np.diff(self.levels)[:, None] / np.diff(self.sides, axis=1)
        return [np.ascontiguousarray(array, np.float32) for array in (self.levels, self.sides, slopes)]


@kernel("f8[:, :]", "f8[::1]", "f8[::1]", "f4[::1]", "f4[:, :, ::1]", "f4[:, :, ::1]")
def _gauge(scores: Array, centre: Array, scale: Array, levels: Array, sides: Array, slopes: Array) -> Array:
    rows, outputs = scores.shape
    result, tile, spare = np.empty(rows, np.float32), vectors(outputs), vectors(1)
    for start in range(0, rows, LANES):
        standardise(tile, scores[start : start + LANES], centre, scale)
        highest = splat(0.0)
        for k in range(outputs):
            for side in range(2):
                reach, level = load(tile, k) * splat(2 * side - 1), splat(0.0)
                for i in range(len(levels) - 1):
                    past = reach - splat(sides[side, i, k])
                    rising = fma(past, splat(slopes[side, i, k]), splat(levels[i]))
                    level = if_greater(past, splat(0.0), rising, level)
                highest = larger(level, highest)
        drain(highest, result, start, spare)
    return result
