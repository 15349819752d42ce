"""Solve a problem's chunks on the workers, and sum up what was solved."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from otcp_dist.arrays import Floats
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.mapping import Mapper
from otcp_dist.transport.solvers import merge


def solve(problem: Problem, more_scores: Iterable[Floats], run: Mapper) -> Problem:
    """Solve each fold's chunks. `more_scores` are further fit rows, read only under `--fit-rows`."""
    by_fold = problem.chunks_by_fold()
    solved = iter(run(problem.solver, [chunk for chunks in by_fold for chunk in chunks]))
    solutions = [merge([next(solved) for _ in chunks]) for chunks in by_fold]
    if problem.settings.fit_rows:
        for scores in more_scores:
            solutions.append(merge(run(problem.solver, problem.chunks(scores))))
    return problem.solved(solutions)


@dataclass(frozen=True)
class TransportFacts:
    """What a version records of its transport problems."""

    solver: str
    grid_size: int
    chunks: int
    rows_solved: int
    transport_cost: float
    marginal_error: float
    """The most mass that any chunk's plan misplaced."""
    smoothing: float | None
    envelope_share: float | None

    @classmethod
    def of(cls, problem: Problem, smoothing: float | None, envelope_share: float | None) -> Self | None:
        """Return None if nothing was solved."""
        if not problem.solutions:
            return None
        merged = merge(problem.solutions)
        return cls(
            solver=problem.settings.solver,
            grid_size=len(merged.potential),
            chunks=merged.chunks,
            rows_solved=merged.rows,
            transport_cost=merged.cost,
            marginal_error=merged.marginal_error,
            smoothing=smoothing,
            envelope_share=envelope_share,
        )
