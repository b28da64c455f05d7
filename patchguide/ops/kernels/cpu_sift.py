"""Numba kernels for orientation maps and lookups in integral images."""

import math

import numpy as np
import torch
from numpy import float32, int32, ndarray, uintp
from torch import Tensor

from patchguide.ops.gradients import MIN_GRADIENT_MAGNITUDE, QUANTIZATION_LEVELS
from patchguide.ops.kernels.jit import (
    accumulate_bins,
    add_float_pair,
    compile_kernel,
    store_box_sum,
    to_array,
)


def compute_orientation_integral(gray: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    image_count, _, height, width = gray.shape
    shape = image_count, height // stride + 1, width // stride + 1, 8
    table, units = gray.new_empty(shape, dtype=torch.int32), gray.new_empty(image_count)
    limits = MIN_GRADIENT_MAGNITUDE, QUANTIZATION_LEVELS
    _integrate_orientations(
        to_array(gray[:, 0]), stride, *limits, to_array(table.flatten(2)), to_array(units)
    )
    return table, units


def compute_root_sift(
    table: Tensor, extent: Tensor, stride: int, centers: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    centers = centers.expand(len(table), -1, -1)
    descriptors = centers.new_empty(*centers.shape[:2], 128)
    magnitudes = centers.new_empty(centers.shape[:2])
    tensors = table, extent, centers, sizes.expand(*centers.shape[:2], -1), descriptors, magnitudes
    _look_up_sift(stride, *map(to_array, tensors))
    return descriptors, magnitudes


def compute_box_means(
    table: Tensor, extent: Tensor, stride: int, centers: Tensor, sizes: Tensor
) -> Tensor:
    centers = centers.expand(len(table), -1, -1)
    means = centers.new_empty(*centers.shape[:2], table.shape[3])
    tensors = table, extent, centers, sizes.expand(*centers.shape[:2], -1), means
    _look_up_means(stride, *map(to_array, tensors))
    return means


@compile_kernel
def _compute_row_differences(image: ndarray, row: int, dx: ndarray, dy: ndarray) -> None:
    height, width = image.shape
    above, current, below = image[max(row - 1, 0)], image[row], image[min(row + 1, height - 1)]
    for x in range(uintp(width)):
        dy[x] = below[x] - above[x]
    for x in range(uintp(max(width - 2, 0))):
        dx[x + uintp(1)] = current[x + uintp(2)] - current[x]
    dx[0] = current[min(1, width - 1)] - current[0]
    dx[width - 1] = current[width - 1] - current[max(width - 2, 0)]


@compile_kernel
def _split_gradients(
    dx: ndarray, dy: ndarray, scale: float32, offsets: ndarray, slots: ndarray, weights: ndarray
) -> None:
    """Compute each pixel's lower bin in its block, and its weights for that bin and the next."""
    for x in range(uintp(len(dx))):
        abs_x, abs_y = abs(dx[x]), abs(dy[x])
        ratio = min(abs_x, abs_y) / max(max(abs_x, abs_y), float32(1e-20))
        # A minimax polynomial for atan(ratio) × 4 / π on [0, 1], within 2e-5. It vectorizes.
        square = ratio * ratio
        angle = float32(-0.1083940) + square * float32(0.0265281)
        angle = float32(-0.4205504) + square * (float32(0.2293627) + square * angle)
        angle = ratio * (float32(1.2730689) + square * angle)
        angle = float32(2) - angle if abs_y > abs_x else angle
        angle = float32(4) - angle if dx[x] < 0 else angle
        angle = float32(4) - angle if dy[x] < 0 else float32(4) + angle
        magnitude = math.sqrt(abs_x * abs_x + abs_y * abs_y) * scale
        slots[x] = offsets[x] + (int32(angle) & 7)
        upper = (angle - float32(int32(angle))) * magnitude
        weights[uintp(2) * x], weights[uintp(2) * x + uintp(1)] = magnitude - upper, upper


@compile_kernel
def _integrate_orientations(
    images: ndarray,
    stride: int,
    min_magnitude: float,
    level_count: int,
    tables: ndarray,
    units: ndarray,
) -> None:
    _, height, width = images.shape
    block_count = width // stride
    dx, dy = np.empty(width, float32), np.empty(width, float32)
    slots, offsets = np.empty(width, np.uint32), (np.arange(width) // stride * 8).astype(int32)
    # Each entry is a pair, for a bin and for the next, so that a pixel is one vector addition.
    weights, pairs = np.empty(2 * width, float32), np.empty(16 * block_count, float32)
    row_sums = np.zeros(8 * block_count + 8, int32)
    for index, image in enumerate(images):
        # Non-negative floats are ordered like their bit patterns, whose maximum vectorizes.
        max_bits = int32(0)
        for row in range(height):
            _compute_row_differences(image, row, dx, dy)
            for x in range(uintp(width)):
                bits = float32(dx[x] * dx[x] + dy[x] * dy[x]).view(int32)
                max_bits = int32(max(int32(max_bits), int32(bits)))
        unit = max(math.sqrt(int32(max_bits).view(float32)), min_magnitude) / level_count
        units[index] = unit / 2
        tables[index, 0] = 0
        for block_row in range(height // stride):
            pairs[:] = 0
            for row in range(block_row * stride, (block_row + 1) * stride):
                _compute_row_differences(image, row, dx, dy)
                _split_gradients(dx, dy, float32(1 / unit), offsets, slots, weights)
                for x in range(uintp(block_count * stride)):
                    add_float_pair(pairs, 2 * slots[x], weights, 2 * x)
            for block in range(block_count):
                accumulate_bins(row_sums, 8 * block, pairs, 16 * block)
            previous, current = tables[index, block_row], tables[index, block_row + 1]
            for x in range(uintp(len(row_sums))):
                current[x] = previous[x] + row_sums[x]


@compile_kernel
def _snap_edge(center: float32, size: float32, cut: float32, scale: float32, limit: int) -> int:
    return min(max(int(center * scale + float32(0.501) + size * (cut * scale)), 0), limit)


@compile_kernel
def _look_up_sift(
    stride: int,
    tables: ndarray,
    extent: ndarray,
    centers: ndarray,
    sizes: ndarray,
    descriptors: ndarray,
    magnitudes: ndarray,
) -> None:
    scale, row_length = float32(1 / stride), 8 * tables.shape[2]
    columns, rows, sums = np.empty(5, np.intp), np.empty(5, np.intp), np.empty(128, float32)
    for index, table in enumerate(tables):
        max_x = min(int(extent[index, 0]) // stride, table.shape[1] - 1)
        max_y = min(int(extent[index, 1]) // stride, table.shape[0] - 1)
        for patch in range(centers.shape[1]):
            x, y = centers[index, patch, 0], centers[index, patch, 1]
            width, height = sizes[index, patch, 0], sizes[index, patch, -1]
            for i in range(5):
                cut = float32(i / 4 - 0.5)
                columns[i] = 8 * _snap_edge(x, width, cut, scale, max_x)
                rows[i] = row_length * _snap_edge(y, height, cut, scale, max_y)
            for i in range(4):
                for j in range(4):
                    start = 32 * i + 8 * j
                    store_box_sum(
                        sums, start, table, rows[i], rows[i + 1], columns[j], columns[j + 1]
                    )
            total = float32(0)
            for i in range(128):
                total += sums[i]
            area = float32((columns[4] - columns[0]) * (rows[4] - rows[0]) * stride**2)
            magnitudes[index, patch] = total / max(area / float32(8 * row_length), float32(1))
            inverse = float32(1) / max(total, float32(1))
            for i in range(128):
                descriptors[index, patch, i] = math.sqrt(sums[i] * inverse)


@compile_kernel
def _look_up_means(
    stride: int, tables: ndarray, extent: ndarray, centers: ndarray, sizes: ndarray, means: ndarray
) -> None:
    scale, half = float32(1 / stride), float32(0.5)
    for index, table in enumerate(tables):
        max_x = min(int(extent[index, 0]) // stride, table.shape[1] - 1)
        max_y = min(int(extent[index, 1]) // stride, table.shape[0] - 1)
        for patch in range(centers.shape[1]):
            x, y = centers[index, patch, 0], centers[index, patch, 1]
            width, height = sizes[index, patch, 0], sizes[index, patch, -1]
            x0 = uintp(_snap_edge(x, width, -half, scale, max_x))
            x1 = uintp(_snap_edge(x, width, half, scale, max_x))
            y0 = uintp(_snap_edge(y, height, -half, scale, max_y))
            y1 = uintp(_snap_edge(y, height, half, scale, max_y))
            inverse = float32(1) / max(float32((x1 - x0) * (y1 - y0)), float32(1))
            for c in range(table.shape[2]):
                total = table[y1, x1, c] - table[y1, x0, c] - table[y0, x1, c] + table[y0, x0, c]
                means[index, patch, c] = float32(int32(total)) * inverse
