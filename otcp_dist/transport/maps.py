"""The rank map of a potential."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.kernels.simd import LANES
from otcp_dist.transport import kernels


@dataclass(frozen=True)
class TransportMap:
    """Sends any point to the grid, as the solved plan sent the fit rows.

    The hard map is the gradient of the convex function `max_j <U_j, s> - potential_j` (Thurin, Nadjahi and
    Boyer, arXiv:2501.18991). The smooth map has a softmax for the maximum (Klein, Béthune, Ndiaye and
    Cuturi, arXiv:2502.03609). Points and their images are (d, n) float32 columns.
    """

    grid: Floats
    """(m, d): the points `U_j`."""
    potential: Floats
    """(m,), or (k, m) for k maps that each serve an equal run of the points."""
    temperature: float
    """The softmax's. Zero gives the hard map."""

    def __call__(self, points: Floats) -> Floats:
        """Return the images."""
        potentials = np.atleast_2d(self.potential).astype(np.float32)
        if len(potentials) == points.shape[1] > 1:  # Each map needs a whole vector to itself.
            return np.ascontiguousarray(self(np.repeat(points, LANES, axis=1))[:, ::LANES])
        if self.temperature > 0:
            return kernels.softmax_means(points, self.grid, potentials, self.temperature, self.grid)
        return self.grid.T.take(kernels.hard_cells(points, self.grid, potentials), axis=1)
