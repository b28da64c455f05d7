"""Batched gathering, counting and sampling."""

from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.precision import EPSILON


def batched_gather(values: Tensor, indices: Tensor) -> Tensor:
    """Select the rows `indices` (B, M) from each item of `values` (B, N, D), as (B, M, D)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def batched_bincount(indices: Tensor, bin_count: int, weights: Tensor | None = None) -> Tensor:
    """Count or sum `weights` (..., N) by `indices` (..., N), as (..., bin_count)."""
    weights = torch.ones_like(indices, dtype=torch.float32) if weights is None else weights
    counts = weights.new_zeros(*weights.shape[:-1], bin_count)
    return counts.scatter_add_(-1, indices.expand_as(weights), weights)


def concatenate(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, without copying a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def sample_uniform(seed: int, *shape: int) -> Tensor:
    """Seeded values in [0, 1), drawn on the host so that every device gets the same ones."""
    return torch.rand(shape, generator=torch.Generator("cpu").manual_seed(seed), device="cpu")


def sample_systematic(weights: Tensor, count: int, offset: Tensor | float = 0.5) -> Tensor:
    """Systematic sampling: index i appears within one of `count` × its normalized weight times.

    Args:
        weights: (B, N), not negative.
        count: the number of indices to draw from each row.
        offset: the position of the first draw within its stratum, in [0, 1).

    Returns:
        (B, count) ascending indices.
    """
    # Integer cumulative sums are exact, and deterministic on CUDA.
    quantized = weights / weights.amax(1, keepdim=True).clamp_min(EPSILON) * 2**24
    cumulative = quantized.long().cumsum(1)
    fractions = (torch.arange(count, device=weights.device) + offset) / count
    targets = (fractions * cumulative[:, -1:]).long().minimum(cumulative[:, -1:] - 1)
    return torch.searchsorted(cumulative, targets, right=True)


def to_device_tensor(values: Sequence[object], device: torch.device) -> Tensor:
    """Copy Python numbers to `device`, without waiting for the work that is queued on it."""
    return torch.tensor(values, device="cpu").to(device, non_blocking=True)


@dispatch_to_kernels(cpu="cpu_assignment")
def find_smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` smallest of `values` (..., K) in ascending order, and their indices."""
    smallest, indices = values.topk(count, largest=False)
    return smallest, indices
