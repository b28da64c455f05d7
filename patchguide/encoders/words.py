"""The bag of visual words (Bai et al., section 3), and the k-means codebook that VLAD shares."""

import torch
from torch import Tensor

from patchguide.encoders.codebook import CodebookEncoder
from patchguide.ops.assignment import compute_hard_statistics, compute_soft_statistics
from patchguide.ops.indexing import batched_bincount
from patchguide.ops.precision import EPSILON
from patchguide.ops.symmetry import Symmetry
from patchguide.stats.kmeans import KMeans
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_bool, check_int

TEMPERATURE_FACTOR = 0.1
"""A soft weight falls by a factor of e over this fraction of the mean squared error."""


class KMeansEncoder(CodebookEncoder):
    """A codebook of k-means centers.

    Args:
        words: the number of centers.
        soft: assign a descriptor to several near centers instead of the nearest.
        position, pyramid, samples, rounds, seed: see `CodebookEncoder`.
    """

    temperature: Tensor

    def __init__(
        self,
        words: int,
        soft: bool,
        position: str,
        pyramid: int,
        samples: int,
        rounds: int,
        seed: int,
    ) -> None:
        super().__init__(
            "temperature",
            position=position,
            pyramid=pyramid,
            samples=samples,
            rounds=rounds,
            seed=seed,
        )
        self.words = check_int("words", words, 1, 65536)
        self.soft = check_bool("soft", soft)
        self.kmeans = KMeans(self.words, self.rounds, seed=seed)

    def _fit_codebook(
        self, points: Tensor, color_channel_count: int, symmetry: Symmetry | None
    ) -> None:
        self.kmeans.fit(points)
        subset = points[:: 1 + len(points) // 2000]
        error = (subset - self.kmeans.cluster_centers[self.kmeans(subset)]).square().sum(1).mean()
        min_error = 1e-2 * subset.var(0, correction=0).sum() + EPSILON
        self.temperature = TEMPERATURE_FACTOR / 2 * error.maximum(min_error)

    def _compute_statistics(self, points: Tensor, weights: Tensor) -> Tensor:
        """Return the sums (B, R, K, 1 + D) of [1, x] over each word's points."""
        if not self.soft:
            return compute_hard_statistics(points, self.kmeans(points), weights, self.words)
        centers = self.kmeans.cluster_centers
        # −½ |x − c|², up to a term that is the same for every center.
        coefficients = torch.cat([centers.square().sum(1, keepdim=True) / -2, centers], 1)
        return compute_soft_statistics(points, coefficients / self.temperature, weights)


class Words(KMeansEncoder):
    """The relative frequency of each visual word. The arguments are those of `KMeansEncoder`.

    >>> features = torch.rand(2, 50, 8)
    >>> Words(words=10).fit(features)(features).sum(1)
    tensor([1.0000, 1.0000])
    """

    def __init__(
        self,
        words: int = 1000,
        soft: bool = False,
        position: str = "none",
        pyramid: int = 1,
        samples: int = 50_000,
        rounds: int = 6,
        seed: int = 0,
    ) -> None:
        super().__init__(words, soft, position, pyramid, samples, rounds, seed)

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        return EmbeddingSpec(self.region_count * self.words, is_distribution=True)

    def _pool_regions(self, points: Tensor, weights: Tensor, detach_norms: bool) -> Tensor:
        if self.soft:
            counts = self._compute_statistics(points, weights)[..., 0]
        else:
            counts = batched_bincount(self.kmeans(points)[:, None], self.words, weights)
        return counts / counts.sum((1, 2), keepdim=True).clamp_min(EPSILON)
