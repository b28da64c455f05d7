"""Contrast-normalized pixel patches from an image pyramid."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.linalg import safe_sqrt

CONTRAST_KNEE = 0.015
"""A patch's norm n becomes log(1 + n / `CONTRAST_KNEE`)."""
COLOR_SCALE, LEVEL_SCALE = 4.0, 1.0


@dispatch_to_kernels(cpu="cpu_texture")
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
    """Read each patch from the level nearest its size, moved inside its image.

    Args:
        pyramid: (B, C, T), the flattened levels one after another. Each halves the one before.
        extent: (B, 2), each image's width and height.
        centers: (B, N, 2) as (x, y), in the pixels of level 0.
        sizes: (B, N), in the same pixels.
        height: of level 0.
        width: of level 0. The last level is at least `side` high and wide.
        side: the patch size in its level's pixels.
        level_count: the number of levels.

    Returns:
        The scaled channel means and level (B, N, C + 1), and the centered, normalized pixels
        (B, N, C × side²).
    """
    levels, offsets = torch.zeros_like(sizes), torch.zeros_like(sizes).long()
    for level in range(level_count - 1):
        is_coarser = sizes > side * 2 ** (level + 0.5)
        levels = levels + is_coarser
        offsets = offsets + is_coarser * ((height >> level) * (width >> level))
    scales = torch.exp2(-levels)[..., None]
    max_corners = ((extent[:, None] * scales).floor() - side).clamp_min(0)
    corners = (centers * scales + (0.5 - side / 2)).floor().clamp_min(0).minimum(max_corners).long()
    steps, row_lengths = torch.arange(side, device=pyramid.device), (width * scales).long()
    rows = offsets[..., None] + (corners[..., 1:] + steps) * row_lengths
    indices = rows[..., None] + (corners[..., :1] + steps)[..., None, :]
    pixels = pyramid.gather(2, indices.flatten(1)[:, None].expand(-1, pyramid.shape[1], -1))
    pixels = pixels.unflatten(2, (-1, side**2)).transpose(1, 2)
    means = pixels.mean(3, keepdim=True)
    centered = (pixels - means).flatten(2)
    norms = safe_sqrt(centered.square().sum(2, keepdim=True)) + 1e-6
    invariants = torch.cat([COLOR_SCALE * means[..., 0], LEVEL_SCALE * levels[..., None]], 2)
    return invariants, centered * (torch.log1p(norms / CONTRAST_KNEE) / norms)
