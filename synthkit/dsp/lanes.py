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
_INDEX = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR))


def _operation(typing: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typing))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _is_flat(array: Any, *dtypes: Any) -> bool:
    return array.dtype in dtypes and array.layout == "C"


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


@_operation
def load(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + WIDTH]`, from float32 or 16-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = builder.load(_address(context, builder, array, *values), align=array.dtype.bitwidth // 8)
        return lanes if array.dtype == types.float32 else builder.sitofp(lanes, _VECTOR)

    return (_LANES(array, types.intp), emit) if _is_flat(array, types.float32, types.int16) else None


@_operation
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array.flat[index : index + WIDTH] = lanes`"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.intp, _LANES), emit) if _is_flat(array, types.float32) else None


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
    indices = ir.Constant(ir.VectorType(_INDEX, WIDTH), order)
    return _binary(lambda builder, a, b: builder.shuffle_vector(a, b, indices))


evens = picking(list(range(0, 2 * WIDTH, 2)))
odds = picking(list(range(1, 2 * WIDTH, 2)))


def transposing(unit: int) -> Callable[..., Any]:
    """An operation on four pairs of values. It transposes squares of 4 by 4 items of `unit` lanes, which is 1 or 4.

    Each of the four is a row, and the pairs' first and second values are transposed separately.
    """
    lanes = np.arange(2 * WIDTH).reshape(2, -1, 2, 2, unit)
    # Two rounds of zipping, which every CPU has instructions for.
    zips = [lanes[:, :, half].transpose(1, 2, 0, 3).ravel().tolist() for half in (0, 1)]
    orders = [ir.Constant(ir.VectorType(_INDEX, WIDTH), order) for order in zips]

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        square = values[0]
        for part in range(2):
            rows = [builder.extract_value(square, [row, part]) for row in range(4)]
            for _ in range(2):
                rows = [
                    builder.shuffle_vector(rows[at], rows[at + 2], each) for at in (0, 1) for each in orders
                ]
            for row in range(4):
                square = builder.insert_value(square, rows[row], [row, part])
        return square

    return _operation(lambda _, square: (square(square), emit))


def _define(python_operator: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    apply = _binary(instruction)
    overload(python_operator)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
