"""A digest that is equal for equal images, however their pixels are stored."""

import numpy as np
import torch
import xxhash
from torch import Tensor

from patchguide.ops.color import to_float


def to_canonical_array(image: Tensor) -> np.ndarray:
    """Return (C, H, W) as uint8 if its values are those of an 8-bit image, and otherwise float32.

    A gray image that is stored as RGB keeps one channel.
    """
    image = image.detach().cpu()
    pixels = (image if image.dtype == torch.uint8 else to_float(image)).numpy()
    # The strided test rejects most images cheaply.
    if pixels.dtype != np.uint8 and _is_8_bit(pixels[:, ::16]) and _is_8_bit(pixels):
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if is_gray_as_rgb(pixels):
        pixels = pixels[:1]
    return np.ascontiguousarray(pixels)


def is_gray_as_rgb(pixels: np.ndarray) -> bool:
    """Return whether (C, H, W) has several channels, all equal."""
    # The comparison of a few rows rejects most color images cheaply.
    return len(pixels) > 1 and all((v[1:] == v[0]).all() for v in (pixels[:, ::16], pixels))


def compute_digest(pixels: np.ndarray) -> bytes:
    """Hash the result of `to_canonical_array` to 8 bytes."""
    digest = xxhash.xxh3_64(pixels.data)
    digest.update(repr(pixels.shape).encode())
    return digest.digest()


def _is_8_bit(pixels: np.ndarray) -> bool:
    levels = pixels * 255
    return bool(np.abs(levels - np.rint(levels.clip(0, 255))).max() < 1e-3)
