import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from otcp_dist.errors import SolverError
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.maps import TransportMap
from otcp_dist.transport.solvers import Solver, merge


@pytest.mark.parametrize("simplex", [False, True])
@pytest.mark.parametrize("d", [1, 2, 3, 16])
def test_the_ball_of_a_radius_holds_that_share_of_the_grid(d, simplex):
    grid = reference_grid(200, d, simplex=simplex)
    np.testing.assert_allclose(
        np.linalg.norm(grid, 1 if simplex else 2, axis=1), np.arange(1, 201) / 200, rtol=1e-6
    )
    if simplex:
        assert grid.min() >= 0
    else:
        np.testing.assert_allclose(np.cov(grid.T) * 3 * d, np.eye(d), atol=0.02)


@pytest.mark.parametrize("d", [1, 2, 8])
def test_one_square_chunk_reaches_the_optimal_assignment(rng, d):
    points, grid = rng.normal(size=(300, d)), reference_grid(300, d)
    gains = points @ grid.T
    best = gains[linear_sum_assignment(gains, maximize=True)].mean()
    solution = Solver(grid)(points)
    assert solution.cost == pytest.approx(-best, rel=1e-9)
    # The potential is optimal too: its dual value meets the cost.
    assert (gains - solution.potential).max(axis=1).mean() == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("temperature", [0, 0.1])
@pytest.mark.parametrize("kind", ["exact", "sinkhorn"])
def test_the_merged_map_is_monotone(rng, kind, temperature):
    solver = Solver(reference_grid(128, 3), kind)
    merged = merge([solver(rng.standard_t(4, (size, 3))) for size in (200, 300, 250)])
    transport = TransportMap(solver.grid, merged.potential, temperature)
    first, second = rng.normal(size=(2, 3, 20_000)).astype("f4")
    assert ((transport(first) - transport(second)) * (first - second)).sum(axis=0).min() >= -1e-5
    assert (merged.rows, merged.chunks) == (750, 3)


def test_sinkhorn_fills_every_cell_equally_in_both_of_its_forms(rng):
    points = rng.normal(size=(60, 2))
    for regularization in (0.2, 0.005):
        solver = Solver(reference_grid(20, 2), "sinkhorn", regularization, max_iterations=20_000)
        ranks = TransportMap(solver.grid, solver(points).potential, regularization)(
            points.T.astype("f4", order="C")
        )
        np.testing.assert_allclose(ranks.mean(axis=1), solver.grid.mean(axis=0), atol=2e-3)


@pytest.mark.filterwarnings("ignore:numItermax")
@pytest.mark.parametrize("kind", ["exact", "sinkhorn"])
def test_a_solve_that_stops_early_is_an_error(rng, kind):
    with pytest.raises(SolverError, match="did not converge"):
        Solver(reference_grid(100, 2), kind, 0.02, max_iterations=3)(rng.normal(size=(200, 2)))


@pytest.mark.parametrize("d", [1, 3])
def test_the_unique_potential_is_optimal_whatever_path_the_solver_takes(rng, d):
    # 96 rows fill 24 cells exactly, so many potentials are optimal. The rows' order changes POT's pivots.
    points, grid = rng.normal(size=(96, d)), reference_grid(24, d)

    def spread_of_potentials(solver):
        return np.ptp([solver(rng.permutation(points)).potential for _ in range(8)], axis=0).max()

    assert spread_of_potentials(Solver(grid)) > 1e-7
    assert spread_of_potentials(Solver(grid, unique=True)) < 1e-9
    unique, best = Solver(grid, unique=True)(points), Solver(grid)(points).cost
    assert unique.cost == pytest.approx(best, rel=1e-5)
    assert (points @ grid.T - unique.potential).max(axis=1).mean() == pytest.approx(-best, rel=1e-5)


@pytest.mark.parametrize("rows", [5, 37, 200])
@pytest.mark.parametrize("simplex", [False, True])
def test_on_a_line_a_sort_solves_the_problem(rng, rows, simplex):
    points, grid = rng.gamma(2, size=(rows, 1)), reference_grid(16, 1, simplex=simplex)
    by_sort, best = Solver(grid, unique=True)(points), Solver(grid)(points).cost
    assert by_sort.cost == pytest.approx(best, rel=1e-9)
    assert (points @ grid.T - by_sort.potential).max(axis=1).mean() == pytest.approx(-best, rel=1e-9)
