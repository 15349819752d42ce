"""The fit rows as a transport problem: what every method is fitted from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.settings.fit import FitSettings
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.maps import TransportMap
from otcp_dist.transport.solvers import Solution, Solver, merge


@dataclass(frozen=True)
class Problem:
    parts: tuple[Floats, ...]
    """The (n, d) scores of the fit rows, fold by fold."""
    settings: FitSettings
    whitening: Whitening
    simplex: bool
    solver: Solver
    solutions: tuple[Solution, ...] = ()
    """One for each fold, then any for fit rows beyond those in memory."""

    @classmethod
    def pose(cls, scores: Floats, settings: FitSettings, whitening: Whitening, simplex: bool) -> Self:
        tuned = (settings.smoothing == "auto" or settings.method == "auto") and folds.turns(len(scores))
        parts = tuple(scores[fold] for fold in folds.folds(len(scores))) if tuned else (scores,)
        grid = reference_grid(
            settings.cells(scores.shape[1]), scores.shape[1], simplex=simplex, seed=settings.seed
        )
        # Solved at the temperature that it is applied at, Sinkhorn gives the entropic map itself.
        fixed = 0.0 if settings.smoothing == "auto" else settings.smoothing
        regularization = fixed or 0.1 / (math.sqrt(scores.shape[1]) if simplex else 1)
        solver = Solver(grid, settings.solver, regularization, settings.max_iterations)
        return cls(parts, settings, whitening, simplex, solver)

    @property
    def scores(self) -> Floats:
        return np.concatenate(self.parts)

    @property
    def rows(self) -> int:
        return sum(map(len, self.parts))

    @property
    def outputs(self) -> int:
        return len(self.whitening.scale)

    def chunks(self, scores: Floats) -> list[Floats]:
        """Deal the scores, whitened, into chunks of about equal size."""
        points = solvable(self.whitening(scores))
        count = math.ceil(len(points) / self.settings.rows_per_chunk)
        return [points[start::count] for start in range(count)]

    def chunks_by_fold(self) -> list[list[Floats]]:
        """Unless told how many rows to fit on, stop where more chunks no longer improve the map."""
        enough = (32 if self.settings.smoothing == 0 else 16) // len(self.parts)
        return [self.chunks(part)[: None if self.settings.fit_rows else enough] for part in self.parts]

    def held_out(self, enough: int = 4000) -> Iterator[tuple[int, Self]]:
        """Yield folds in turn, each with the problem of the other folds."""
        for fold in range(min(folds.turns(self.rows, enough), len(self.parts)) if len(self.parts) > 1 else 0):
            parts = self.parts[:fold] + self.parts[fold + 1 :]
            yield (
                fold,
                replace(self, parts=parts, solutions=self.solutions[:fold] + self.solutions[fold + 1 :]),
            )

    def rank_map(self, temperature: float | None = None, points: Floats | None = None) -> RankMap:
        """Merge the solutions. The default temperature is the settings', or else a mild one."""
        if temperature is None:
            fixed = self.settings.smoothing
            temperature = 0.05 * math.sqrt(self.outputs) if fixed == "auto" else fixed
        transport = TransportMap(self.solver.grid, merge(self.solutions).potential, temperature)
        points = self.whitening(self.scores) if points is None else points
        return RankMap.fit(self.whitening, transport, self.simplex, points)

    def solved(self, solutions: Sequence[Solution]) -> Self:
        return replace(self, solutions=(*self.solutions, *solutions))


def solvable(points: Floats) -> Floats:
    """Return (d, n) points as rows, with the wildest drawn in: only their direction bears on the plan."""
    limit = np.float32(12 + 3 * math.sqrt(len(points)))
    rows: Floats = (points * (limit / np.maximum(np.linalg.norm(points, axis=0), limit))).T
    return rows
