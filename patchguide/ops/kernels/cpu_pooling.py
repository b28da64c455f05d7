"""Numba kernels for pooling and resampling maps."""

import numpy as np
from numpy import float32, ndarray, uintp
from torch import Tensor

from patchguide.ops.extrema import INVALID_VALUE, SCALE_COUNT
from patchguide.ops.kernels.jit import compile_kernel, compute_lane_maximum, to_array


def average_blocks(pixels: Tensor, stride: int) -> Tensor:
    means = pixels.new_empty(*pixels.shape[:2], *(size // stride for size in pixels.shape[2:]))
    _average_blocks(stride, to_array(pixels.flatten(0, 1)), to_array(means.flatten(0, 1)))
    return means


def compute_extrema(blocks: Tensor, block_counts: Tensor) -> Tensor:
    extrema = blocks.new_full((len(blocks), SCALE_COUNT, 4, blocks.shape[1]), INVALID_VALUE)
    _find_extrema(*map(to_array, (blocks, block_counts.long(), extrema)))
    return extrema.flatten(1)


def warp_to_density(density: Tensor, points: Tensor) -> Tensor:
    warped = points.new_empty(len(density), *points.shape)
    _warp_points(*map(to_array, (density, points, warped)))
    return warped


def resize_patches(pixels: Tensor, corners: Tensor, sizes: Tensor, output_size: int) -> Tensor:
    sizes = sizes.expand(len(pixels), corners.shape[1])
    corners = corners.expand(len(pixels), -1, -1)
    patches = pixels.new_empty(*sizes.shape, pixels.shape[1], output_size, output_size)
    _resize_patches(*map(to_array, (pixels, corners, sizes, patches)))
    return patches


@compile_kernel
def _average_blocks(stride: int, planes: ndarray, means: ndarray) -> None:
    strip = np.empty(planes.shape[2], float32)
    for plane, row in np.ndindex(means.shape[:2]):
        strip[:] = 0
        for y in range(row * stride, (row + 1) * stride):
            for x in range(uintp(len(strip))):
                strip[x] += planes[plane, y, x]
        means[plane, row] = 0
        for offset in range(uintp(stride)):
            for x in range(uintp(means.shape[2])):
                means[plane, row, x] += strip[x * uintp(stride) + offset] * float32(1 / stride**2)


@compile_kernel
def _find_range(values: ndarray, count: int, output: ndarray) -> None:
    """Store the maximum and negated minimum of `values[:count]`, which is modified in place."""
    values[count : count + 32] = values[0]
    for sign in range(2):
        maximum = values[0]
        for start in range(0, count, 32):
            maximum = max(maximum, compute_lane_maximum(values, start))
        output[sign] = maximum
        for i in range(uintp(count + 32)):
            values[i] = -values[i]


@compile_kernel
def _find_extrema(blocks: ndarray, block_counts: ndarray, extrema: ndarray) -> None:
    boxes, pooled = np.empty(blocks.shape[2:], float32), np.empty(blocks.shape[2:], float32)
    values = np.empty(boxes.size + 32, float32)
    for image, channel in np.ndindex(blocks.shape[:2]):
        width, height = block_counts[image, 0], block_counts[image, 1]
        source = blocks[image, channel]
        for scale in range(extrema.shape[1]):
            size, half = uintp(1 << scale), uintp((1 << scale) // 2)
            width, height = width - int(np.intp(half)), height - int(np.intp(half))
            if min(width, height) < 1:
                break
            for y in range(uintp(height)):
                for x in range(uintp(width)):
                    top = source[y, x] + source[y, x + half]
                    bottom = source[y + half, x] + source[y + half, x + half]
                    boxes[y, x] = float32(0.25) * (top + bottom)
                for x in range(uintp(width)):
                    values[y * uintp(width) + x] = boxes[y, x]
            _find_range(values, width * height, extrema[image, scale, :2, channel])
            inner_width, inner_height = width - (2 << scale), height - (2 << scale)
            if min(inner_width, inner_height) > 0:
                for y in range(uintp(inner_height)):
                    for x in range(uintp(inner_width)):
                        surround = boxes[y, x + size] + boxes[y + size + size, x + size]
                        surround += boxes[y + size, x] + boxes[y + size, x + size + size]
                        center = boxes[y + size, x + size]
                        values[y * uintp(inner_width) + x] = center - float32(0.25) * surround
                _find_range(values, inner_width * inner_height, extrema[image, scale, 2:, channel])
            boxes, pooled = pooled, boxes
            source = pooled


@compile_kernel
def _invert_cdf(cdfs: ndarray, row: int, quantile: float32) -> tuple[int, float32]:
    """Return the cell and position of `quantile`, where `cdfs[row]` starts with zero."""
    cell_count = cdfs.shape[1] - 1
    target, cell = quantile * cdfs[row, cell_count], 0
    for i in range(1, cell_count):
        cell += cdfs[row, i] <= target
    fraction = (target - cdfs[row, cell]) / (cdfs[row, cell + 1] - cdfs[row, cell])
    return cell, (float32(cell) + fraction) / float32(cell_count)


@compile_kernel
def _warp_points(densities: ndarray, points: ndarray, warped: ndarray) -> None:
    size = densities.shape[1]
    # One row for each conditional distribution, and a last one for the marginal.
    cdfs = np.zeros((size + 1, size + 1), float32)
    for image, density in enumerate(densities):
        for y in range(size):
            for x in range(size):
                cdfs[y, x + 1] = cdfs[y, x] + density[y, x]
            cdfs[size, y + 1] = cdfs[size, y] + cdfs[y, size]
        for point in range(len(points)):
            row, warped[image, point, 1] = _invert_cdf(cdfs, size, points[point, 1])
            warped[image, point, 0] = _invert_cdf(cdfs, row, points[point, 0])[1]


@compile_kernel
def _resize_patches(pixels: ndarray, corners: ndarray, sizes: ndarray, patches: ndarray) -> None:
    _, channel_count, height, width = pixels.shape
    output_size, max_size = patches.shape[3], sizes.max() if sizes.size else 0
    table = np.zeros((max(height, max_size) + 1, max(width, max_size) + 1))
    starts, stops = np.empty(output_size, uintp), np.empty(output_size, uintp)
    inverse_widths = np.empty(output_size)
    for image, channel in np.ndindex(len(pixels), channel_count):
        for row in range(table.shape[0] - 1):
            row_sum = 0.0
            for column in range(table.shape[1] - 1):
                row_sum += pixels[image, channel, min(row, height - 1), min(column, width - 1)]
                table[row + 1, column + 1] = table[row, column + 1] + row_sum
        for patch in range(sizes.shape[1]):
            size = sizes[image, patch]
            x, y = uintp(corners[image, patch, 0]), uintp(corners[image, patch, 1])
            for i in range(output_size):
                starts[i], stops[i] = i * size // output_size, -(-(i + 1) * size // output_size)
                inverse_widths[i] = 1 / (stops[i] - starts[i])
            for i in range(output_size):
                y0, y1 = y + starts[i], y + stops[i]
                for j in range(output_size):
                    x0, x1 = x + starts[j], x + stops[j]
                    total = table[y1, x1] - table[y1, x0] - table[y0, x1] + table[y0, x0]
                    mean = total * inverse_widths[i] * inverse_widths[j]
                    patches[image, patch, channel, i, j] = mean
