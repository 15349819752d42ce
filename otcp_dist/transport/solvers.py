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


@dataclass(frozen=True)
class Solution:
    """The mean of some chunks' centred potentials, weighted by their rows."""

    potential: Floats
    rows: int
    cost: float
    """The mean of `-<U, s>` under the plans."""
    marginal_error: float
    chunks: int = 1


def merge(solutions: Sequence[Solution]) -> Solution:
    """Average the potentials. The result is again one convex potential, as cheap to apply as a chunk's."""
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
    """Optimal transport under squared distance, between equal weights on a chunk and on the grid."""

    grid: Floats
    kind: Literal["exact", "sinkhorn"] = "exact"
    regularization: float = 0.1
    max_iterations: int | None = None

    def __call__(self, chunk: Floats) -> Solution:
        """Solve for the (n, d) chunk, or raise SolverError: POT itself only warns."""
        gain = chunk.astype(np.float64) @ self.grid.T.astype(np.float64)
        # Terms that depend on the row alone change neither the plan nor the grid's potential.
        cost = gain.max(axis=1, keepdims=True) - gain
        rows, cells = (np.full(size, 1 / size) for size in cost.shape)
        plan, potential = (self._exact if self.kind == "exact" else self._sinkhorn)(rows, cells, cost)
        error = float(abs(plan.sum(axis=0) - cells).sum() + abs(plan.sum(axis=1) - rows).sum())
        if not (error <= MARGINAL_TOLERANCE and np.isfinite(potential).all()):
            raise SolverError(
                f"The {self.kind} solver did not converge: its plan misplaces {error:.2g} of the mass. "
                "Raise --max-iterations or --smoothing, or use --solver exact."
            )
        return Solution(potential - potential.mean(), len(chunk), -float(np.vdot(plan, gain)), error)

    def _exact(self, rows: Floats, cells: Floats, cost: Floats) -> tuple[Floats, Floats]:
        import ot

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
        plain = cost.max() / self.regularization < 600
        with np.errstate(all="ignore"):
            plan, log = ot.sinkhorn(
                rows,
                cells,
                cost,
                self.regularization,
                method="sinkhorn" if plain else "sinkhorn_log",
                numItermax=self.max_iterations or (20_000 if plain else 2_000),
                stopThr=MARGINAL_TOLERANCE / 2 / np.sqrt(len(cells)),
                log=True,
                warn=False,
            )
            return plan, -self.regularization * (np.log(log["v"]) if plain else log["log_v"])


# These cases raise SolverError above. `catch_warnings` around the calls would not be safe on threads.
warnings.filterwarnings("ignore", "numItermax reached|Warning: numerical errors", UserWarning)
