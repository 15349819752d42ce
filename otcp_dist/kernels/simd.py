"""A vector of float32 lanes for numba kernels.

Kernels put one row in each lane, and every operation here is correctly rounded. So a row gets the same bits
in any batch and at any vector width, which BLAS does not promise. Explicit vectors also stay in registers
whatever the number of outputs, so one compilation serves every `d`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from otcp_dist.arrays import Array
from otcp_dist.kernels.compiled import inlined

# Four vectors of accumulators must fit in the CPU's registers.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 64 if "+avx512f" in _FEATURES else 16

Four = tuple[Any, Any, Any, Any]

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    pass


_lanes = _LanesType(f"Lanes{LANES}")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, kind: Any, array: Any, slot: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [slot], source_etype=_FLOATS)


def _load(_: Any, array: Any, slot: Any) -> Any:
    """Read the `slot`-th vector of a contiguous float32 array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4, typ=_FLOATS)

    return _lanes(array, types.intp), emit


def _store(_: Any, array: Any, slot: Any, vector: Any) -> Any:
    """Write the `slot`-th vector of a contiguous float32 array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _lanes), emit


def _splat(_: Any, value: Any) -> Any:
    """Put one number in every lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTS(None))

    return _lanes(types.float32), emit


def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once, for vectors or for single numbers."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if a != _lanes:
            return builder.fma(*values)
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{LANES}f32")
        return builder.call(function, values)

    return a(a, b, c), emit


def _if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a > b else otherwise`, lane by lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _lanes(a, b, then, otherwise), emit


def _add_to_exponent(_: Any, vector: Any, low_bits: Any) -> Any:
    """Multiply by 2 to the power of the whole number held in the low bits of the second argument."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits, power = (builder.bitcast(value, _INTS) for value in values)
        return builder.bitcast(builder.add(bits, builder.shl(power, _INTS([23] * LANES))), _FLOATS)

    return _lanes(vector, low_bits), emit


def _exponent(_: Any, vector: Any) -> Any:
    """Return `floor(log2(vector))`, for positive normal numbers."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        biased = builder.lshr(builder.bitcast(values[0], _INTS), _INTS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTS([127] * LANES)), _FLOATS)

    return _lanes(vector), emit


def _sqrt(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
        return builder.call(function, values)

    return _lanes(vector), emit


def _highest(_: Any, vector: Any) -> Any:
    """Put the largest lane in every lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        [best] = values
        for bit in range(LANES.bit_length() - 1):
            other = builder.shuffle_vector(best, best, _INTS([lane ^ 1 << bit for lane in range(LANES)]))
            best = builder.select(builder.fcmp_ordered(">", best, other), best, other)
        return best

    return _lanes(vector), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(
        lambda _, builder, __, both: getattr(builder, instruction)(*both)
    )


load, store, splat, fma = intrinsic(_load), intrinsic(_store), intrinsic(_splat), intrinsic(_fma)
if_greater, highest, sqrt = intrinsic(_if_greater), intrinsic(_highest), intrinsic(_sqrt)
exponent, add_to_exponent = intrinsic(_exponent), intrinsic(_add_to_exponent)
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@inlined
def larger(a: Any, b: Any) -> Any:
    return if_greater(a, b, a, b)


@inlined
def clamp(vector: Any, low: float, high: float) -> Any:
    return if_greater(vector, splat(high), splat(high), larger(vector, splat(low)))


@inlined
def exp2(power: Any) -> Any:
    """`2 ** power` for powers up to 127, to a relative error of 3e-7."""
    power = larger(power, splat(-80.0))  # Lower powers would lead to slow subnormal products.
    shifted = power + splat(12582912.0)  # Adding 1.5 * 2**23 leaves the nearest whole number in the low bits.
    rest = power - (shifted - splat(12582912.0))
    value = fma(splat(0.0013266970), rest, splat(0.0096754599))
    value = fma(value, rest, splat(0.0555074260))
    value = fma(value, rest, splat(0.2402212173))
    value = fma(value, rest, splat(0.6931469440))
    return add_to_exponent(fma(value, rest, splat(1.0000001192)), shifted)


@inlined
def log2(vector: Any) -> Any:
    """The logarithm of numbers from 1e-30 to 1e30, to an absolute error of about 1e-6."""
    whole = exponent(vector * splat(np.sqrt(2.0)))
    near_one = add_to_exponent(vector, splat(12582912.0) - whole)
    # The series of log(x) = 2 artanh((x - 1) / (x + 1)).
    ratio = (near_one - splat(1.0)) / (near_one + splat(1.0))
    square = ratio * ratio
    series = fma(fma(fma(splat(1 / 7), square, splat(1 / 5)), square, splat(1 / 3)), square, splat(1.0))
    return fma(series * ratio, splat(2 / np.log(2.0)), whole)


@inlined
def in_fours(matrix: Array) -> Array:
    """Copy the rows of an (m, k) matrix to (m / 4, k, 4), in the order of use. The last row repeats."""
    rows, columns = matrix.shape
    fours = np.empty(((rows + 3) // 4, columns, 4), np.float32)
    for row in range(4 * len(fours)):
        for k in range(columns):
            fours[row // 4, k, row % 4] = matrix[min(row, rows - 1), k]
    return fours


@inlined
def add_products(sums: Four, fours: Array, four: int, tile: Array) -> Four:
    """Add four rows of `matrix @ tile`. With fewer sums at once, the CPU would wait for each in turn."""
    a, b, c, d = sums
    for k in range(fours.shape[1]):
        vector = load(tile, k)
        a = fma(splat(fours[four, k, 0]), vector, a)
        b = fma(splat(fours[four, k, 1]), vector, b)
        c = fma(splat(fours[four, k, 2]), vector, c)
        d = fma(splat(fours[four, k, 3]), vector, d)
    return a, b, c, d


@inlined
def vectors(count: int) -> Array:
    """Allocate `count` vectors of zeros, aligned to cache lines."""
    space = np.zeros(count * LANES + 16, np.float32)
    skip = (64 - np.int64(space.ctypes.data) % 64) % 64 // 4
    return space[skip : skip + count * LANES]


@inlined
def fill(tile: Array, columns: Array, start: int) -> None:
    """Copy one vector of each of the (d, n) columns into the tile, as far as the rows go."""
    for k in range(len(columns)):
        if start + LANES <= columns.shape[1]:
            store(tile, k, load(columns[k, start:], 0))
        else:
            for lane in range(columns.shape[1] - start):
                tile[k * LANES + lane] = columns[k, start + lane]


@inlined
def drain(vector: Any, column: Array, start: int, spare: Array) -> None:
    """Write a vector into a column, as far as the rows go."""
    if start + LANES <= len(column):
        store(column[start:], 0, vector)
    else:
        store(spare, 0, vector)
        for lane in range(len(column) - start):
            column[start + lane] = spare[lane]
