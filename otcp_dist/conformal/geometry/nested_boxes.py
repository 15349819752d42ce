"""Nested boxes as part of an ordering, so that the bounds per output hold by construction."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.conformal.geometry.inner_ball import InnerBall
from otcp_dist.conformal.geometry.ordering import Ordering, Volumes
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.volume import Proposal, estimate
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import LANES, drain, fma, if_greater, larger, load, splat, vectors
from otcp_dist.transport.kernels import standardise

_SHARES = np.array([0.2, 0.5, 0.75, 0.9, 0.96, 0.99, 1.0])


@dataclass(frozen=True)
class NestedBoxes:
    """A box for each of some rising levels. Between them, and past the last, the sides move linearly."""

    centre: Floats
    scale: Floats
    levels: Floats
    sides: Floats
    """(2, levels, d): how far each box reaches below and above the centre, in units of `scale`."""

    def gauge(self, scores: Floats) -> Floats:
        """Return the level of the smallest box around each score; zero inside the first."""
        slopes = np.diff(self.levels)[:, None] / np.diff(self.sides, axis=1)
        arrays = (np.ascontiguousarray(array, np.float32) for array in (self.levels, self.sides, slopes))
        return _gauge(scores, self.centre, self.scale, *arrays)

    def bounds(self, levels: Floats) -> tuple[Floats, Floats]:
        """Return the (k, d) corners of the boxes, widened by more than the gauge's rounding."""
        levels = np.maximum(levels * (1 + 1e-6), self.levels[0])
        piece = np.minimum(np.searchsorted(self.levels, levels, "right"), len(self.levels) - 1) - 1
        along = (levels - self.levels[piece]) / np.diff(self.levels)[piece]
        sides = self.sides[:, piece] + along[:, None] * np.diff(self.sides, axis=1)[:, piece]
        below, above = (sides + 1e-6 * abs(sides)) * self.scale
        return self.centre - below, self.centre + above

    @classmethod
    def around(cls, view: View, values: Floats) -> Self:
        """Box in the fit rows up to each level, with a margin that is wider where they are few."""
        centre, scale = view.map.whitening.centre, view.map.whitening.scale
        order = np.argsort(values, kind="stable")
        columns = np.clip((view.scores[order] - centre) / scale, -1e11, 1e11).T.copy()
        counts = np.ceil(_SHARES * len(order)).astype(int)
        sides = np.array(
            [[-columns[:, :n].min(axis=1), columns[:, :n].max(axis=1)] for n in counts]
        ).swapaxes(0, 1)
        if view.map.simplex:
            sides[0] = np.maximum(sides[0], 0)
        margin = (0.02 + 2 / np.sqrt(counts))[:, None] * np.maximum(sides.mean(axis=0), 1e-3)
        sides, levels = (
            np.maximum.accumulate(sides + margin, axis=1),
            values[order][counts - 1].astype(np.float64),
        )
        # Both must rise strictly. One more box, twice the last, sets the pace beyond the fit rows.
        rise = 1e-3 * np.arange(len(counts))
        sides, levels = sides + rise[:, None] * sides.mean(axis=0), levels * (1 + rise) + 1e-6 * rise
        last = sides[:, -1:] + sides[:, -1:].mean(axis=0)
        return cls(centre, scale, np.append(levels, 2 * levels[-1]), np.concatenate([sides, last], axis=1))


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


class Freeform(Protocol):
    """An order on scores whose regions have no closed form."""

    def values(self, view: View) -> Floats: ...

    def proposal(self, ranks: RankMap, threshold: float) -> Proposal:
        """Say where, among whitened points, to look for the region."""


@dataclass(frozen=True)
class Boxed(Ordering):
    """The larger of a free-form value and the fence's gauge: each region is cut to its level's box."""

    inner: Freeform
    boxes: NestedBoxes
    inner_ball: InnerBall | None = None
    """None if each row has a map of its own."""

    @classmethod
    def fit(cls, inner: Freeform, view: View, confidence: float) -> Self:
        values = inner.values(view)
        return cls(
            inner, NestedBoxes.around(view, values), InnerBall.fit(inner.values, view, values, confidence)
        )

    def values(self, view: View) -> Floats:
        values = self.inner.values(view)
        return np.maximum(
            self.inner_ball.cap(view, values) if self.inner_ball else values, self.boxes.gauge(view.scores)
        )

    def within(self, view: View, limits: Floats) -> Bools:
        """Return `values(view) <= limits`, with the free-form value worked out only where it decides."""
        if self.inner_ball is None:
            return super().within(view, limits)
        inside = self.boxes.gauge(view.scores) <= limits
        unsure = np.flatnonzero(inside & ~self.inner_ball.settles(view, limits))
        values = self.inner.values(View(view.map, view.scores[unsure]))
        inside[unsure] = values <= np.broadcast_to(limits, len(inside))[unsure]
        return inside

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        return self.boxes.bounds(thresholds)

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        def values(points: Floats) -> Floats:
            found = self.values(View(ranks, ranks.whitening.invert(points)))
            return np.where((points < 0).any(axis=0), np.inf, found) if ranks.simplex else found

        volumes = estimate(values, self.inner.proposal(ranks, float(thresholds.max())), thresholds)
        return Volumes(volumes.logs + ranks.whitening.log_volume, volumes.errors)
