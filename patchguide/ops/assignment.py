"""Assignment of points to clusters, and each cluster's sufficient statistics."""

import torch
from torch import Tensor

from patchguide.ops.dispatch import dispatch_to_kernels
from patchguide.ops.linalg import linear

LOG_PRUNING_THRESHOLD = 7.0
"""A responsibility below e⁻⁷ (0.1%) of a point's largest is dropped, which leaves about five."""


def expand_polynomial(points: Tensor, degree: int) -> Tensor:
    """Expand `points` (..., D) to [1, x] for `degree` 1, or to [1, x, x²] for 2."""
    powers = [torch.ones_like(points[..., :1]), points]
    return torch.cat([*powers, points * points] if degree == 2 else powers, -1)


@dispatch_to_kernels(cpu="cpu_assignment")
def find_nearest_centers(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the largest x·c − ½ |c|² (N,) over `centers` (K, D), and its index, for (N, D)."""
    similarities, indices = linear(points, centers, centers.square().sum(1) / -2).max(1)
    return similarities, indices


@dispatch_to_kernels(cpu="cpu_assignment")
def compute_soft_statistics(
    points: Tensor, coefficients: Tensor, weights: Tensor, partners: Tensor | None = None
) -> Tensor:
    """Assign points by a softmax, and sum their polynomial expansion in each cluster.

    Args:
        points: (B, N, D).
        coefficients: (K, T), each cluster's logit as a linear function of `expand_polynomial`.
            T is 1 + D or 1 + 2D, and sets the degree.
        weights: (B, R, N), the weight of each point in each of R regions.
        partners: (K,), a hint that pairs each cluster with one whose coefficients differ only in
            signs. It lets a kernel halve its matrix product, and never changes the result.

    Returns:
        (B, R, K, T): Σ weight × responsibility × expansion, over the points.
    """
    terms = expand_polynomial(points, (coefficients.shape[1] - 1) // points.shape[2])
    logits = linear(terms, coefficients)
    is_pruned = logits <= logits.amax(2, keepdim=True) - LOG_PRUNING_THRESHOLD
    return _sum_terms(logits.masked_fill(is_pruned, -torch.inf).softmax(2), terms, weights)


@dispatch_to_kernels(cpu="cpu_assignment")
def compute_hard_statistics(
    points: Tensor, indices: Tensor, weights: Tensor, cluster_count: int
) -> Tensor:
    """Like `compute_soft_statistics` of degree 1, for points in the clusters `indices` (B, N)."""
    is_member = indices[..., None] == torch.arange(cluster_count, device=indices.device)
    return _sum_terms(is_member.to(points.dtype), expand_polynomial(points, 1), weights)


def _sum_terms(responsibilities: Tensor, terms: Tensor, weights: Tensor) -> Tensor:
    return (responsibilities.mT[:, None] * weights[:, :, None]) @ terms[:, None]
