"""The rank map's inner loops. Points come as (d, n) float32 columns; the grid is (m, d)."""

from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.kernels.compiled import inlined, kernel
from otcp_dist.kernels.simd import (
    LANES,
    Four,
    add_products,
    drain,
    exp2,
    fill,
    fma,
    if_greater,
    in_fours,
    larger,
    load,
    splat,
    store,
    vectors,
)
from otcp_dist.transport.far import FAR, GROWTH

_LARGEST = np.finfo(np.float64).max


@inlined
def _four_gains(tile: Array, grid: Array, offsets: Array, four: int) -> Four:
    """`<U, s> - potential` for four grid points. The grid and the negated potential come in fours."""
    start = splat(offsets[four, 0]), splat(offsets[four, 1]), splat(offsets[four, 2]), splat(offsets[four, 3])
    return add_products(start, grid, four, tile)


@inlined
def _best_four(tile: Array, grid: Array, offsets: Array) -> Any:
    """Return, lane by lane, which four grid points hold the largest gain."""
    best, found = splat(-np.inf), splat(0.0)
    for four in range(len(grid)):
        a, b, c, d = _four_gains(tile, grid, offsets, four)
        top = larger(larger(a, b), larger(c, d))
        found, best = if_greater(top, best, splat(four), found), larger(top, best)
    return found


@inlined
def _best_of_four(tile: Array, lane: int, grid: Array, offsets: Array, four: int) -> int:
    """Work out one lane's four gains again, which costs less than to keep track of each."""
    a, b, c, d = offsets[four, 0], offsets[four, 1], offsets[four, 2], offsets[four, 3]
    for k in range(grid.shape[1]):
        value = tile[k * LANES + lane]
        a, b = fma(grid[four, k, 0], value, a), fma(grid[four, k, 1], value, b)
        c, d = fma(grid[four, k, 2], value, c), fma(grid[four, k, 3], value, d)
    if max(c, d) > max(a, b):
        return 4 * four + 2 + int(d > c)
    return 4 * four + int(b > a)


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def hard_cells(points: Array, grid: Array, potentials: Array) -> Array:
    """Return, for each point, the first `j` that maximises `<U_j, s> - potential_j`.

    With several potentials, each serves an equal run of the points, a multiple of `LANES` long.
    """
    rows = points.shape[1]
    cells, tile, found = np.empty(rows, np.int32), vectors(len(points)), vectors(1)
    fours, all_offsets = in_fours(grid), in_fours(-potentials.T)
    for start in range(0, rows, LANES):
        fill(tile, points, start)
        offsets = all_offsets[:, start * len(potentials) // rows]
        store(found, 0, _best_four(tile, fours, offsets))
        for lane in range(min(LANES, rows - start)):
            cells[start + lane] = _best_of_four(tile, lane, fours, offsets, int(found[lane]))
    return cells


@inlined
def _all_gains(tile: Array, grid: Array, offsets: Array, gains: Array) -> Any:
    """Store every grid point's gain, and return the largest."""
    best = splat(-np.inf)
    for four in range(len(grid)):
        a, b, c, d = _four_gains(tile, grid, offsets, four)
        store(gains, 4 * four, a)
        store(gains, 4 * four + 1, b)
        store(gains, 4 * four + 2, c)
        store(gains, 4 * four + 3, d)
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


@kernel("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f8", "f4[:, ::1]")
def softmax_means(points: Array, grid: Array, potentials: Array, temperature: float, terms: Array) -> Array:
    """Return the (k, n) means of the (m, k) terms under `softmax((<U_j, s> - potential_j) / temperature)`.

    With the grid itself for terms, these are the smooth ranks. Potentials are shared as in `hard_cells`.
    """
    outputs, rows = points.shape
    count = terms.shape[1]
    means = np.empty((count, rows), np.float32)
    tile, weights, spare = vectors(outputs), vectors(len(grid) + 3), vectors(1)
    fours, columns, offsets = in_fours(grid), in_fours(terms.T), in_fours(-potentials.T)
    for start in range(0, rows, LANES):
        fill(tile, points, start)
        best = _all_gains(tile, fours, offsets[:, start * len(potentials) // rows], weights)
        total = to_weights(weights, len(grid), best, 1 / temperature)
        for four in range(len(columns)):
            sums = add_products((splat(0.0), splat(0.0), splat(0.0), splat(0.0)), columns, four, weights)
            for k in range(min(4, count - 4 * four)):
                drain(sums[k] / total, means[4 * four + k], start, spare)
    return means


@inlined
def standardise(tile: Array, block: Array, centre: Array, scale: Array) -> None:
    """Fill the tile with `far.standardised` for up to `LANES` rows, rounding to float32 last."""
    for k in range(len(centre)):
        lanes, middle, factor = tile[k * LANES :], centre[k], 1 / scale[k]
        any_far = False
        for lane in range(len(block)):
            value = (block[lane, k] - middle) * factor
            lanes[lane] = value
            any_far |= abs(value) > FAR
        # A logarithm in the loop above would keep it from being vectorised.
        if any_far:
            for lane in range(len(block)):
                deviation = block[lane, k] - middle
                if abs(deviation * factor) > FAR:
                    excess = np.log(min(abs(deviation), _LARGEST)) - np.log(scale[k]) - np.log(FAR)
                    lanes[lane] = np.sign(deviation) * (FAR + GROWTH * excess)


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
