"""The rank map's inner loops. Points come as (d, n) float32 columns; the grid is (m, d)."""

from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.transport.compiled import inlined, kernel
from otcp_dist.transport.simd import (
    LANES,
    drain,
    exp2,
    fill,
    fma,
    if_greater,
    larger,
    load,
    splat,
    store,
    vectors,
)


@inlined
def _four_gains(tile: Array, grid: Array, potential: Array, j: int) -> tuple[Any, Any, Any, Any]:
    """`<U, s> - potential` for grid points `j` to `j + 3`. Past the end, the last point repeats."""
    last = len(grid) - 1
    j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
    a, b, c, d = splat(-potential[j]), splat(-potential[j1]), splat(-potential[j2]), splat(-potential[j3])
    for k in range(grid.shape[1]):
        coordinate = load(tile, k)
        a = fma(splat(grid[j, k]), coordinate, a)
        b = fma(splat(grid[j1, k]), coordinate, b)
        c = fma(splat(grid[j2, k]), coordinate, c)
        d = fma(splat(grid[j3, k]), coordinate, d)
    return a, b, c, d


@inlined
def _best_cell(tile: Array, grid: Array, potential: Array) -> Any:
    best, cell = splat(-np.inf), splat(0.0)
    for j in range(0, len(grid), 4):
        a, b, c, d = _four_gains(tile, grid, potential, j)
        cell, best = if_greater(a, best, splat(j), cell), larger(a, best)
        cell, best = if_greater(b, best, splat(j + 1), cell), larger(b, best)
        cell, best = if_greater(c, best, splat(j + 2), cell), larger(c, best)
        cell, best = if_greater(d, best, splat(j + 3), cell), larger(d, best)
    return cell


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def hard_cells(points: Array, grid: Array, potentials: Array) -> Array:
    """Return, for each point, the first `j` that maximises `<U_j, s> - potential_j`.

    With several potentials, each serves an equal run of the points, a multiple of `LANES` long.
    """
    rows = points.shape[1]
    cells, tile, spare = np.empty(rows, np.float32), vectors(len(points)), vectors(1)
    for start in range(0, rows, LANES):
        fill(tile, points, start)
        drain(_best_cell(tile, grid, potentials[start * len(potentials) // rows]), cells, start, spare)
    return cells.astype(np.int32)


@inlined
def _all_gains(tile: Array, grid: Array, potential: Array, gains: Array) -> Any:
    best = splat(-np.inf)
    for j in range(0, len(grid), 4):
        a, b, c, d = _four_gains(tile, grid, potential, j)
        store(gains, j, a)
        store(gains, j + 1, b)
        store(gains, j + 2, c)
        store(gains, j + 3, d)
        best = larger(larger(larger(a, b), larger(c, d)), best)
    return best


@inlined
def to_weights(gains: Array, count: int, best: Any, scale: float) -> Any:
    """Replace each gain by `exp(scale * (gain - best))`, and return their sum."""
    total, factor = splat(0.0), splat(scale * np.log2(np.e))
    for j in range(count):
        weight = exp2((load(gains, j) - best) * factor)
        store(gains, j, weight)
        total = total + weight
    return total


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f8")
def smooth_ranks(points: Array, grid: Array, potentials: Array, temperature: float) -> Array:
    """Return the (d, n) means of the grid under `softmax((<U_j, s> - potential_j) / temperature)`.

    Several potentials share the points as in `hard_cells`.
    """
    outputs, rows = points.shape
    ranks = np.empty((outputs, rows), np.float32)
    tile, weights, spare = vectors(outputs), vectors(len(grid) + 3), vectors(1)
    for start in range(0, rows, LANES):
        fill(tile, points, start)
        best = _all_gains(tile, grid, potentials[start * len(potentials) // rows], weights)
        total = to_weights(weights, len(grid), best, 1 / temperature)
        for k in range(0, outputs, 2):
            after = min(k + 1, outputs - 1)
            first, second = splat(0.0), splat(0.0)
            for j in range(len(grid)):
                weight = load(weights, j)
                first = fma(splat(grid[j, k]), weight, first)
                second = fma(splat(grid[j, after]), weight, second)
            drain(first / total, ranks[k], start, spare)
            drain(second / total, ranks[after], start, spare)
    return ranks


@inlined
def standardise(tile: Array, block: Array, centre: Array, scale: Array) -> None:
    """Fill the tile with `(score - centre) / scale` for up to `LANES` rows, rounding to float32 last."""
    for k in range(len(centre)):
        lanes, middle, factor = tile[k * LANES :], centre[k], 1 / scale[k]
        for lane in range(len(block)):
            # The cap keeps the square of a wild row's distance within float32.
            lanes[lane] = min(max((block[lane, k] - middle) * factor, -1e11), 1e11)


@kernel("f8[:, :]", "f8[::1]", "f8[::1]", "f4[:, ::1]")
def whiten(scores: Array, centre: Array, scale: Array, mixing: Array) -> Array:
    """Return `mixing @ ((score - centre) / scale)` for (n, d) scores, as (d, n) columns."""
    rows, outputs = scores.shape
    points, tile, spare = np.empty((outputs, rows), np.float32), vectors(outputs), vectors(1)
    for start in range(0, rows, LANES):
        standardise(tile, scores[start : start + LANES], centre, scale)
        for a in range(outputs):
            total = splat(0.0)
            for k in range(outputs):
                total = fma(splat(mixing[a, k]), load(tile, k), total)
            drain(total, points[a], start, spare)
    return points


@kernel("f4[:, ::1]", "b1")
def norms(points: Array, simplex: bool) -> Array:
    """Return the L1 norm (on the simplex) or the L2 norm of each point."""
    total = np.zeros(points.shape[1], np.float32)
    for k in range(len(points)):
        column = points[k]
        for i in range(len(total)):
            total[i] += abs(column[i]) if simplex else column[i] * column[i]
    return total if simplex else np.sqrt(total)
