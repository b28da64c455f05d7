"""Vectors of locally aggregated descriptors (Jégou et al. 2010)."""

import torch
from torch import Tensor

from patchguide.encoders.words import KMeansEncoder
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_bool


class VLAD(KMeansEncoder):
    """The sum of each word's residuals, with power, intra- and L2 normalization.

    Args:
        counts: append the histogram of the words.
        words, soft, position, pyramid, samples, rounds, seed: see `KMeansEncoder`.

    >>> features = torch.rand(2, 50, 8)
    >>> VLAD(words=4).fit(features)(features).shape
    torch.Size([2, 36])
    """

    def __init__(
        self,
        words: int = 128,
        soft: bool = False,
        counts: bool = True,
        position: str = "none",
        pyramid: int = 1,
        samples: int = 40_000,
        rounds: int = 6,
        seed: int = 0,
    ) -> None:
        super().__init__(words, soft, position, pyramid, samples, rounds, seed)
        self.counts = check_bool("counts", counts)

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        word_length = self._add_position_dimensions(dimension) + self.counts
        return EmbeddingSpec(self.region_count * self.words * word_length)

    def _pool_regions(self, points: Tensor, weights: Tensor, detach_norms: bool) -> Tensor:
        counts, sums = self._compute_statistics(points, weights).split([1, points.shape[2]], 3)
        residuals = torch.addcmul(sums, counts, -self.kmeans.cluster_centers)
        vectors = self._normalize_blocks(residuals, True, detach_norms)
        return self._append_zeroth_order_statistics(vectors, counts) if self.counts else vectors
