"""A Numba kernel for contrast-normalized pixel patches."""

import math
from typing import Any

import numpy as np
from numpy import float32, ndarray, uintp
from torch import Tensor

from patchguide.ops import texture
from patchguide.ops.kernels.jit import compile_kernel, to_array


def gather_normalized_patches(
    pyramid: Tensor,
    extent: Tensor,
    centers: Tensor,
    sizes: Tensor,
    height: int,
    width: int,
    side: int,
    level_count: int,
) -> tuple[Tensor, Tensor]:
    centers = centers.expand(len(pyramid), -1, -1)
    shape, channel_count = centers.shape[:2], pyramid.shape[1]
    invariants = pyramid.new_empty(*shape, channel_count + 1)
    values = pyramid.new_empty(*shape, channel_count * side**2)
    # A tuple's length is part of its type, so the loops over a patch are unrolled.
    constants = (0,) * side, (0,) * channel_count, height, width, level_count
    scales = texture.CONTRAST_KNEE, texture.COLOR_SCALE, texture.LEVEL_SCALE
    tensors = pyramid, extent, centers, sizes.expand(shape), invariants, values
    _gather_patches(*constants, *map(float32, scales), *map(to_array, tensors))
    return invariants, values


@compile_kernel
def _gather_patches(
    side_tuple: Any,
    channel_tuple: Any,
    height: int,
    width: int,
    level_count: int,
    contrast_knee: float32,
    color_scale: float32,
    level_scale: float32,
    pyramid: ndarray,
    extent: ndarray,
    centers: ndarray,
    sizes: ndarray,
    invariants: ndarray,
    values: ndarray,
) -> None:
    side, channel_count = len(side_tuple), len(channel_tuple)
    area, shift = side * side, float32(0.5 - side / 2)
    offsets, thresholds = np.zeros(level_count, np.intp), np.empty(level_count, float32)
    for level in range(1, level_count):
        offsets[level] = offsets[level - 1] + (height >> level - 1) * (width >> level - 1)
        thresholds[level] = side * 2 ** (level - 0.5)
    norms = np.empty(sizes.shape[1], float32)
    for image in range(len(pyramid)):
        max_x, max_y = min(int(extent[image, 0]), width), min(int(extent[image, 1]), height)
        for patch in range(uintp(len(norms))):
            level = 0
            for candidate in range(1, level_count):
                level += sizes[image, patch] > thresholds[uintp(candidate)]
            scale, row_length = float32(1) / float32(1 << level), width >> level
            x = max(min(int(centers[image, patch, 0] * scale + shift), (max_x >> level) - side), 0)
            y = max(min(int(centers[image, patch, 1] * scale + shift), (max_y >> level) - side), 0)
            start, squares = offsets[uintp(level)] + y * row_length + x, float32(0)
            for channel in range(channel_count):
                total = float32(0)
                for i in range(side):
                    for j in range(side):
                        value = pyramid[image, channel, uintp(start + i * row_length + j)]
                        values[image, patch, channel * area + i * side + j] = value
                        total += value
                mean = total * float32(1 / area)
                invariants[image, patch, channel] = color_scale * mean
                for i in range(channel * area, (channel + 1) * area):
                    values[image, patch, i] -= mean
                    squares += values[image, patch, i] * values[image, patch, i]
            invariants[image, patch, channel_count] = level_scale * float32(level)
            norms[patch] = math.sqrt(squares) + float32(1e-6)
        for patch in range(uintp(len(norms))):
            gain = math.log(float32(1) + norms[patch] / contrast_knee) / norms[patch]
            for i in range(channel_count * area):
                values[image, patch, i] *= gain
