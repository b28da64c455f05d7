"""Extrema of box averages and of their center-surround differences."""

from collections.abc import Iterator

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.geometry import crop_or_pad

SCALE_COUNT = 3
"""Boxes are 1, 2 and 4 blocks wide."""
EXTREMA_PER_CHANNEL = 4 * SCALE_COUNT
INVALID_VALUE = -10.0
"""Stands for a box that does not fit in the image. It is below any valid value."""


@dispatch_to_kernels(cpu="cpu_pooling")
def compute_extrema(blocks: Tensor, block_counts: Tensor) -> Tensor:
    """Take the maximum and the negated minimum of each map, over boxes that start at every block.

    Args:
        blocks: (B, C, H, W) maps.
        block_counts: (B, 2), the number of valid columns and rows of each image.

    Returns:
        (B, 12 C), ordered by scale, box average or center-surround, sign and channel.
    """
    return torch.cat([maps.amax((2, 3)) for maps, _ in _iter_maps(blocks, block_counts)], 1)


def locate_extrema(blocks: Tensor, block_counts: Tensor) -> Tensor:
    """Return the (x, y) centers (B, 12 C, 2) of the boxes of `compute_extrema`, in blocks."""
    positions = []
    for maps, offset in _iter_maps(blocks, block_counts):
        indices, column_count = maps.flatten(2).argmax(2), maps.shape[3]
        positions.append(torch.stack([indices % column_count, indices // column_count], 2) + offset)
    return torch.cat(positions, 1)


def _iter_maps(blocks: Tensor, block_counts: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Yield maps (B, C, rows, columns), each with the center of its first box."""
    height, width = (max(size, 3 * 2 ** (SCALE_COUNT - 1)) for size in blocks.shape[2:])
    y, x = (torch.arange(size, device=blocks.device) for size in (height, width))
    is_valid = (x < block_counts[:, :1])[:, None] & (y < block_counts[:, 1:])[..., None]
    # NaN propagates to every box that leaves the image.
    boxes = crop_or_pad(blocks, height, width).where(is_valid[:, None], torch.nan)
    for size in (2**scale for scale in range(SCALE_COUNT)):
        if half := size // 2:
            boxes = boxes[:, :, half:] + boxes[:, :, :-half]
            boxes = 0.25 * (boxes[..., half:] + boxes[..., :-half])
        inner, before, after = slice(size, -size), slice(None, -2 * size), slice(2 * size, None)
        surround = boxes[:, :, before, inner] + boxes[:, :, after, inner]
        surround = surround + boxes[:, :, inner, before] + boxes[:, :, inner, after]
        center_surround = boxes[:, :, inner, inner] - 0.25 * surround
        for maps, offset in ((boxes, size / 2), (center_surround, 1.5 * size)):
            yield maps.nan_to_num(INVALID_VALUE), offset
            yield (-maps).nan_to_num(INVALID_VALUE), offset
