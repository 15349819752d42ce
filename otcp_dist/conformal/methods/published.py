"""Method `published`: the recipe of Thurin, Nadjahi and Boyer (arXiv:2501.18991), as it stands.

The raw scores are matched, by one exact solve, to as many grid points as there are fit rows. A score's value
is the radius of the grid point whose cell it falls in. `Problem.pose` sets that problem up.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.ordering import Ordering, Shape, Volumes, values_where_allowed
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.volume import estimate
from otcp_dist.conformal.geometry.whitening import Whitening, by_covariance
from otcp_dist.transport.kernels import hard_cells, norms

_MAX_HULL_OUTPUTS = 3
"""Beyond this, the cells have too many corners to list, and nearly every region is unbounded anyway."""
_ROUNDING = 1e-6
"""More than the relative error of a point in float32."""
_FLAT = 1e-9
"""A component of a unit normal that is smaller than this is rounding."""


@dataclass(frozen=True)
class Published(Ordering):
    """Orders by the radius of the hard rank. A region is the union of the cells up to its threshold.

    The cell of a grid point on the grid's convex hull is unbounded, and so is any region that holds one.
    """

    radii: Floats
    """(m,) float32: the grid points', which rise."""
    extents: Floats
    """(2, m, d): the least and greatest points of the first cells, by rising radius. They may be infinite."""
    unbounded_from: float
    """The least radius whose cell is known to be unbounded."""
    spread: Whitening
    """The fit rows' covariance, which says where to look for a region's volume."""

    def values(self, view: View) -> Floats:
        # Where cells tie, or float32 blurs a border, a score may get a cell whose bounds it is not within.
        first_around = np.zeros(len(view.scores), int)
        for lower, upper, column in zip(self.extents[0].T, self.extents[1].T, view.points, strict=True):
            needed = np.maximum(np.searchsorted(-lower, -column), np.searchsorted(upper, column))
            first_around = np.maximum(first_around, needed)
        return np.maximum(view.radii, self.radii[first_around])

    def bounds(self, ranks: RankMap, thresholds: Floats) -> tuple[Floats, Floats]:
        last = np.maximum(np.searchsorted(self.radii, thresholds, "right") - 1, 0)
        extents = self.extents[:, last]
        extents = extents + _ROUNDING * abs(extents) * np.array([-1, 1])[:, None, None]
        lower, upper = extents * ranks.whitening.scale + ranks.whitening.centre
        return lower, upper

    def volumes(self, ranks: RankMap, thresholds: Floats) -> Volumes:
        bounded = thresholds < self.unbounded_from
        logs, errors = np.full(len(thresholds), np.inf), np.zeros(len(thresholds))
        if not bounded.any():
            return Volumes(logs, errors)

        def values(points: Floats) -> Floats:
            return values_where_allowed(self, ranks, self.spread.invert(points))

        found = estimate(values, self._proposal(ranks, thresholds[bounded].max()), thresholds[bounded])
        logs[bounded], errors[bounded] = found.logs + self.spread.log_volume, found.errors
        return Volumes(logs, errors)

    def _proposal(self, ranks: RankMap, threshold: float) -> Proposal:
        """Use Gaussians of all sizes, from a quarter of the fit rows' spread up to the region's bounds.

        Cells that are bounded may still be long slivers, far beyond the fit rows.
        """
        lower, upper = self.bounds(ranks, np.array([threshold]))
        outputs = lower.shape[1]
        farthest = np.maximum(self.spread.centre - lower, upper - self.spread.centre)[0] / self.spread.scale
        # Where bounds are not known, ten deviations stand for them.
        widest = np.maximum(np.where(np.isfinite(farthest), farthest, 10), 1)
        steps = np.linspace(0, 1, 8 + 2 * int(math.sqrt(outputs) * math.log(4 * widest.max())))[:, None]
        scales = 0.25 * (4 * widest) ** steps
        correlated = np.eye(outputs) / scales.min(axis=1)[:, None, None]
        upright = self.spread.unmixing / scales[:, :, None]
        roots = np.concatenate([correlated, upright])
        return Proposal(Mixture.of_any_roots(np.zeros(len(roots)), np.zeros((len(roots), outputs)), roots))


def fit(problem: Problem) -> Shape:
    ranks = problem.rank_map(temperature=0.0)
    # One wild row can set the potential's mean, and float32 would then lose the other rows' differences.
    potential = ranks.transport.potential - np.median(ranks.transport.potential)
    ranks, grid = ranks.with_potential(potential), ranks.transport.grid
    if problem.outputs <= _MAX_HULL_OUTPUTS:
        extents = _cell_extents(grid.astype(np.float64), potential, problem.simplex)
        unbounded = ~np.isfinite(extents).all(axis=(0, 2))
    else:
        extents = np.array([np.full(grid.shape, -np.inf), np.full(grid.shape, np.inf)])
        unbounded = _outermost(grid)
    radii = norms(np.ascontiguousarray(grid.T), problem.simplex)
    ordering = Published(
        radii=radii,
        extents=np.array([np.minimum.accumulate(extents[0]), np.maximum.accumulate(extents[1])]),
        unbounded_from=float(radii[unbounded].min()),
        spread=by_covariance(problem.scores),
    )
    return Shape("published", ranks, ordering)


def _cell_extents(grid: Floats, potential: Floats, simplex: bool) -> Floats:
    """Return the (2, m, d) least and greatest points of each cell."""
    from scipy.spatial import ConvexHull

    cells, outputs = grid.shape
    owners = np.arange(cells)
    if simplex:
        # With its mirror images beside it, each cell keeps just its part of the positive orthant.
        signs = np.array(list(itertools.product((1, -1), repeat=outputs)))
        grid, owners = (signs[:, None] * grid).reshape(-1, outputs), np.tile(owners, len(signs))

    # Lift each grid point to its potential. The slope of a lower facet of their hull is a corner shared by
    # the cells of that facet's points. With a copy above, an upright facet is a direction in which they run
    # on for ever.
    unit = np.ptp(potential) or 1.0
    heights = potential[owners] / unit
    lifted = np.vstack([np.column_stack([grid, heights]), np.column_stack([grid, heights + 2])])
    hull = ConvexHull(lifted, qhull_options="Qt Q12")
    normals, rises = hull.equations[:, :outputs], hull.equations[:, outputs, None]
    corners = -normals / np.minimum(rises, -_FLAT) * unit
    corners = np.where(abs(rises) < _FLAT, np.copysign(np.inf, normals), corners)
    lower_or_upright = rises[:, 0] < _FLAT
    corners, members = corners[lower_or_upright], hull.simplices[lower_or_upright] % len(grid)

    lower, upper = np.full((cells, outputs), np.inf), np.full((cells, outputs), -np.inf)
    np.minimum.at(lower, owners[members], corners[:, None])
    np.maximum.at(upper, owners[members], corners[:, None])
    # A cell that the hull lost to rounding is a sliver between others, and lies within their bounds.
    lost = (lower > upper).any(axis=1)
    first = np.argmin(lost)
    lower[lost], upper[lost] = lower[first], upper[first]
    lower[-1], upper[-1] = -np.inf, np.inf  # With the outermost cell, the region is all of space.
    return np.array([lower, upper])


def _outermost(grid: Floats) -> Bools:
    """Return grid points that are on the hull: each that lies farthest out in some grid point's direction."""
    found = np.zeros(len(grid), bool)
    found[hard_cells(np.ascontiguousarray(grid.T), grid, np.zeros((1, len(grid)), np.float32))] = True
    return found
