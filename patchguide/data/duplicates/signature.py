"""What duplicate detection keeps of an image: a digest, and a pyramid of band-pass detail."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray, uintp

from patchguide.data.duplicates.digest import compute_digest
from patchguide.ops.kernels.jit import compile_kernel

THUMBNAIL_SIZE = 64
PYRAMID_LENGTH = 64**2 + 32**2 + 16**2
DETAIL_SCALE = 32
"""The pyramid is stored as int8, in these units for each standard deviation."""


class ImageSignature(NamedTuple):
    """A `digest` of the pixels, the flat int8 `pyramid`, and the root of the image's area."""

    digest: bytes
    pyramid: ndarray
    size: float


def compute_signature(pixels: ndarray) -> ImageSignature:
    """Summarize the result of `to_canonical_array`."""
    pyramid = np.empty(PYRAMID_LENGTH, np.int8)
    _fill_pyramid(_resize_to_thumbnail(pixels), pyramid)
    return ImageSignature(compute_digest(pixels), pyramid, math.sqrt(pixels[0].size))


@compile_kernel
def _resize_to_thumbnail(pixels: ndarray) -> ndarray:
    """Sum the channels, and resize by area averaging with fractional pixel weights."""
    channel_count, height, width = pixels.shape
    size = THUMBNAIL_SIZE
    rows, thumbnail = np.zeros((size, width), float32), np.zeros((size, size), float32)
    for i in range(size):
        start, stop = i * height / size, (i + 1) * height / size
        for y in range(int(start), min(math.ceil(stop), height)):
            weight = float32(min(y + 1, stop) - max(y, start))
            for channel in range(channel_count):
                for x in range(uintp(width)):
                    rows[i, x] += weight * float32(pixels[channel, y, x])
    for j in range(size):
        start, stop = j * width / size, (j + 1) * width / size
        for column in range(int(start), min(math.ceil(stop), width)):
            weight = float32(min(column + 1, stop) - max(column, start))
            for i in range(size):
                thumbnail[i, j] += weight * rows[i, uintp(column)]
    return thumbnail


@compile_kernel
def _blur_image(image: ndarray, pass_count: int) -> ndarray:
    """Apply the binomial filter [1, 2, 1] / 4 along both axes, with a replicated edge."""
    size, result, rows = len(image), image.copy(), np.empty(len(image) + 2, float32)
    source = np.empty_like(image)
    for _ in range(pass_count):
        source, result = result, source
        for y in range(size):
            above, below = uintp(max(y - 1, 0)), uintp(min(y + 1, size - 1))
            for x in range(uintp(size)):
                rows[x + uintp(1)] = source[above, x] + source[below, x] + float32(2) * source[y, x]
            rows[0], rows[size + 1] = rows[1], rows[size]
            for x in range(uintp(size)):
                total = rows[x] + rows[x + uintp(2)] + float32(2) * rows[x + uintp(1)]
                result[y, x] = total * float32(1 / 16)
    return result


@compile_kernel
def _fill_pyramid(thumbnail: ndarray, pyramid: ndarray) -> None:
    """Store band-pass images of 64, 32 and 16 pixels, each divided by its local contrast."""
    image, offset = thumbnail, 0
    noise_floor = float32(1e-5) * np.abs(thumbnail).sum() / thumbnail.size + float32(1e-20)
    for _ in range(3):
        size, smooth = len(image), _blur_image(image, 1)
        detail = smooth - _blur_image(smooth, 4)
        contrast = _blur_image(np.abs(detail), 6)
        min_contrast = float32(0.3) * contrast.sum() / contrast.size + noise_floor
        for y in range(uintp(size)):
            for x in range(uintp(size)):
                value = DETAIL_SCALE * detail[y, x] / (contrast[y, x] + min_contrast)
                pyramid[uintp(offset) + y * uintp(size) + x] = min(max(value, -127), 127)
        image, offset = np.empty((size // 2, size // 2), float32), offset + size * size
        for y, x in np.ndindex(image.shape):
            top = smooth[2 * y, 2 * x] + smooth[2 * y, 2 * x + 1]
            image[y, x] = (top + smooth[2 * y + 1, 2 * x] + smooth[2 * y + 1, 2 * x + 1]) / 4
