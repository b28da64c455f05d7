"""k-means clustering in chunks of bounded size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.assignment import find_nearest_centers
from patchguide.ops.dispatch import get_chunk_size
from patchguide.ops.indexing import concatenate, sample_systematic, sample_uniform
from patchguide.ops.linalg import linear
from patchguide.ops.precision import EPSILON
from patchguide.ops.symmetry import Symmetry
from patchguide.structures.module import FittableModule

CHUNK_ELEMENTS = 1 << 23
INIT_POINT_COUNT = 4096
INIT_TRIAL_COUNT = 4
MAX_COARSE_ITERATIONS, COARSE_STRIDE, MIN_POINTS_PER_CLUSTER = 4, 3, 10
"""The first iterations move the centers far, so each needs only a third of the points."""
MIN_COARSE_CLUSTERS = 512
"""Fewer clusters are fitted quickly on all points, which finds rare clusters more reliably."""


class KMeans(FittableModule):
    """Lloyd's algorithm after greedy k-means++. Maps points (..., D) to cluster indices (...).

    Args:
        cluster_count: the number of centers. Some coincide if there are fewer distinct points.
        max_iterations: the limit on Lloyd's iterations.
        tolerance: the relative decrease in inertia below which it stops.
        seed: seeds the initialization.

    >>> points = torch.tensor([[0.0], [1.0], [10.0], [11.0]])
    >>> KMeans(2).fit(points).cluster_centers.flatten().sort().values
    tensor([ 0.5000, 10.5000])
    """

    cluster_centers: Tensor
    """(cluster_count, D)."""

    def __init__(
        self, cluster_count: int, max_iterations: int = 50, tolerance: float = 1e-4, seed: int = 0
    ) -> None:
        super().__init__("cluster_centers")
        self.cluster_count, self.max_iterations = cluster_count, max_iterations
        self.tolerance, self.seed = tolerance, seed

    @torch.no_grad()
    def fit(self, points: Tensor, symmetry: Symmetry | None = None) -> "KMeans":
        """Fit to `points` (N, D). A `symmetry` ties the centers into orbits of its group."""
        symmetry = symmetry or Symmetry.create_trivial(points.shape[1], points.device)
        mean = symmetry.expand_orbits(points.mean(0, keepdim=True)).mean(0)
        points, orbit_count = points - mean, self.cluster_count // symmetry.order
        squared_norms = torch.linalg.vector_norm(points, dim=1).square()
        centers = _init_kmeans_plus_plus(points, squared_norms, orbit_count, self.seed)
        previous_inertia = torch.inf
        can_subsample = len(points) >= MIN_POINTS_PER_CLUSTER * COARSE_STRIDE * self.cluster_count
        can_subsample &= self.cluster_count >= MIN_COARSE_CLUSTERS
        coarse_count = min(MAX_COARSE_ITERATIONS, 2 * self.max_iterations // 3) * can_subsample
        for iteration in range(self.max_iterations):
            stride = COARSE_STRIDE if iteration < coarse_count else 1
            subset = points[iteration % stride :: stride]
            similarities, indices = _assign_points(subset, symmetry.expand_orbits(centers))
            errors = squared_norms[iteration % stride :: stride] - 2 * similarities
            sums, counts = compute_cluster_sums(subset.contiguous(), indices, self.cluster_count)
            sums = symmetry.average_orbits(sums, symmetry.order)[:orbit_count] * symmetry.order
            counts = counts.view(symmetry.order, -1).sum(0)
            centers = sums / counts.clamp_min(1)[:, None]
            if len(empty := (counts == 0).nonzero()[:, 0]):
                # An empty cluster restarts at a point that is drawn in proportion to its error.
                draws = sample_systematic(errors.clamp_min(EPSILON)[None], len(empty))
                centers[empty] = subset[draws[0]]
            if stride > 1:
                continue
            inertia = float(errors.sum())
            if previous_inertia - inertia <= self.tolerance * inertia:
                break
            previous_inertia = inertia
        self.cluster_centers = symmetry.expand_orbits(centers) + mean
        return self

    def forward(self, points: Tensor) -> Tensor:
        self.check_fitted()
        rows = points.detach().flatten(0, -2)
        return _assign_points(rows, self.cluster_centers.detach())[1].view(points.shape[:-1])


def compute_cluster_sums(
    points: Tensor, indices: Tensor, cluster_count: int
) -> tuple[Tensor, Tensor]:
    """Return each cluster's sum (K, D) and count (K,). Sorting makes it deterministic on CUDA."""
    counts = indices.bincount(minlength=cluster_count)
    order = indices.int().argsort(stable=True)
    return F.embedding_bag(order, points, counts.cumsum(0) - counts, mode="sum"), counts


def _assign_points(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    chunk_size = max(1, get_chunk_size(CHUNK_ELEMENTS, points) // len(centers))
    results = [find_nearest_centers(chunk, centers) for chunk in points.split(chunk_size)]
    return concatenate([result[0] for result in results]), concatenate([r[1] for r in results])


def _init_kmeans_plus_plus(
    points: Tensor, squared_norms: Tensor, cluster_count: int, seed: int
) -> Tensor:
    """Greedy k-means++ on a subset, adding several centers at a time while many are missing."""
    draws = sample_uniform(seed, len(points) + cluster_count).to(points.device)
    subset = draws[: len(points)].argsort()[: max(INIT_POINT_COUNT, 6 * cluster_count)]
    points, squared_norms, offsets = points[subset], squared_norms[subset], draws[-cluster_count:]
    selected, count = [torch.zeros_like(subset[:1])], 1
    errors = (points - points[0]).square().sum(1)
    while count < cluster_count:
        added_count = max(1, (cluster_count - count) // 12)
        candidate_count = INIT_TRIAL_COUNT if added_count == 1 else 2 * added_count
        weights = errors.clamp_min(EPSILON)[None]
        candidates = sample_systematic(weights, candidate_count, offsets[count])[0]
        gains = linear(points, 2 * points[candidates], -squared_norms[candidates])
        gains = gains.add_((errors - squared_norms)[:, None]).clamp_min_(0)
        best = gains.sum(0).topk(added_count).indices
        errors = errors - gains.index_select(1, best).amax(1)
        selected.append(candidates[best])
        count += added_count
    return points[torch.cat(selected)]
