"""The correlation of two images' fine detail, after coarse-to-fine affine alignment."""

import math

import numpy as np
from numpy import float32, ndarray, uintp

from patchguide.ops.kernels.jit import compile_kernel

LEVEL_SIZES, LEVEL_OFFSETS = (16, 32, 64), (64**2 + 32**2, 64**2, 0)
ITERATION_COUNTS = (5, 3, 2)
MIN_CORRELATIONS = (0.55, 0.45, 0.45)
"""A pair that is below these after a level is not aligned further."""
MAX_DISTORTION = 0.45
DAMPING = 0.01


@compile_kernel
def align_pyramids(
    moving: ndarray, fixed: ndarray, initial_warp: ndarray, first_level: int, stops_early: bool
) -> tuple[float, float]:
    """Align two pyramids by Gauss-Newton steps.

    Args:
        moving: the pyramid that is warped.
        fixed: the other pyramid, of which only the central three quarters are compared.
        initial_warp: (2, 3), from coordinates of `fixed` to those of `moving`, both from −1 to 1.
        first_level: 0 starts at the coarsest level, and 2 uses only the finest.
        stops_early: return zeros as soon as a coarse level shows that the images differ.

    Returns:
        The correlation at the finest level, and how far the warp's rotation and scale are from a
        flip or quarter turn.
    """
    warp, correlation, distortion = initial_warp.astype(np.float64), 0.0, 0.0
    for level in range(first_level, 3):
        size, offset = LEVEL_SIZES[level], LEVEL_OFFSETS[level]
        image = moving[offset : offset + size * size]
        jacobian, target = _compute_jacobian(
            fixed[offset : offset + size * size].reshape(size, size)
        )
        hessian, warped = _multiply_rows(jacobian, jacobian), np.empty_like(target)
        target_energy = _multiply_rows(target, target)[0, 0] + 1
        for iteration in range(ITERATION_COUNTS[level] + 1):
            _warp_image(image, size, warp, warped[0])
            gain = math.sqrt(target_energy / (_multiply_rows(warped, warped)[0, 0] + 1))
            if iteration < ITERATION_COUNTS[level]:
                gradient = _multiply_rows(jacobian, target - float32(gain) * warped)[:, 0]
                step = _solve_damped(hessian, gradient)
                for row in range(2):
                    x_weight, y_weight = warp[row, 0], warp[row, 1]
                    for column in range(3):
                        warp[row, column] += x_weight * step[column] + y_weight * step[3 + column]
        correlation = gain * _multiply_rows(target, warped)[0, 0] / target_energy
        distortion = np.abs(warp[:, :2] - np.rint(initial_warp[:, :2])).max()
        if distortion > MAX_DISTORTION or (stops_early and correlation < MIN_CORRELATIONS[level]):
            return 0.0, 0.0
    return correlation, distortion


@compile_kernel
def _compute_jacobian(template: ndarray) -> tuple[ndarray, ndarray]:
    """Return the derivatives (6, M) by the warp of the central pixels, and those pixels (1, M)."""
    size = len(template)
    margin, count = uintp(size // 8), uintp(size - size // 4)
    jacobian, target = np.empty((6, count * count), float32), np.empty((1, count * count), float32)
    one, scale = uintp(1), float32(size / 4)
    for i in range(count):
        y, v = i + margin, float32((2 * (i + margin) + 1) / size - 1)
        for j in range(count):
            x, k = j + margin, i * count + j
            u = float32(np.int32(j)) * float32(2 / size) + float32(1 / size - 0.75)
            dx = (float32(template[y, x + one]) - float32(template[y, x - one])) * scale
            dy = (float32(template[y + one, x]) - float32(template[y - one, x])) * scale
            jacobian[0, k], jacobian[1, k], jacobian[2, k] = dx * u, dx * v, dx
            jacobian[3, k], jacobian[4, k], jacobian[5, k] = dy * u, dy * v, dy
            target[0, k] = template[y, x]
    return jacobian, target


@compile_kernel
def _warp_image(image: ndarray, size: int, warp: ndarray, output: ndarray) -> None:
    """Sample the flat `image` bilinearly at the warped central pixels."""
    count, half, u = size - size // 4, size / 2, 1 / size - 0.75
    x_step, y_step, limit = float32(warp[0, 0]), float32(warp[1, 0]), float32(size - 1.001)
    one, stride = uintp(1), uintp(size)
    for i in range(count):
        v = u + i / half
        x_start = float32(half * (warp[0, 0] * u + warp[0, 1] * v + warp[0, 2] + 1) - 0.5)
        y_start = float32(half * (warp[1, 0] * u + warp[1, 1] * v + warp[1, 2] + 1) - 0.5)
        for j in range(count):
            x = min(max(x_start + float32(j) * x_step, float32(0)), limit)
            y = min(max(y_start + float32(j) * y_step, float32(0)), limit)
            column, row = np.int32(x), np.int32(y)
            k, x_fraction = uintp(row) * stride + uintp(column), x - float32(column)
            a, b = float32(image[k]), float32(image[k + one])
            c, d = float32(image[k + stride]), float32(image[k + stride + one])
            top, bottom = a + x_fraction * (b - a), c + x_fraction * (d - c)
            output[uintp(i * count + j)] = top + (y - float32(row)) * (bottom - top)


@compile_kernel
def _multiply_rows(first: ndarray, second: ndarray) -> ndarray:
    """`first @ second.T`, which in Numba would need SciPy's BLAS and its threads."""
    products = np.empty((len(first), len(second)))
    for i, j in np.ndindex(products.shape):
        total = float32(0)
        for k in range(uintp(first.shape[1])):
            total += first[i, k] * second[j, k]
        products[i, j] = total
    return products


@compile_kernel
def _solve_damped(hessian: ndarray, gradient: ndarray) -> ndarray:
    """Solve the damped normal equations by Gauss-Jordan elimination."""
    matrix, step, damping = hessian.copy(), gradient.copy(), 1.0
    for i in range(6):
        damping += DAMPING * hessian[i, i] / 6
    for i in range(6):
        matrix[i, i] += damping
    for i, j in np.ndindex(6, 6):
        if i != j:
            factor = matrix[j, i] / matrix[i, i]
            step[j] -= factor * step[i]
            for k in range(6):
                matrix[j, k] -= factor * matrix[i, k]
    for i in range(6):
        step[i] /= matrix[i, i]
    return step
