"""The fit rows as a transport problem: what every method is fitted from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal import folds
from otcp_dist.conformal.geometry.ranks import RankMap, resolving_temperature
from otcp_dist.conformal.geometry.whitening import Whitening, spread
from otcp_dist.settings.fit import FitSettings
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.maps import TransportMap
from otcp_dist.transport.solvers import Solution, Solver, merge

_CHUNKS = 16
"""Averaging more potentials no longer improves a smooth map. The hard map gains from twice as many."""
_RAW_LIMIT = 1e4
"""Under `published`, a row farther out than this many spreads is solved for at this distance. It takes the
same outermost grid point, and the solver keeps its precision for the other rows."""
_REGULARIZATION = 0.1
"""Sinkhorn's, when the temperature is not yet known: mild for whitened scores, and quick to converge."""


@dataclass(frozen=True)
class Problem:
    """The fit rows, their units and their grid; and, once the chunks are solved, their potentials.

    A job poses it, solves `chunks_by_fold` with `solver` wherever it likes, and hands the solutions to
    `solved`. Folds are solved apart, so that a map can be tried on rows that it never saw.
    """

    parts: tuple[Floats, ...]
    """The (n, d) scores of the fit rows, fold by fold."""
    settings: FitSettings
    whitening: Whitening
    simplex: bool
    """Whether scores are never negative, and lower is better."""
    solver: Solver
    solutions: tuple[Solution, ...] = ()
    """One for each fold, then any for fit rows beyond those in memory."""

    @classmethod
    def pose(cls, scores: Floats, settings: FitSettings, whitening: Whitening, simplex: bool) -> Self:
        """The scores must come in random order."""
        if settings.method == "published":
            return cls._as_published(scores, settings, simplex)
        rows, outputs = scores.shape
        parts: tuple[Floats, ...] = (scores,)
        tuned = settings.method == "auto" or (settings.smoothing == "auto" and outputs > 1)
        if tuned and folds.turns(rows):
            parts = tuple(scores[fold] for fold in folds.folds(rows))
        if settings.smoothing != "auto" and settings.smoothing > 0:
            # Solved at the temperature that it is applied at, Sinkhorn gives the entropic map itself.
            regularization = settings.smoothing
        else:
            regularization = _REGULARIZATION * temperature_unit(outputs, simplex)
        grid = reference_grid(settings.cells(outputs), outputs, simplex=simplex, seed=settings.seed)
        solver = Solver(grid, settings.solver, regularization, settings.max_iterations, unique=True)
        return cls(parts, settings, whitening, simplex, solver)

    @classmethod
    def _as_published(cls, scores: Floats, settings: FitSettings, simplex: bool) -> Self:
        """Pose one exact problem on the raw scores, with a grid point for each."""
        rows, outputs = scores.shape
        # A shift, and one unit for all outputs, change no plan. They only bring the scores within float32.
        centre = np.zeros(outputs) if simplex else np.median(scores, axis=0)
        unit = np.full(outputs, spread(scores - centre, centre).max())
        raw = replace(Whitening.scaling(unit), centre=centre)
        grid = reference_grid(rows, outputs, simplex=simplex, seed=settings.seed)
        return cls((scores,), settings, raw, simplex, Solver(grid, max_iterations=settings.max_iterations))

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
        if self.settings.method == "published":
            return [_drawn_in(self.whitening(scores), _RAW_LIMIT)]
        points = solvable(self.whitening(scores))
        if self.solver.sorts:
            return [points]
        count = math.ceil(len(points) / self.settings.rows_per_chunk)
        return [points[start::count] for start in range(count)]

    def chunks_by_fold(self) -> list[list[Floats]]:
        """Unless told how many rows to fit on, stop where more chunks no longer improve the map."""
        by_fold = [self.chunks(part) for part in self.parts]
        if self.settings.fit_rows:
            return by_fold
        enough = 2 * _CHUNKS if self.settings.smoothing == 0 else _CHUNKS
        return [chunks[: enough // len(by_fold)] for chunks in by_fold]

    def solved(self, solutions: Sequence[Solution]) -> Self:
        return replace(self, solutions=(*self.solutions, *solutions))

    def held_out(self, enough: int = folds.ENOUGH_HELD_OUT) -> Iterator[tuple[int, Self]]:
        """Yield folds in turn, each with the problem of the other folds."""
        if len(self.parts) == 1:
            return
        for fold in range(min(folds.turns(self.rows, enough), len(self.parts))):
            parts = self.parts[:fold] + self.parts[fold + 1 :]
            solutions = self.solutions[:fold] + self.solutions[fold + 1 :]
            yield fold, replace(self, parts=parts, solutions=solutions)

    def rank_map(self, temperature: float | None = None) -> RankMap:
        """Merge the solutions. The default temperature is the settings', or else a mild one."""
        if temperature is None:
            temperature = self._untuned_temperature()
        points = self.whitening(self.scores)
        return self.trial_map(temperature, points).with_quantiles(points)

    def trial_map(self, temperature: float, points: Floats) -> RankMap:
        """Return a map to measure regions with, whose radii are spread evenly over these whitened rows."""
        transport = TransportMap(self.solver.grid, merge(self.solutions).potential, temperature)
        return RankMap.fit(self.whitening, transport, self.simplex, points)

    def _untuned_temperature(self) -> float:
        if self.settings.smoothing != "auto":
            return self.settings.smoothing
        # This blurs about one cell, and cells widen as outputs grow.
        mild = 0.05 * math.sqrt(self.outputs)
        return mild if self.simplex else max(mild, resolving_temperature(self.outputs))


def temperature_unit(outputs: int, simplex: bool) -> float:
    """The simplex's points crowd together as outputs grow, and so do their gains."""
    return 1 / math.sqrt(outputs) if simplex else 1.0


def solvable(points: Floats) -> Floats:
    """Return (d, n) points as rows, with the wildest drawn in: only their direction bears on the plan."""
    return _drawn_in(points, 12 + 3 * math.sqrt(len(points)))  # A Gaussian's distance is near `sqrt(d)`.


def _drawn_in(points: Floats, limit: float) -> Floats:
    rows: Floats = (points * (limit / np.maximum(np.linalg.norm(points, axis=0), limit))).T
    return rows
