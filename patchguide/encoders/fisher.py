"""Improved Fisher vectors (Perronnin et al. 2010)."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from patchguide.encoders.codebook import CodebookEncoder
from patchguide.ops.symmetry import Symmetry
from patchguide.stats.mixture import GaussianMixture
from patchguide.structures.features import Features
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_bool, check_int

MIN_ORBIT_COUNT = 8
COLOR_WEIGHT = 0.25
"""Color is correlated across an image, so its sums would dominate the other dimensions."""


class Fisher(CodebookEncoder):
    """Log-likelihood gradients with respect to the GMM means and standard deviations.

    Each region has 2 × `gaussians` × D entries, with power and L2 normalization. With `balance`
    and `counts` off, this is the published vector.

    Args:
        gaussians: the number of mixture components.
        balance: bring the components' blocks to similar norms.
        counts: append the histogram of the components.
        extremes: make a `Model` add the `ImageStatistics` branch.
        position, pyramid, samples, rounds, seed: see `CodebookEncoder`.

    >>> features = torch.rand(2, 50, 8)
    >>> Fisher(gaussians=4).fit(features)(features).shape
    torch.Size([2, 68])
    """

    def __init__(
        self,
        gaussians: int = 128,
        balance: bool = True,
        counts: bool = True,
        extremes: bool = False,
        position: str = "none",
        pyramid: int = 1,
        samples: int = 30_000,
        rounds: int = 4,
        seed: int = 0,
    ) -> None:
        super().__init__(
            position=position, pyramid=pyramid, samples=samples, rounds=rounds, seed=seed
        )
        self.gaussians = check_int("gaussians", gaussians, 1, 4096)
        self.balance = check_bool("balance", balance)
        self.counts = check_bool("counts", counts)
        self.extremes = check_bool("extremes", extremes)
        self.mixture = GaussianMixture(self.gaussians, self.rounds, seed=seed)

    def get_output_spec(self, dimension: int) -> EmbeddingSpec:
        component_length = 2 * self._add_position_dimensions(dimension) + self.counts
        return EmbeddingSpec(self.region_count * self.gaussians * component_length)

    def can_tie(self, order: int) -> bool:
        orbit_count, remainder = divmod(self.gaussians, order)
        return self.pyramid == 1 and orbit_count >= MIN_ORBIT_COUNT and not remainder

    def encode_symmetrized(
        self, features: Features, orders: Sequence[int], for_attribution: bool
    ) -> list[Tensor]:
        # A transform of the image only permutes the statistics of a tied mixture.
        symmetry = cast(Symmetry, self._get_symmetry(features)).expand_to_statistics()
        statistics, means = self.mixture.compute_sufficient_statistics(
            *self._prepare_points(features), symmetry
        )
        averages = [symmetry.average_orbits(statistics, order) for order in orders]
        return [
            self._compute_gradients(each, means, for_attribution).flatten(1) for each in averages
        ]

    def _fit_codebook(
        self, points: Tensor, color_channel_count: int, symmetry: Symmetry | None
    ) -> None:
        # Components that split by color would scatter one shape over several.
        self.mixture.fit(points, color_channel_count, symmetry)

    def _pool_regions(self, points: Tensor, weights: Tensor, detach_norms: bool) -> Tensor:
        statistics, means = self.mixture.compute_sufficient_statistics(points, weights)
        return self._compute_gradients(statistics, means, detach_norms)

    def _compute_gradients(self, statistics: Tensor, means: Tensor, detach_norms: bool) -> Tensor:
        mixture, dimension = self.mixture, means.shape[1]
        counts, sums, squared_sums = statistics.split([1, dimension, dimension], 3)
        variances = mixture.log_variances.exp()
        scale = mixture.log_weights.softmax(0)[:, None].rsqrt()
        scale = scale * (1 - (1 - COLOR_WEIGHT) * mixture.ignored_dimension_mask)
        mean_gradients = torch.addcmul(sums, counts, -means) * (scale * variances.rsqrt())
        squares = torch.addcmul(squared_sums, sums, -2 * means)
        squares = torch.addcmul(squares, counts, means.square() - variances)
        std_gradients = squares * (scale / math.sqrt(2) / variances)
        blocks = torch.cat([mean_gradients, std_gradients], 2)
        vectors = self._normalize_blocks(blocks, self.balance, detach_norms)
        return self._append_zeroth_order_statistics(vectors, counts) if self.counts else vectors
