"""What the Numba kernels share: compilation options, and explicit SIMD operations.

The kernels index with unsigned integers where it matters, which omits the negative-index test.
Numba invalidates its cache by file, so a kernel takes other modules' constants as arguments.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from torch import Tensor

MASK_LANE_COUNT = 32
intrinsic: Any = extending.intrinsic
_INT32, _FLOAT32 = ir.IntType(32), ir.FloatType()


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and cache it in the package or the user's cache."""
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # Neither cache directory is writable.
        return numba.njit(**options)(function)


def to_array(tensor: Tensor) -> np.ndarray:
    """View `tensor` as a C-contiguous array, so that each kernel has a single specialization."""
    return tensor.detach().contiguous().numpy()


def _get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector_type: Any
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def _broadcast_scalar(builder: Any, value: Any, vector_type: Any) -> Any:
    first_lane = builder.insert_element(vector_type(None), value, _INT32(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(_INT32, vector_type.count)(None)
    )


@intrinsic
def store_box_sum(
    _: Any, output: Any, start: Any, table: Any, top: Any, bottom: Any, left: Any, end: Any
) -> Any:
    """Store 8 box sums of an int32 `table` as float32, given the flat offsets of its edges."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        output, start, table, top, bottom, left, end = arguments
        integers, floats = ir.VectorType(_INT32, 8), ir.VectorType(_FLOAT32, 8)

        def load_corner(row: Any, column: Any) -> Any:
            offset = builder.add(row, column)
            address = signature.args[2], table, offset, integers
            return builder.load(_get_vector_pointer(context, builder, *address), align=4)

        lower = builder.sub(load_corner(bottom, end), load_corner(bottom, left))
        upper = builder.sub(load_corner(top, end), load_corner(top, left))
        pointer = _get_vector_pointer(context, builder, signature.args[0], output, start, floats)
        builder.store(builder.sitofp(builder.sub(lower, upper), floats), pointer, align=4)

    return types.void(output, types.intp, table, *[types.intp] * 4), generate_code


@intrinsic
def add_float_pair(_: Any, output: Any, output_start: Any, values: Any, start: Any) -> Any:
    """Add two consecutive float32 `values` to two of `output`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = ir.VectorType(_FLOAT32, 2)
        target, source = (
            _get_vector_pointer(
                context, builder, signature.args[i], arguments[i], arguments[i + 1], pair
            )
            for i in (0, 2)
        )
        total = builder.fadd(builder.load(target, align=4), builder.load(source, align=4))
        builder.store(total, target, align=4)

    return types.void(output, types.intp, values, types.intp), generate_code


@intrinsic
def add_scaled_vector(
    _: Any, output: Any, output_start: Any, values: Any, start: Any, scale: Any
) -> Any:
    """Add `scale` times 16 consecutive float32 `values` to 16 of `output`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats = ir.VectorType(_FLOAT32, 16)
        target, source = (
            _get_vector_pointer(
                context, builder, signature.args[i], arguments[i], arguments[i + 1], floats
            )
            for i in (0, 2)
        )
        scales = _broadcast_scalar(builder, arguments[4], floats)
        product = builder.fmul(builder.load(source, align=4), scales, flags=("fast",))
        builder.store(
            builder.fadd(builder.load(target, align=4), product, flags=("fast",)), target, align=4
        )

    return types.void(output, types.intp, values, types.intp, types.float32), generate_code


@intrinsic
def accumulate_bins(_: Any, sums: Any, sum_start: Any, pairs: Any, start: Any) -> Any:
    """Merge 8 float32 `pairs` into rounded circular bins, and extend the int32 prefix `sums`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        integers, floats = ir.VectorType(_INT32, 8), ir.VectorType(_FLOAT32, 8)
        address = signature.args[2], arguments[2], arguments[3], ir.VectorType(_FLOAT32, 16)
        values = builder.load(_get_vector_pointer(context, builder, *address), align=4)
        lower, upper = (
            builder.shuffle_vector(
                values, values, integers([(2 * i - shift) % 16 for i in range(8)])
            )
            for shift in (0, 1)
        )
        counts = builder.fptosi(
            builder.fadd(builder.fadd(lower, upper), floats([0.5] * 8)), integers
        )
        address = signature.args[0], arguments[0], arguments[1], integers
        previous = _get_vector_pointer(context, builder, *address)
        total = builder.add(builder.load(previous, align=4), counts)
        builder.store(total, builder.gep(previous, [_INT32(1)]), align=4)

    return types.void(sums, types.intp, pairs, types.intp), generate_code


@intrinsic
def compute_threshold_mask(_: Any, values: Any, start: Any, threshold: Any) -> Any:
    """Return a mask whose bit i is `values.flat[start + i] >= threshold`, for 32 float32 values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = ir.VectorType(_FLOAT32, MASK_LANE_COUNT)
        pointer = _get_vector_pointer(
            context, builder, signature.args[0], arguments[0], arguments[1], floats
        )
        thresholds = _broadcast_scalar(builder, arguments[2], floats)
        mask = builder.fcmp_ordered(">=", builder.load(pointer, align=4), thresholds)
        return builder.zext(builder.bitcast(mask, _INT32), ir.IntType(64))

    return types.int64(values, types.intp, types.float32), generate_code


@intrinsic
def compute_lane_maximum(_: Any, values: Any, start: Any) -> Any:
    """Return the maximum of the 32 float32 values from `values.flat[start]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = ir.VectorType(_FLOAT32, MASK_LANE_COUNT)
        pointer = _get_vector_pointer(
            context, builder, signature.args[0], arguments[0], arguments[1], floats
        )
        reduction = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_FLOAT32, [floats]), "llvm.vector.reduce.fmax.v32f32"
        )
        return builder.call(reduction, [builder.load(pointer, align=4)], fastmath=("nnan",))

    return types.float32(values, types.intp), generate_code


@intrinsic
def count_trailing_zeros(_: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code
