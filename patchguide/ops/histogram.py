"""Binning on a regular grid."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels


@dispatch_to_kernels(cpu="cpu_histogram")
def compute_bin_indices(
    values: Tensor, lower_edges: Tensor, bin_widths: Tensor, bin_count: int
) -> Tensor:
    """Return the flat grid index (B, N) of `values` (B, N, D), clipped to the grid.

    Each dimension has `bin_count` bins, from `lower_edges` (D,) in steps of `bin_widths` (D,).
    The first dimension varies slowest.
    """
    steps = ((values - lower_edges) / bin_widths).floor().clamp(0, bin_count - 1).long()
    exponents = torch.arange(values.shape[2] - 1, -1, -1, device=values.device)
    return (steps * bin_count**exponents).sum(2)


@dispatch_to_kernels(cpu="cpu_histogram")
def count_sparse_bins(bin_indices: Tensor, weights: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Sum `weights` (B, N) by `bin_indices` (B, N), which are below `length`.

    Returns:
        The sorted (row, bin) coordinates (2, M) of the nonzero sums, and those sums (M,) divided
        by their row's total.
    """
    offsets = torch.arange(len(weights), device=weights.device)[:, None] * length
    keys, slots = (bin_indices + offsets).flatten().unique(return_inverse=True)
    counts = weights.new_zeros(len(keys)).scatter_add_(0, slots, weights.flatten())
    nonzero = counts.detach().nonzero()[:, 0]
    rows = keys[nonzero] // length
    return torch.stack([rows, keys[nonzero] % length]), counts[nonzero] / weights.sum(1)[rows]
