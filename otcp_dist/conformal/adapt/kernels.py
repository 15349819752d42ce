"""The affine frame's inner loops. Each row has a lane of its own, so it gets the same bits in any batch.

Logarithms are to base 2 here. A tile holds one vector of `LANES` rows for each input, unit or output.
"""

from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.kernels.compiled import inlined, kernel
from otcp_dist.kernels.simd import (
    LANES,
    add_products,
    clamp,
    drain,
    exp2,
    fill,
    fma,
    if_greater,
    in_fours,
    larger,
    load,
    log2,
    splat,
    sqrt,
    store,
    vectors,
)

_ENCODING = ("f8[:, :]", "f8[::1]", "f8[::1]", "f4[:, ::1]", "f4[:, ::1]", "i8[::1]")
_MAX_LOG = 16.0
"""Only a power law changes a scale by more than 2 to this power. That keeps every square within float32."""


@inlined
def _encode(
    tile: Array, block: Array, origin: Array, unit: Array, knots: Array, slopes: Array, gapped: Array
) -> None:
    """Fill the tile with the standardised inputs, then their ranks, then a mark for each input with gaps."""
    inputs = len(origin)
    for j in range(inputs):
        lanes, middle, factor = tile[j * LANES :], origin[j], 1 / unit[j]
        for lane in range(len(block)):
            lanes[lane] = (block[lane, j] - middle) * factor
        # A gap is greater than nothing, and becomes zero.
        value = if_greater(load(tile, j), splat(0.0), load(tile, j), splat(0.0))
        value = if_greater(splat(0.0), load(tile, j), load(tile, j), value)
        value = clamp(value, knots[j, 0], knots[j, -1])
        rank = splat(0.0)
        for piece in range(slopes.shape[1]):
            low, high = knots[j, piece], knots[j, piece + 1]
            along = clamp(value, low, high) - splat(min(max(np.float32(0), low), high))
            rank = fma(along, splat(slopes[j, piece]), rank)
        store(tile, j, value)
        store(tile, inputs + j, rank)
    for place in range(len(gapped)):
        lanes = tile[(2 * inputs + place) * LANES :]
        for lane in range(len(block)):
            lanes[lane] = np.isnan(block[lane, gapped[place]])


@kernel(*_ENCODING)
def encode(inputs: Array, origin: Array, unit: Array, knots: Array, slopes: Array, gapped: Array) -> Array:
    """Return what the network sees of (n, f) inputs, as columns."""
    width = 2 * len(origin) + len(gapped)
    encoded, tile, spare = np.empty((width, len(inputs)), np.float32), vectors(width), vectors(1)
    for start in range(0, len(inputs), LANES):
        _encode(tile, inputs[start : start + LANES], origin, unit, knots, slopes, gapped)
        for j in range(width):
            drain(load(tile, j), encoded[j], start, spare)
    return encoded


@inlined
def _layer(result: Array, fours: Array, tile: Array, floor: float) -> None:
    """Set `result = max(weights @ [tile, 1], floor)`."""
    store(tile, fours.shape[1] - 1, splat(1.0))
    for four in range(len(fours)):
        a, b, c, d = add_products((splat(0.0), splat(0.0), splat(0.0), splat(0.0)), fours, four, tile)
        store(result, 4 * four, larger(a, splat(floor)))
        store(result, 4 * four + 1, larger(b, splat(floor)))
        store(result, 4 * four + 2, larger(c, splat(floor)))
        store(result, 4 * four + 3, larger(d, splat(floor)))


@inlined
def _dot(weights: Array, row: int, tile: Array, first: int, stop: int) -> Any:
    total = splat(0.0)
    for j in range(first, stop):
        total = fma(splat(weights[row, j]), load(tile, j), total)
    return total


@inlined
def _deviations(result: Array, column: Array, heads: Array, root: Array, triangular: bool) -> None:
    """Set each output's deviation: the norm of its row of `root @ inverse(I + T) @ diag(2 ** b)`."""
    outputs = len(root)
    for k in range(outputs):
        store(result, k, splat(0.0))
    for j in range(outputs):
        store(column, j, exp2(load(heads, 2 * outputs + j)))
        stop = outputs if triangular else j + 1
        for i in range(j + 1, stop):
            total, row = splat(0.0), 3 * outputs + i * (i - 1) // 2
            for k in range(j, i):
                total = fma(load(heads, row + k), load(column, k), total)
            store(column, i, splat(0.0) - total)
        for k in range(j, outputs):
            entry = _dot(root, k, column, j, min(k + 1, stop))
            store(result, k, fma(entry, entry, load(result, k)))
    for k in range(outputs):
        store(result, k, sqrt(load(result, k)))


@kernel(
    *_ENCODING,
    *("f8[::1]", "f8[::1]", "f4[:, ::1]", "f4[:, ::1]"),
    *("i8[::1]", "f8[::1]", "f8[::1]", "f8[::1]"),
    *("f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]"),
    *("f8", "f8", "f8"),
)
def frames(
    inputs: Array,
    input_origin: Array,
    input_unit: Array,
    knots: Array,
    rank_slopes: Array,
    gapped: Array,
    origin: Array,
    unit: Array,
    slopes: Array,
    log_slopes: Array,
    law_input: Array,
    law_offset: Array,
    law_typical: Array,
    law_power: Array,
    first: Array,
    second: Array,
    last: Array,
    root: Array,
    discount: float,
    discount_from: float,
    discount_to: float,
) -> tuple[Array, Array, Array, Array]:
    """Return the (d, n) shifts and scales, and the `log_volumes` and `terms` of `Correlations`.

    The terms are the d deviations, the d values of `2 ** -b`, and the entries of `T`, in whole tiles.
    The arguments are the fields of `Encoding`, `Trend`, `PowerLaws`, `Network` and `Discount`, in turn.
    """
    rows, outputs = len(inputs), len(origin)
    correlated = len(last) > 2 * outputs
    shift, scale = np.empty((outputs, rows)), np.empty((outputs, rows))
    log_volumes = np.empty(rows if correlated else 0, np.float32)
    tiles = (rows + LANES - 1) // LANES
    terms = np.empty((len(last) - outputs if correlated else 0, tiles * LANES), np.float32)
    first_fours, second_fours, last_fours = in_fours(first), in_fours(second), in_fours(last)
    tile, heads = vectors(first.shape[1]), vectors(len(last) + 3)
    units = second.shape[1] - 1
    hidden, deeper = vectors(units + 1), vectors(len(second) + 1)
    deviations, column, spare = vectors(outputs), vectors(outputs), vectors(2)
    for start in range(0, rows, LANES):
        block = inputs[start : start + LANES]
        _encode(tile, block, input_origin, input_unit, knots, rank_slopes, gapped)
        for member in range(0, len(first), max(units, 1)):
            own = slice(member // 4, (member + units) // 4)
            _layer(hidden, first_fours[own], tile, 0.0)
            _layer(deeper[member * LANES :], second_fours[own], hidden, 0.0)
        _layer(heads, last_fours, deeper, -1e6)

        log_volume = splat(0.0)
        for k in range(outputs):
            log_scale = load(heads, outputs + k) + _dot(log_slopes, k, tile, 0, log_slopes.shape[1])
            log_scale = clamp(log_scale, -_MAX_LOG, _MAX_LOG)
            if law_power[k] != 0:
                source, offset, factor = law_input[k], law_offset[k], 1 / law_typical[k]
                for lane in range(len(block)):
                    spare[lane] = (abs(block[lane, source]) + offset) * factor
                ratio = if_greater(load(spare, 0), splat(-1.0), load(spare, 0), splat(1.0))  # 1 for a gap.
                log_ratio = log2(clamp(ratio, 1e-14, 1e14))
                log_scale = fma(log_ratio, splat(law_power[k]), log_scale)
            store(heads, outputs + k, log_scale)
            log_volume = log_volume + log_scale
            if correlated:
                store(heads, 2 * outputs + k, clamp(load(heads, 2 * outputs + k), -_MAX_LOG, _MAX_LOG))
                log_volume = log_volume + load(heads, 2 * outputs + k)
        taken_off = (clamp(log_volume, discount_from, discount_to) - splat(discount_from)) * splat(discount)

        if correlated:
            _deviations(deviations, column, heads, root, len(last) > 3 * outputs)
            log_volume = splat(0.0)
            for k in range(outputs):
                log_volume = log_volume + load(heads, 2 * outputs + k) - log2(load(deviations, k))
                store(terms, k * tiles + start // LANES, load(deviations, k))
                precision = exp2(splat(0.0) - load(heads, 2 * outputs + k))
                store(terms, (outputs + k) * tiles + start // LANES, precision)
            for k in range(3 * outputs, len(last)):
                store(terms, (k - outputs) * tiles + start // LANES, load(heads, k))
            drain(log_volume * splat(np.log(2.0)), log_volumes, start, spare)

        shrinkage = exp2(taken_off * splat(-1 / outputs))
        for k in range(outputs):
            size = exp2(load(heads, outputs + k))
            store(spare, 0, fma(size, load(heads, k), _dot(slopes, k, tile, 0, slopes.shape[1])))
            if correlated:
                size = size * load(deviations, k)
            store(spare, 1, size * shrinkage)
            # Back to float64 last, so that errors of any scale and offset keep their precision.
            shifts, scales, middle, factor = shift[k, start:], scale[k, start:], origin[k], unit[k]
            for lane in range(len(block)):
                shifts[lane] = middle + factor * spare[lane]
                scales[lane] = factor * spare[LANES + lane]
    return shift, scale, log_volumes, terms


@inlined
def _read(column: Array, start: int, spare: Array) -> Any:
    """Return a vector of a float64 column. The cap keeps a wild row's squares within float32."""
    part = column[start : start + LANES]
    for lane in range(len(part)):
        spare[lane] = part[lane]
    return clamp(load(spare, 0), -1e11, 1e11)


@inlined
def _write(vector: Any, column: Array, start: int, spare: Array) -> None:
    store(spare, 0, vector)
    part = column[start : start + LANES]
    for lane in range(len(part)):
        part[lane] = spare[lane]


@inlined
def _triangle(terms: Array, white: Array, outputs: int, k: int) -> Any:
    """Return entry `k` of `T @ white`."""
    total, row = splat(0.0), 2 * outputs + k * (k - 1) // 2
    for j in range(k if len(terms) > 2 * outputs * LANES else 0):
        total = fma(load(terms, row + j), load(white, j), total)
    return total


@kernel("f8[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def decorrelate(scores: Array, terms: Array, root: Array, inverse_root: Array) -> Array:
    """Give (d, n) standardised scores the one correlation of `root`, in place of each row's own."""
    outputs, rows = scores.shape
    result = np.empty((outputs, rows))
    own, tile, white, spare = vectors(len(terms)), vectors(outputs), vectors(outputs), vectors(1)
    for start in range(0, rows, LANES):
        fill(own, terms, start)
        for k in range(outputs):
            store(tile, k, _read(scores[k], start, spare) * load(own, k))
            store(white, k, _dot(inverse_root, k, tile, 0, k + 1))
        for k in range(outputs):
            store(tile, k, (load(white, k) + _triangle(own, white, outputs, k)) * load(own, outputs + k))
            _write(_dot(root, k, tile, 0, k + 1), result[k], start, spare)
    return result


@kernel("f8[:, ::1]", "f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def correlate(scores: Array, terms: Array, root: Array, inverse_root: Array) -> Array:
    """Undo `decorrelate`."""
    outputs, rows = scores.shape
    result = np.empty((outputs, rows))
    own, tile, white, spare = vectors(len(terms)), vectors(outputs), vectors(outputs), vectors(1)
    for start in range(0, rows, LANES):
        fill(own, terms, start)
        for k in range(outputs):
            store(tile, k, _read(scores[k], start, spare))
            mixed = _dot(inverse_root, k, tile, 0, k + 1) / load(own, outputs + k)
            store(white, k, mixed - _triangle(own, white, outputs, k))
            _write(_dot(root, k, white, 0, k + 1) / load(own, k), result[k], start, spare)
    return result
