"""Matrix products and elementwise helpers."""

import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.precision import EPSILON


@dispatch_to_kernels(cpu="cpu_linear")
def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`, for `inputs` (..., D), `weight` (K, D) and `bias` (K,)."""
    return F.linear(inputs, weight, bias)


def safe_sqrt(values: Tensor) -> Tensor:
    """The square root of `values` ≥ 0, with a finite gradient at zero."""
    return values * values.clamp_min(EPSILON).rsqrt()


def center_kernel_(kernel: Tensor) -> Tensor:
    """Double-center the symmetric `kernel` (N, N) in place, and return its row means (N,)."""
    means = kernel.mean(1)
    kernel.sub_(means).sub_(means[:, None] - means.mean())
    return means


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average `values` (B, N, D) with `weights` (B, N), as (B, D)."""
    fractions = weights / weights.sum(1, keepdim=True).clamp_min(EPSILON)
    return (fractions[:, None] @ values)[:, 0]
