"""SIFT at any position and size, from the integral image of the orientation maps."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.gradients import ORIENTATION_BIN_COUNT
from patchguide.ops.integral import compute_cell_sums
from patchguide.ops.linalg import safe_sqrt
from patchguide.ops.symmetry import transform_grid

SPATIAL_BIN_COUNT = 4
SIFT_DIMENSION = SPATIAL_BIN_COUNT**2 * ORIENTATION_BIN_COUNT


@dispatch_to_kernels(cpu="cpu_sift")
def compute_root_sift(
    table: Tensor, extent: Tensor, stride: int, centers: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute RootSIFT from 25 lookups a box. The arguments are those of `compute_cell_sums`.

    Returns:
        The descriptors (B, N, 128), ordered by row, column and orientation, which are zero for a
        flat box; and each box's mean gradient magnitude (B, N), in the table's units.
    """
    sums, areas = compute_cell_sums(table, extent, stride, centers, sizes, SPATIAL_BIN_COUNT)
    sums = sums.flatten(2)
    totals = sums.sum(2)
    return safe_sqrt(sums / totals.clamp_min(1)[..., None]), totals / areas


def get_sift_permutation(transform: int, device: torch.device) -> Tensor:
    """Return the indices (128,) that apply a flip or quarter turn to a descriptor."""
    indices = torch.arange(SIFT_DIMENSION, device=device)
    indices = indices.view(SPATIAL_BIN_COUNT, SPATIAL_BIN_COUNT, ORIENTATION_BIN_COUNT)
    # Each generator reflects orientation bin b to `axis` − b.
    for bit, axis in ((1, 4), (2, 0), (4, 2)):
        if transform & bit:
            indices = indices.flip(2).roll(axis + 1, 2)
    return transform_grid(indices.movedim(2, 0), transform).movedim(0, 2).flatten()
