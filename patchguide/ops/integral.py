"""Integral images, and sums over boxes at any position and size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.indexing import batched_gather


def compute_integral_image(maps: Tensor) -> Tensor:
    """Round `maps` (B, C, H, W) to integers, and accumulate them as (B, H + 1, W + 1, C).

    Integer sums are exact, so a flat region sums to zero wherever it lies. The int32 table may
    wrap around, which leaves differences correct. If `maps` requires a gradient, the table is
    float64 and passes it straight through the rounding.
    """
    maps = F.pad(maps, (1, 0, 1, 0)).permute(0, 2, 3, 1)
    if maps.requires_grad:
        integers = maps.detach().round().double() + (maps - maps.detach())
    else:
        integers = maps.round().int()
    return integers.cumsum(2, dtype=integers.dtype).cumsum(1, dtype=integers.dtype).contiguous()


def compute_cell_sums(
    table: Tensor, extent: Tensor, stride: int, centers: Tensor, sizes: Tensor, cell_count: int
) -> tuple[Tensor, Tensor]:
    """Divide boxes into cells and sum each. Cell edges snap to blocks and stay inside the image.

    Args:
        table: (B, H + 1, W + 1, C), the integral image of blocks of `stride` pixels.
        extent: (B, 2), each image's width and height in pixels.
        stride: the block size in pixels.
        centers: (B, N, 2) as (x, y), in pixels.
        sizes: (B, N, 1 or 2), the boxes' widths and heights.
        cell_count: the number of cells along each axis.

    Returns:
        The sums (B, N, cell_count, cell_count, C), and the boxes' areas (B, N) in pixels.
    """
    cuts = (torch.arange(cell_count + 1, device=centers.device) / cell_count - 0.5) / stride
    edges = centers[..., None] / stride + 0.501 + sizes[..., None] * cuts
    edges = edges.floor().clamp_min(0).minimum((extent / stride).floor()[:, None, :, None])
    width, height = (edges[..., -1] - edges[..., 0]).unbind(2)
    x, y = edges.long().unbind(2)
    indices = y[..., None] * table.shape[2] + x[..., None, :]
    corners = batched_gather(table.flatten(1, 2), indices.flatten(1))
    corners = corners.unflatten(1, indices.shape[1:])
    strips = corners[:, :, 1:] - corners[:, :, :-1]
    areas = (width * height * stride**2).clamp_min(1)
    return (strips[:, :, :, 1:] - strips[:, :, :, :-1]).to(centers.dtype), areas


@dispatch_to_kernels(cpu="cpu_sift")
def compute_box_means(
    table: Tensor, extent: Tensor, stride: int, centers: Tensor, sizes: Tensor
) -> Tensor:
    """Return the mean block value (B, N, C) in each box. See `compute_cell_sums`."""
    sums, areas = compute_cell_sums(table, extent, stride, centers, sizes, 1)
    return sums.flatten(2) * (stride**2 / areas)[..., None]
