"""Pixel types and color spaces."""

from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.geometry import pool_blocks

LUMA_WEIGHTS, EQUAL_WEIGHTS = (0.299, 0.587, 0.114), (1 / 3, 1 / 3, 1 / 3)


def to_float(pixels: Tensor) -> Tensor:
    """Convert to float32, dividing integers by the maximum of their dtype."""
    if pixels.is_floating_point() or pixels.dtype == torch.bool:
        return pixels.float()
    return pixels.float().div_(torch.iinfo(pixels.dtype).max)


def to_grayscale(pixels: Tensor, weights: Sequence[float] = LUMA_WEIGHTS) -> Tensor:
    """Convert (..., 1 or 3, H, W) to (..., 1, H, W), with channel `weights` that sum to one."""
    if pixels.shape[-3] == 1:
        return pixels
    red, green, blue = pixels.split(1, dim=-3)
    # Relative to green, so that a gray image stored as RGB converts exactly.
    return green.add(red - green, alpha=weights[0]).add(blue - green, alpha=weights[2])


@dispatch_to_kernels(cpu="cpu_pooling")
def average_blocks(pixels: Tensor, stride: int) -> Tensor:
    """Average the complete blocks of (B, C, H, W), as (B, C, H // stride, W // stride)."""
    return pool_blocks(pixels, stride) / stride**2


def to_opponent_colors(pixels: Tensor) -> Tensor:
    """Convert (B, 1 or 3, H, W) to brightness and, in color, red − green and yellow − blue.

    Brightness is halved, so that each channel varies about as much as a SIFT component.
    """
    if pixels.shape[1] == 1:
        return 0.5 * pixels
    red, green, blue = pixels.split(1, dim=1)
    return torch.cat([0.5 * to_grayscale(pixels), red - green, 0.5 * (red + green) - blue], 1)
