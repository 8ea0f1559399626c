"""Sixteen float32 values as one Numba value, with `+`, `-` and `*`.

Numba only vectorises a sum if it may reorder it, and the order then depends on the CPU. Here the order is
written down, so a kernel gives the same bits with AVX-512, AVX2 or NEON. Indices are not checked, and arrays
must be contiguous. Numba's cache does not notice edits to this file: delete `__pycache__` after one.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from synthkit.clip import Audio
from synthkit.dsp.jit import inlined

WIDTH = 16
Lanes = Any
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_QUARTER = ir.VectorType(ir.FloatType(), 4)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR))


def _operation(typing: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typing))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, of: Any = _VECTOR) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), of.as_pointer())


def _is_flat(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _shuffle(builder: Any, vector: Any, order: list[int], second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector if second is None else second, indices)


def _transposed(builder: Any, rows: list[Any], unit: int) -> list[Any]:
    """Two rounds of zipping, which every CPU has instructions for."""
    lanes = np.arange(2 * WIDTH).reshape(2, -1, 2, 2, unit)
    zips = [lanes[:, :, half].transpose(1, 2, 0, 3).ravel().tolist() for half in (0, 1)]
    for _ in range(2):
        rows = [_shuffle(builder, rows[at], order, rows[at + 2]) for at in (0, 1) for order in zips]
    return rows


@_operation
def load(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + WIDTH]`"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return (_LANES(array, types.intp), emit) if _is_flat(array) else None


@_operation
def columns(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """Four values. Lane `n` of the `k`th is `array.flat[index + n * stride + k]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def four(lane: int) -> Any:
            at = builder.add(values[1], builder.mul(values[2], values[2].type(lane)))
            return builder.load(_address(context, builder, array, values[0], at, _QUARTER), align=4)

        def joined(a: Any, b: Any) -> Any:
            return _shuffle(builder, a, list(range(2 * a.type.count)), b)

        rows = [joined(joined(four(n), four(n + 4)), joined(four(n + 8), four(n + 12))) for n in range(4)]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, rows, 1))

    return (types.UniTuple(_LANES, 4)(array, types.intp, types.intp), emit) if _is_flat(array) else None


@_operation
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array.flat[index : index + WIDTH] = lanes`"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.intp, _LANES), emit) if _is_flat(array) else None


@_operation
def splat(_: Any, value: Any) -> Any:
    """One value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), values[0], _INDEX(0))
        return _shuffle(builder, first, [0] * WIDTH)

    return _LANES(types.float32), emit


@_operation
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low, high = (_shuffle(builder, vector, list(range(at, at + half))) for at in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(_LANES), emit


@_operation
def low_halves(_: Any, lanes: Any) -> Any:
    """The bfloat16 number in the lower 16 bits of each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(_INDEX, WIDTH)
        return builder.bitcast(builder.shl(builder.bitcast(values[0], words), words([16] * WIDTH)), _VECTOR)

    return _LANES(_LANES), emit


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An operation on two values, from a function that gives its instructions to the builder."""

    def typing(_: Any, first: Any, second: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda _, builder, __, values: emit(builder, *values)

    return _operation(typing)


larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
"""The larger value in each lane."""


@inlined
def aligned(count: int) -> Audio:
    """An empty array that starts on a cache line. Lanes that straddle two lines take twice as long to move."""
    spare = np.empty(count + WIDTH, np.float32)
    first = -(np.int64(spare.ctypes.data) // 4) % WIDTH
    return spare[first : first + count]


def picking(order: list[int]) -> Callable[..., Any]:
    """An operation that picks lanes from two values laid end to end."""
    return _binary(lambda builder, a, b: _shuffle(builder, a, order, b))


def folding(unit: int, group: int) -> Callable[..., Any]:
    """An operation that adds each two neighbouring items of `unit` lanes.

    Each `group` of lanes gets the first value's sums from that group, and then the second value's.
    """
    lanes = np.arange(2 * WIDTH).reshape(2, WIDTH // group, -1, 2, unit).transpose(3, 1, 0, 2, 4)
    orders = lanes.reshape(2, WIDTH).tolist()
    return _binary(lambda builder, a, b: builder.fadd(*(_shuffle(builder, a, each, b) for each in orders)))


def transposing(unit: int) -> Callable[..., Any]:
    """An operation on four pairs of values. It transposes squares of 4 by 4 items of `unit` lanes, which is 1 or 4.

    Each of the four is a row, and the pairs' first and second values are transposed separately.
    """

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        square = values[0]
        for part in range(2):
            rows = [builder.extract_value(square, [row, part]) for row in range(4)]
            for row, lanes in enumerate(_transposed(builder, rows, unit)):
                square = builder.insert_value(square, lanes, [row, part])
        return square

    return _operation(lambda _, square: (square(square), emit))


def _define(python_operator: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    apply = _binary(instruction)
    overload(python_operator)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
