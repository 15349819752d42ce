"""The radius of the score `|one_hot(label) - p|`, for many labels of a row at once."""

import numba
import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import LANES, fma, highest, larger, load, splat, store, vectors
from otcp_dist.transport.kernels import to_weights
from otcp_dist.transport.maps import TransportMap


def label_radii(transport: TransportMap, probabilities: Floats, rows: Ints, labels: Ints) -> Floats:
    """Return the L1 radius for each pair of a row and a label. Pairs of one row should be adjacent.

    As `<U_j, |e_y - p|> = <U_j, p> + U_jy (1 - 2 p_y)`, a row costs O(mK) once, and each label O(m) more.
    """
    padding = -len(transport.grid) % LANES
    columns = np.ascontiguousarray(np.pad(transport.grid, ((0, padding), (0, 0))).T)
    potential = np.pad(transport.potential, (0, padding), constant_values=1e20).astype(np.float32)
    temperature = max(transport.temperature, 1e-12)  # So cold a softmax is the argmax.
    pairs = rows.astype(np.int64), labels.astype(np.int64)
    return _radii(probabilities, *pairs, columns, -potential, columns.sum(axis=0), temperature)


@numba.njit(fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def _weighted_mean(values: Array, weights: Array) -> float:
    # In float64, the order of these sums does not show in a float32 result.
    top = total = 0.0
    for j in range(len(values)):
        top += float(weights[j]) * np.float64(values[j])
        total += np.float64(weights[j])
    return top / total


@kernel("f8[:, :]", "i8[::1]", "i8[::1]", "f4[:, ::1]", "f4[::1]", "f4[::1]", "f8")
def _radii(
    probabilities: Array,
    rows: Array,
    labels: Array,
    columns: Array,
    offset: Array,
    norms: Array,
    temperature: float,
) -> Array:
    count = len(offset) // LANES  # Here the lanes run over the grid.
    radii, shared, gains = np.empty(len(rows), np.float32), vectors(count), vectors(count)
    classes = np.empty(len(columns), np.int64)
    for pair in range(len(rows)):
        row, label = probabilities[rows[pair]], labels[pair]
        if pair == 0 or rows[pair] != rows[pair - 1]:
            possible = 0
            for k in range(len(row)):  # Forests give most classes exactly zero.
                classes[possible] = k
                possible += row[k] != 0
            for j in range(count):
                total = load(offset, j)
                for k in classes[:possible]:
                    total = fma(splat(row[k]), load(columns, k * count + j), total)
                store(shared, j, total)
        best = splat(-np.inf)
        for j in range(count):
            gain = fma(splat(1 - 2 * row[label]), load(columns, label * count + j), load(shared, j))
            store(gains, j, gain)
            best = larger(gain, best)
        to_weights(gains, count, highest(best), 1 / temperature)
        radii[pair] = _weighted_mean(norms, gains)
    return radii
