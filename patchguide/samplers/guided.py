"""Top-down guided sampling (Bai et al., section 2)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.ops.geometry import create_cell_centers
from patchguide.ops.indexing import batched_bincount, find_smallest
from patchguide.ops.linalg import linear, safe_sqrt
from patchguide.ops.precision import EPSILON, disable_autocast
from patchguide.ops.sift import SIFT_DIMENSION
from patchguide.samplers.base import DescriptorFunction, require_labels
from patchguide.samplers.budget import Budgeted
from patchguide.stats.kmeans import KMeans
from patchguide.stats.pca import PCA
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images
from patchguide.structures.maps import sample_sift
from patchguide.structures.patches import Patches
from patchguide.validation import check_float, check_int

KMEANS_CELL_COUNT = 20_000
KMEANS_ITERATIONS = 8


class Guided(Budgeted):
    """Distributes patches over the cells of a grid in proportion to their saliency.

    Args:
        patches: L, the number of patches.
        sizes: their sizes in pixels.
        grid: n, the number of cells along each axis.
        components: the dimension of a cell's SIFT descriptor after PCA.
        clusters: K, the number of clusters of cells.
        neighbours: N, the number of nearest clusters that score a cell.
        alpha: α of Equation 5, the weight of the distance.
        beta: β of Equation 5, the weight of the modified entropy.
        gamma: γ of Equation 1, the penalty on entropy over classes.
        theta: θ₀ of Equation 1. `None` is half the log of the number of classes.
        ridge: the fraction of a cluster's mean variance that is added to its covariance.
        grain: the stride of the orientation maps, in pixels.
        images: the maximum number of training images to fit on.
        seed: seeds the positions and k-means.

    >>> images = Images.from_images(torch.rand(6, 1, 80, 80), labels=[0, 1] * 3)
    >>> guide = Guided(patches=50, clusters=5).fit(images)
    >>> guide.saliency(images).shape, guide(images).centres.shape
    (torch.Size([6, 10, 10]), torch.Size([6, 50, 2]))
    """

    entropies: Tensor
    """(K,): H of Equation 1."""
    means: Tensor
    precision_cholesky: Tensor
    """(K, D, D): W, such that WᵀW is the inverse of a cluster's covariance."""

    def __init__(
        self,
        patches: int = 500,
        sizes: Sequence[int] = (32, 48, 64),
        grid: int = 10,
        components: int = 30,
        clusters: int = 100,
        neighbours: int = 5,
        alpha: float = 0.05,
        beta: float = 1.0,
        gamma: float = 1.0,
        theta: float | None = None,
        ridge: float = 0.05,
        grain: int = 2,
        images: int = 1000,
        seed: int = 0,
    ) -> None:
        super().__init__(
            "entropies", "means", "precision_cholesky", patches=patches, sizes=sizes, seed=seed
        )
        self.grid = check_int("grid", grid, 1, 64)
        self.components = check_int("components", components, 1, SIFT_DIMENSION)
        self.clusters = check_int("clusters", clusters, 1, 4096)
        self.neighbours = check_int("neighbours", neighbours, 1, self.clusters)
        self.alpha, self.beta = check_float("alpha", alpha), check_float("beta", beta)
        self.gamma = check_float("gamma", gamma)
        self.theta = None if theta is None else check_float("theta", theta)
        self.ridge = check_float("ridge", ridge, 1e-6)
        self.grain = check_int("grain", grain, 1, 16)
        self.images = check_int("images", images, 2)
        self.pca = PCA(self.components)

    def learn(self, images: BatchIterable[Images], describe: DescriptorFunction | None) -> None:
        results = images.take_images(self.images).map(
            lambda batch: (*self.compute_cell_descriptors(batch), require_labels(batch))
        )
        cells, contrast, labels = (torch.cat(parts) for parts in zip(*results, strict=True))
        self._fit_cells(cells, contrast, labels.unique(return_inverse=True)[1])

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        return self.in_cells(images, self.saliency(images), self.table)

    @disable_autocast
    def saliency(self, images: Any) -> Tensor:
        """Return the fraction (B, n, n) of the patches that each cell of `images` receives."""
        self.check_fitted()
        cells, contrast = self.compute_cell_descriptors(Images.from_images(images))
        log_saliency = self.compute_log_saliency(cells.detach(), contrast.detach())
        return log_saliency.softmax(1).unflatten(1, (self.grid, self.grid))

    def compute_cell_descriptors(self, images: Images) -> tuple[Tensor, Tensor]:
        """Return each cell's SIFT (B, n², 128) and mean gradient magnitude (B, n²)."""
        centers, extent = create_cell_centers(self.grid, images.device), images.extent[:, None]
        return sample_sift(images, centers * extent, extent / self.grid, self.grain)

    def compute_squared_mahalanobis_distances(self, cells: Tensor) -> Tensor:
        """Return the squares (..., K) of Equation 4, for `cells` (..., 128) and each cluster."""
        # The squared distance is linear in the pairwise products of the entries of [x, 1].
        whitening = self.precision_cholesky
        affine = torch.cat([whitening, -whitening @ self.means[..., None]], 2)
        points = F.pad(self.pca(cells), (0, 1), value=1.0)
        # Circular shifts by up to half the length form each pair only once.
        length = points.shape[-1]
        entries = torch.arange(length, device=points.device)
        shifts = entries[: length // 2 + 1, None]
        shifted = torch.cat([points, points[..., : length // 2]], -1).unfold(-1, length, 1)
        coefficients = (affine.mT @ affine)[:, entries, (entries + shifts) % length]
        coefficients = coefficients * (1 + (2 * shifts % length > 0))
        products = (shifted * points[..., None, :]).flatten(-2)
        return linear(products, coefficients.flatten(1))

    def compute_log_saliency(self, cells: Tensor, contrast: Tensor) -> Tensor:
        """Return the logarithm (B, n²) of Equation 5."""
        return self._score_cells(cells)[0]

    def _score_cells(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logarithm of Equation 5 and the nearest cluster, each (B, n²)."""
        squares = self.compute_squared_mahalanobis_distances(cells)
        squares, nearest = find_smallest(squares, self.neighbours)
        distances = safe_sqrt(squares.clamp_min(0))
        terms = self.beta * self.entropies[nearest] - self.alpha * distances
        return terms.logsumexp(2) - math.log(self.neighbours), nearest[..., 0]

    def _fit_cells(self, cells: Tensor, contrast: Tensor, labels: Tensor) -> None:
        subset = cells[: math.ceil(KMEANS_CELL_COUNT / cells.shape[1])].flatten(0, 1)
        points = self.pca.fit(subset)(cells).flatten(0, 1)
        with cells.device:
            kmeans = KMeans(self.clusters, KMEANS_ITERATIONS, seed=self.seed)
        cluster_indices = kmeans.fit(points[: len(subset)])(points)
        counts = batched_bincount(cluster_indices.view(len(cells), -1), self.clusters)
        self.entropies = compute_modified_entropy(counts, labels, self.gamma, self.theta)
        self.means, covariances = compute_cluster_moments(points, cluster_indices, self.clusters)
        variances = covariances.diagonal(dim1=1, dim2=2)
        # The constant serves clusters of one point, or of identical ones.
        variances += self.ridge * variances.mean(1, keepdim=True) + 1e-6
        self.precision_cholesky = torch.linalg.inv(torch.linalg.cholesky(covariances)).contiguous()


def compute_modified_entropy(
    counts: Tensor, labels: Tensor, gamma: float, theta: float | None
) -> Tensor:
    """Equation 1 (K,), from the `counts` (images, K) of each image's cells in each cluster."""
    class_counts = F.one_hot(labels).T.to(counts) @ counts
    image_entropy = torch.special.entr(counts / class_counts[labels].clamp_min(EPSILON)).sum(0)
    class_fractions = class_counts / class_counts.sum(0).clamp_min(EPSILON)
    class_entropy = torch.special.entr(class_fractions).sum(0)
    theta = math.log(len(class_counts)) / 2 if theta is None else theta
    return image_entropy / len(class_counts) - gamma * (class_entropy - theta).clamp_min(0)


def compute_cluster_moments(
    points: Tensor, cluster_indices: Tensor, cluster_count: int
) -> tuple[Tensor, Tensor]:
    """Return each cluster's mean (K, D) and covariance (K, D, D): Equations 2 and 3."""
    sizes = cluster_indices.bincount(minlength=cluster_count).tolist()
    clusters = points[cluster_indices.argsort(stable=True)].split(sizes)
    means = [cluster.sum(0) / max(1, len(cluster)) for cluster in clusters]
    offsets = [cluster - mean for cluster, mean in zip(clusters, means, strict=True)]
    return torch.stack(means), torch.stack([x.T @ x / max(1, len(x) - 1) for x in offsets])
