"""A Gaussian mixture with diagonal covariances."""

import torch
from torch import Tensor

from patchguide.ops.assignment import compute_soft_statistics, expand_polynomial
from patchguide.ops.linalg import linear
from patchguide.ops.precision import EPSILON
from patchguide.ops.symmetry import Symmetry
from patchguide.stats.kmeans import KMeans, compute_cluster_sums
from patchguide.structures.module import FittableModule

CHUNK_SIZE = 16384


class GaussianMixture(FittableModule):
    """Fitted by EM from k-means. Maps points (..., D) to responsibilities (..., K).

    Args:
        component_count: K.
        max_iterations: the number of iterations of k-means, and of EM.
        variance_regularization: the fraction of each dimension's overall variance that is added
            to every component's variance.
        seed: seeds k-means.

    >>> mixture = GaussianMixture(2).fit(torch.tensor([[0.0], [1.0], [10.0], [11.0]]))
    >>> mixture(torch.tensor([[0.5]])).sort().values.round()
    tensor([[0., 1.]])
    """

    means: Tensor
    log_variances: Tensor
    log_weights: Tensor
    ignored_dimension_mask: Tensor
    """(D,): the dimensions that do not affect the responsibilities."""

    def __init__(
        self,
        component_count: int,
        max_iterations: int = 20,
        variance_regularization: float = 0.01,
        seed: int = 0,
    ) -> None:
        super().__init__("means", "log_variances", "log_weights", "ignored_dimension_mask")
        self.component_count, self.max_iterations = component_count, max_iterations
        self.variance_regularization, self.seed = variance_regularization, seed

    @torch.no_grad()
    def fit(
        self, points: Tensor, ignored_count: int = 0, symmetry: Symmetry | None = None
    ) -> "GaussianMixture":
        """Fit the mixture.

        Args:
            points: (N, D).
            ignored_count: the number of leading dimensions that do not affect the assignments.
            symmetry: ties the components into orbits, as `Symmetry.expand_orbits` lays them out.
        """
        dimension = points.shape[1]
        symmetry = symmetry or Symmetry.create_trivial(dimension, points.device)
        self.ignored_dimension_mask = torch.arange(dimension, device=points.device) < ignored_count
        with points.device:
            kmeans = KMeans(self.component_count, self.max_iterations, seed=self.seed)
        shapes = points[:, ignored_count:]
        indices = kmeans.fit(shapes, symmetry.drop_invariants(ignored_count))(shapes)
        origin = symmetry.expand_orbits(points.mean(0, keepdim=True)).mean(0)
        points, symmetry = points - origin, symmetry.expand_to_statistics()
        terms = expand_polynomial(points, 2)
        statistics = compute_cluster_sums(terms, indices, self.component_count)[0]
        statistics = symmetry.average_orbits(statistics, symmetry.order)
        overall = statistics.sum(0)[1 + dimension :] / len(points)
        min_variance = self.variance_regularization * overall + 1e-4 * overall.mean() + EPSILON
        for iteration in range(self.max_iterations + 1):
            counts, sums, squared_sums = statistics.split([1, dimension, dimension], 1)
            counts = counts.clamp_min(1e-3)
            variances = (squared_sums / counts - (sums / counts).square()).clamp_min(0)
            self.means = sums / counts + origin
            self.log_variances = (variances + min_variance).log()
            self.log_weights = (counts[:, 0] / len(points)).log()
            if iteration < self.max_iterations:
                statistics = _sum_statistics(points, self._compute_natural_parameters(origin))
                statistics = symmetry.average_orbits(statistics, symmetry.order)
        return self

    def forward(self, points: Tensor) -> Tensor:
        origin = self._compute_origin()
        terms = expand_polynomial(points - origin, 2)
        return linear(terms, self._compute_natural_parameters(origin)).softmax(-1)

    def compute_sufficient_statistics(
        self, points: Tensor, weights: Tensor, symmetry: Symmetry | None = None
    ) -> tuple[Tensor, Tensor]:
        """Sum [1, x, x²] over each component's points.

        Args:
            points: (B, N, D).
            weights: (B, R, N), each point's weight in R regions.
            symmetry: the one that it was fitted with, which makes this faster.

        Returns:
            The sums (B, R, K, 1 + 2D) and the means (K, D), both relative to one origin.
        """
        origin = self._compute_origin()
        parameters = self._compute_natural_parameters(origin)
        partners = symmetry and symmetry.permute_clusters(self.component_count, 0)
        return compute_soft_statistics(
            points - origin, parameters, weights, partners
        ), self.means - origin

    def _compute_origin(self) -> Tensor:
        """Measuring points from the mixture's mean keeps their squares precise in float32."""
        self.check_fitted()
        return (self.log_weights.softmax(0) @ self.means).detach()

    def _compute_natural_parameters(self, origin: Tensor) -> Tensor:
        """Return (K, 1 + 2D): each log density, up to a constant, is linear in [1, x, x²]."""
        is_used = ~self.ignored_dimension_mask
        means, precisions = self.means - origin, (-self.log_variances).exp() * is_used
        normalizers = (means.square() * precisions + self.log_variances * is_used).sum(1)
        constants = self.log_weights - normalizers / 2
        return torch.cat([constants[:, None], means * precisions, precisions / -2], 1)


def _sum_statistics(points: Tensor, parameters: Tensor) -> Tensor:
    parts = [
        compute_soft_statistics(chunk[None], parameters, chunk.new_ones(1, 1, len(chunk)))
        for chunk in points.split(CHUNK_SIZE)
    ]
    return torch.cat(parts).sum((0, 1))
