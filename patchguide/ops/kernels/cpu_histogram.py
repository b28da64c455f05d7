"""Numba kernels for sparse histograms."""

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from patchguide.ops import histogram
from patchguide.ops.kernels.jit import compile_kernel, to_array

TILE_SIZE = 1024
MAX_BINS_PER_VALUE = 16
"""With more bins than this for each value, sorting is faster than counting into a dense array."""


def compute_bin_indices(
    values: Tensor, lower_edges: Tensor, bin_widths: Tensor, bin_count: int
) -> Tensor:
    indices = values.new_empty(values.shape[:2], dtype=torch.int64)
    lower_edges, bin_widths = (each.expand(values.shape[2]) for each in (lower_edges, bin_widths))
    _append_digits(bin_count, *map(to_array, (values.mT, lower_edges, 1 / bin_widths, indices)))
    return indices


def count_sparse_bins(bin_indices: Tensor, weights: Tensor, length: int) -> tuple[Tensor, Tensor]:
    if length > MAX_BINS_PER_VALUE * weights.shape[1]:
        return histogram.count_sparse_bins.__wrapped__(bin_indices, weights, length)  # type: ignore[attr-defined]
    coordinates, frequencies = _count_bins(
        to_array(bin_indices.expand_as(weights)), to_array(weights), length
    )
    return torch.from_numpy(coordinates), torch.from_numpy(frequencies)


@compile_kernel
def _append_digits(
    bin_count: int, values: ndarray, lower_edges: ndarray, scales: ndarray, indices: ndarray
) -> None:
    # Several digits fit exactly in a float32, whose arithmetic vectorizes better than int64's.
    digits, max_digit = np.empty(TILE_SIZE, float32), float32(bin_count - 1)
    group_size = max(1, int(24 / np.log2(bin_count + 0.01)))
    for image in range(len(values)):
        for start in range(0, values.shape[2], TILE_SIZE):
            count, offset = uintp(min(TILE_SIZE, values.shape[2] - start)), uintp(start)
            for first in range(0, values.shape[1], group_size):
                digits[:], base = 0, 1
                for dimension in range(first, min(first + group_size, values.shape[1])):
                    edge, scale, base = lower_edges[dimension], scales[dimension], base * bin_count
                    for i in range(count):
                        step = (values[image, dimension, offset + i] - edge) * scale
                        digit = np.floor(min(max(step, float32(0)), max_digit))
                        digits[i] = digits[i] * float32(bin_count) + digit
                for i in range(count):
                    previous = indices[image, offset + i] * base if first else 0
                    indices[image, offset + i] = previous + np.int32(digits[i])


@compile_kernel
def _count_bins(bin_indices: ndarray, weights: ndarray, length: int) -> tuple[ndarray, ndarray]:
    capacity = len(weights) * min(length, weights.shape[1]) + 1
    coordinates, frequencies = np.empty((2, capacity), np.int64), np.empty(capacity, float32)
    counts, size = np.zeros(length, float32), 0
    for image in range(len(weights)):
        for i in range(uintp(weights.shape[1])):
            counts[min(uintp(bin_indices[image, i]), uintp(length - 1))] += weights[image, i]
        start, total = size, counts.sum()
        for i in range(uintp(length)):
            # Writing unconditionally avoids a branch that cannot be predicted.
            coordinates[1, size], frequencies[size] = i, counts[i]
            size += counts[i] != 0
        counts[:] = 0
        coordinates[0, start:size] = image
        frequencies[start:size] /= total
    return coordinates[:, :size].copy(), frequencies[:size].copy()
