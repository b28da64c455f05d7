"""Filters for scale-space keypoint detection."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.linalg import linear

STRIP_WIDTH = 32


def gaussian_blur(maps: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Blur each channel of (B, C or 1, H, W) by its own σ, with a replicated edge.

    The horizontal pass multiplies strips by a banded matrix, and the vertical pass treats each
    column as a channel. Both vectorize, which a convolution of a few channels does not.
    """
    radius = math.ceil(3 * max(sigmas))
    inputs = torch.arange(-radius, STRIP_WIDTH + radius, device=maps.device)
    offsets = inputs - inputs[radius : radius + STRIP_WIDTH, None]
    exponents = (offsets / maps.new_tensor(sigmas)[:, None, None]).square() / -2
    # The lower bound keeps subnormal numbers out of the product.
    bands = exponents.clamp_min(-30).masked_fill(offsets.abs() > radius, -torch.inf).softmax(2)
    width = maps.shape[3]
    maps = F.pad(maps, (radius, radius + -width % STRIP_WIDTH, radius, radius), mode="replicate")
    strips = maps.transpose(0, 1).unfold(3, len(inputs), STRIP_WIDTH).contiguous()
    pairs = zip(strips.expand(len(sigmas), -1, -1, -1, -1), bands, strict=True)
    columns = torch.stack([linear(*pair) for pair in pairs], 2).flatten(2)[:, :, None]
    kernels = bands[:, 0, : 2 * radius + 1].repeat_interleave(columns.shape[3] // len(sigmas), 0)
    maps = F.conv2d(columns.permute(0, 3, 1, 2), kernels[:, None, :, None], groups=len(kernels))
    return maps[..., 0].unflatten(1, (len(sigmas), -1)).mT[..., :width]


def max_pool_3x3(maps: Tensor) -> Tensor:
    """Separable 3 × 3 max pooling with stride 1, which is much faster than `max_pool2d`."""
    for _ in range(2):
        maxima = maps.clone()
        maxima[..., 1:].clamp_min_(maps[..., :-1])
        maxima[..., :-1].clamp_min_(maps[..., 1:])
        maps = maxima.mT
    return maps


def compute_hessian(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the xx, yy and xy second differences of (B, C, H, W)."""
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 2:] - padded[..., :-2]
    return (
        (padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]).sub_(maps, alpha=2),
        (padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]).sub_(maps, alpha=2),
        (dx[..., 2:, :] - dx[..., :-2, :]).div_(4),
    )
