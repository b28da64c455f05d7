"""Exact nearest-neighbor search, pruned by lower bounds."""

from typing import Protocol

import torch
from torch import Tensor

from patchguide.ops.sparse import compute_row_sums
from patchguide.stats.vector_store import VectorStore

BOUND_TOLERANCE = 1e-4
"""Covers the rounding error in a lower bound."""


class PairwiseDistance(Protocol):
    """Distances between B queries and N references."""

    def compute_lower_bounds(self) -> Tensor:
        """Return (B, N) lower bounds."""

    def compute_distances(self, query_indices: Tensor, reference_indices: Tensor) -> Tensor:
        """Return the exact distances (P,) of P pairs."""


class EuclideanDistance:
    """One matrix product gives every distance, so the bounds are exact."""

    def __init__(self, references: VectorStore, squared_norms: Tensor, queries: Tensor) -> None:
        products = references.compute_inner_products(queries)
        squares = compute_row_sums(queries, 2)[:, None] + squared_norms - 2 * products
        self.distances = squares.clamp_min_(0).sqrt_()

    def compute_lower_bounds(self) -> Tensor:
        return self.distances

    def compute_distances(self, query_indices: Tensor, reference_indices: Tensor) -> Tensor:
        return self.distances[query_indices, reference_indices]


def search_neighbors(
    distance: PairwiseDistance, lower_bounds: Tensor, initial_candidates: Tensor, count: int
) -> Tensor:
    """Compute exact distances, in order of their bounds, until the `count` nearest are certain.

    Args:
        distance: computes the exact distances.
        lower_bounds: (B, N).
        initial_candidates: (B, M), the references to evaluate first.
        count: the number of neighbors.

    Returns:
        (B, N) distances, infinite for the pairs that their bound excludes.
    """
    distances, pending_bounds = torch.full_like(lower_bounds, torch.inf), lower_bounds.clone()
    candidates, is_needed = initial_candidates, torch.ones_like(initial_candidates).bool()
    candidate_count = 1
    while is_needed.any():
        pairs = is_needed.nonzero()[:, 0], candidates[is_needed]
        distances[pairs] = distance.compute_distances(*pairs)
        pending_bounds[pairs] = torch.inf
        candidate_count = min(2 * candidate_count, lower_bounds.shape[1])
        bounds, candidates = pending_bounds.topk(candidate_count, largest=False)
        is_needed = bounds < distances.topk(count, largest=False).values[:, -1:] + BOUND_TOLERANCE
    return distances
