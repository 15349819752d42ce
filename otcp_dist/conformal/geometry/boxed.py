"""Regions of any shape, each cut to a box, so that their bounds are known."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.geometry.inner_ball import InnerBall
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.conformal.geometry.ordering import Ordering, Volumes, values_where_allowed
from otcp_dist.conformal.geometry.proposal import Proposal, Window
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.splices import Splice
from otcp_dist.conformal.geometry.volume import estimate
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.transport import far


class Freeform(Protocol):
    """An order on scores whose regions have no closed form."""

    def values(self, view: View) -> Floats: ...

    def units(self, ranks: RankMap) -> Whitening:
        """Return the whitening that it works in."""

    def proposal(self, ranks: RankMap, threshold: float) -> Proposal:
        """Say where, among points in those units, to look for the region."""


@dataclass(frozen=True)
class Boxed(Ordering):
    """Orders by the larger of a free-form value and the gauge of nested boxes.

    Each region is then the free-form region cut to its level's box, and that box is its bounds. The boxes
    are a little wider than the fit rows inside them, so they cut away mostly empty space.
    """

    inner: Freeform
    boxes: NestedBoxes
    inner_ball: InnerBall | None = None
    """None if each row has a map of its own."""
    splices: tuple[Splice, ...] = ()
    """What replaces the free-form value at levels that it does not suit."""

    @classmethod
    def fit(cls, inner: Freeform, view: View, confidence: float, splices: tuple[Splice, ...] = ()) -> Self:
        """`view` holds the fit rows."""
        values_of = partial(_spliced_values, inner, splices)
        values = values_of(view)
        corners: list[float] = []
        units = inner.units(view.map)
        for splice in splices:
            if not splice.outward:
                # It moves all the values above its own start, and the smallest boxes need its units.
                corners = [math.hypot(splice.start, corner) for corner in corners]
                units = splice.whitening
            corners.append(splice.start)
        boxes = NestedBoxes.enclosing(
            view.scores, values, units.centre, units.scale, view.map.simplex, corners
        )
        return cls(inner, boxes, InnerBall.fit(values_of, view, values, confidence), splices)

    def values(self, view: View) -> Floats:
        values = _spliced_values(self.inner, self.splices, view)
        if self.inner_ball is not None:
            values = self.inner_ball.cap(view, values)
        return np.maximum(values, self.boxes.gauge(view.scores))

    def within(self, view: View, limits: Floats) -> Bools:
        """Return `values(view) <= limits`, with the free-form value worked out only where it decides."""
        if self.inner_ball is None:
            return super().within(view, limits)
        inside = self.boxes.gauge(view.scores) <= limits
        unsure = np.flatnonzero(inside & ~self.inner_ball.settles(view, limits))
        values = _spliced_values(self.inner, self.splices, View(view.map, view.scores[unsure]))
        inside[unsure] = values <= np.broadcast_to(limits, len(inside))[unsure]
        return inside

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        return self.boxes.bounds(thresholds)

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        highest = float(thresholds.max())
        lower, upper = self.bounds(ranks, thresholds)
        if ranks.simplex:
            lower = np.maximum(lower, 0)
        boxes = Volumes.at_most(lower, upper)
        if highest == 0:  # Most rows tie at the centre, and the region is that one point.
            return boxes
        parts = self._parts(ranks, highest)
        # Points are drawn in the units of the part that serves the highest levels.
        whitening, proposal = parts[-1]
        if len(parts) > 1:
            mixtures = [part.mixture.rewhitened(units, whitening) for units, part in parts]
            proposal = Proposal(Mixture.joined(mixtures))
        corners = np.array([lower.min(axis=0), upper.max(axis=0)])
        corners = far.standardised(corners, whitening.centre, whitening.scale)
        if abs(corners).max() > far.FAR:
            return boxes

        def values(points: Floats) -> Floats:
            return values_where_allowed(self, ranks, whitening.invert(points))

        volumes = estimate(values, proposal, thresholds, Window(whitening.unmixing, *corners))
        logs = np.where(volumes.errors < 1, volumes.logs + whitening.log_volume, boxes.logs)
        return Volumes(logs, volumes.errors)

    def _parts(self, ranks: RankMap, threshold: float) -> list[tuple[Whitening, Proposal]]:
        """Return where to look for each part of the region, in its own units, from the lowest level up."""
        below: list[tuple[Whitening, Proposal]] = []
        above: list[tuple[Whitening, Proposal]] = []
        for splice in reversed(self.splices):
            threshold, radius = splice.parts(threshold)
            part = splice.whitening, Proposal.in_ball(radius, len(splice.whitening.scale), False)
            if not splice.outward:
                below.append(part)
            elif radius > 0:
                above.insert(0, part)
            if threshold == 0:
                return below
        return [*below, (self.inner.units(ranks), self.inner.proposal(ranks, threshold)), *above]


def _spliced_values(inner: Freeform, splices: tuple[Splice, ...], view: View) -> Floats:
    values = inner.values(view)
    for splice in splices:
        values = splice.apply(view.scores, values)
    return values
