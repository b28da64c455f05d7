"""Cropping, padding, pooling and warping."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.indexing import batched_gather


def crop_or_pad(pixels: Tensor, height: int, width: int) -> Tensor:
    """Crop (B, C, H, W) at the bottom and right, or replicate its edge there."""
    pixels = pixels[..., :height, :width]
    padding = 0, width - pixels.shape[3], 0, height - pixels.shape[2]
    return F.pad(pixels, padding, mode="replicate") if any(padding) else pixels


def pool_blocks(maps: Tensor, stride: int) -> Tensor:
    """Sum the complete blocks of (B, C, H, W), as (B, C, H // stride, W // stride)."""
    row_count, column_count = maps.shape[2] // stride, maps.shape[3] // stride
    maps = maps[:, :, : row_count * stride, : column_count * stride]
    return maps.unflatten(3, (column_count, stride)).unflatten(2, (row_count, stride)).sum((3, 5))


def create_cell_centers(grid_size: int, device: torch.device) -> Tensor:
    """Return the (x, y) centers (grid_size², 2) of a grid over [0, 1]², in row-major order."""
    steps = (torch.arange(grid_size, device=device) + 0.5) / grid_size
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).flatten(0, 1)


@dispatch_to_kernels(cpu="cpu_pooling")
def warp_to_density(density: Tensor, points: Tensor) -> Tensor:
    """Inverse transform sampling: y by the marginal of `density`, then x by its row's conditional.

    Args:
        density: (B, n, n), positive and constant within each cell.
        points: (N, 2) as (x, y), uniform in [0, 1)².

    Returns:
        (B, N, 2) points in [0, 1]².
    """
    row_cdf = density.cumsum(2)
    marginal = row_cdf[:, None, :, -1]
    rows, y = _invert_cdf(marginal, marginal.cumsum(2), points[None, :, 1])
    conditional = batched_gather(density, rows), batched_gather(row_cdf, rows)
    return torch.stack([_invert_cdf(*conditional, points[None, :, 0])[1], y], 2)


def _invert_cdf(masses: Tensor, cdf: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cell index and position in [0, 1] of `quantiles` (1, N) of `masses` (B, N, n)."""
    covered = ((quantiles[..., None] * cdf[..., -1:] - cdf) / masses + 1).clamp(0, 1).sum(2)
    return covered.long().clamp_max(masses.shape[2] - 1), covered / masses.shape[2]
