"""Solve one chunk against the grid with POT, and merge the chunks' potentials."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.errors import SolverError

MARGINAL_TOLERANCE = 1e-3
"""The most mass that a Sinkhorn plan may misplace."""
_NUDGE = 1e-6
"""The share by which grid weights are made unequal: far above rounding, and far below one row's weight."""
_MAX_EXPONENT = 600
"""Plain Sinkhorn takes `exp(-cost / regularization)`, and a float64 ends near `exp(-708)`."""


@dataclass(frozen=True)
class Solution:
    """The mean of some chunks' centred potentials, weighted by their rows."""

    potential: Floats
    """(m,): the dual variable of each grid point."""
    rows: int
    cost: float
    """The mean of `-<U, s>` under the plans."""
    marginal_error: float
    """The most mass that any of the plans misplaced."""
    chunks: int = 1


def merge(solutions: Sequence[Solution]) -> Solution:
    """Average the potentials. The result is again one convex potential, as cheap to apply as a chunk's."""
    if len(solutions) == 1:
        return solutions[0]
    rows = [solution.rows for solution in solutions]
    return Solution(
        potential=np.average([solution.potential for solution in solutions], axis=0, weights=rows),
        rows=sum(rows),
        cost=float(np.average([solution.cost for solution in solutions], weights=rows)),
        marginal_error=max(solution.marginal_error for solution in solutions),
        chunks=sum(solution.chunks for solution in solutions),
    )


@dataclass(frozen=True)
class Solver:
    """Optimal transport under squared distance, between equal weights on a chunk and on the grid.

    The exact solver is POT's network simplex. Sinkhorn's gives the entropic map that Klein, Béthune, Ndiaye
    and Cuturi use (arXiv:2502.03609).
    """

    grid: Floats
    """(m, d)"""
    kind: Literal["exact", "sinkhorn"] = "exact"
    regularization: float = 0.1
    """Sinkhorn's weight on entropy."""
    max_iterations: int | None = None
    unique: bool = False
    """Whether the exact solver returns one defined potential. When some rows exactly fill some cells, many
    potentials are optimal, and which of them POT finds depends on its version."""

    @property
    def sorts(self) -> bool:
        """Whether solving is only a sort, so that a chunk may be of any size."""
        return self.kind == "exact" and self.unique and self.grid.shape[1] == 1

    def __call__(self, chunk: Floats) -> Solution:
        """Solve for the (n, d) chunk, or raise SolverError: POT itself only warns."""
        if self.sorts:
            return self._sort(chunk[:, 0])
        gain = chunk.astype(np.float64) @ self.grid.T.astype(np.float64)
        # Terms that depend on the row alone change neither the plan nor the grid's potential.
        cost = gain.max(axis=1, keepdims=True) - gain
        rows, cells = (np.full(size, 1 / size) for size in cost.shape)
        if self.kind == "exact":
            plan, potential = self._exact(rows, cells, cost)
        else:
            plan, potential = self._sinkhorn(rows, cells, cost)
        error = float(abs(plan.sum(axis=0) - cells).sum() + abs(plan.sum(axis=1) - rows).sum())
        if not (error <= MARGINAL_TOLERANCE and np.isfinite(potential).all()):
            raise SolverError(
                f"The {self.kind} solver did not converge: its plan misplaces {error:.2g} of the mass. "
                "Raise --max-iterations or --smoothing, or use --solver exact."
            )
        return Solution(potential - potential.mean(), len(chunk), -float(np.vdot(plan, gain)), error)

    def _sort(self, points: Floats) -> Solution:
        """On a line the plan keeps the order, so neighbouring cells meet at the points' quantiles."""
        points = np.sort(points).astype(np.float64)
        order = np.argsort(self.grid[:, 0])
        grid = self.grid[order, 0].astype(np.float64)
        rows, cells = len(points), len(grid)
        ends = np.arange(cells + 1) * rows / cells
        # Where a cell ends between two points, it ends halfway.
        borders = (points[np.ceil(ends[1:-1]).astype(int) - 1] + points[ends[1:-1].astype(int)]) / 2
        potential = np.empty(cells)
        potential[order] = np.append(0, np.cumsum(borders * np.diff(grid)))
        cell_sums = np.diff(np.interp(ends, np.arange(rows + 1), np.append(0, np.cumsum(points))))
        return Solution(potential - potential.mean(), rows, -float(cell_sums @ grid) / rows, 0.0)

    def _exact(self, rows: Floats, cells: Floats, cost: Floats) -> tuple[Floats, Floats]:
        import ot

        if self.unique:
            # No sum of these sines is zero, so no rows fill any cells exactly, and the dual has one solution.
            cells = cells * (1 + _NUDGE * np.sin(np.arange(1, len(cells) + 1)))
            cells /= cells.sum()
        # POT's own limit of 100,000 is reached at 3,000 rows by 3,000 cells.
        limit = self.max_iterations or 100_000 + 10 * cost.size
        plan, log = ot.emd(rows, cells, cost, limit, log=True, center_dual=False, check_marginals=False)
        if log["warning"]:
            raise SolverError(
                f"The exact solver did not converge in {limit:,} iterations. "
                "Raise --max-iterations, or lower --chunk-rows."
            )
        return plan, -log["v"]

    def _sinkhorn(self, rows: Floats, cells: Floats, cost: Floats) -> tuple[Floats, Floats]:
        import ot

        # The plain iteration is far faster, but its kernel must stay within the range of a float.
        plain = cost.max() / self.regularization < _MAX_EXPONENT
        if plain:
            method, iterations = "sinkhorn", 20_000
        else:
            method, iterations = "sinkhorn_log", 2_000
        with np.errstate(all="ignore"):
            plan, log = ot.sinkhorn(
                rows,
                cells,
                cost,
                self.regularization,
                method=method,
                numItermax=self.max_iterations or iterations,
                stopThr=MARGINAL_TOLERANCE / 2 / np.sqrt(len(cells)),
                log=True,
                warn=False,
            )
            log_scaling = np.log(log["v"]) if plain else log["log_v"]
        return plan, -self.regularization * log_scaling


# These cases raise SolverError above. `catch_warnings` around the calls would not be safe on threads.
warnings.filterwarnings("ignore", "numItermax reached|Warning: numerical errors", UserWarning)
