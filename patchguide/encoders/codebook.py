"""The base class of `words`, `vlad` and `fisher`: sampling, positions and the spatial pyramid."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from patchguide.encoders.base import Encoder
from patchguide.ops.indexing import batched_gather, sample_systematic
from patchguide.ops.linalg import safe_sqrt
from patchguide.ops.normalization import normalize_blocks
from patchguide.ops.precision import EPSILON
from patchguide.ops.symmetry import Symmetry
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import FIT_PATCHES_PER_IMAGE, Features
from patchguide.validation import check_int

POSITION_VARIANCE_RATIO = 0.4
"""The variance of the appended position, relative to that of the descriptor."""


class CodebookEncoder(Encoder):
    """Fits a codebook to a sample of descriptors, and pools each image's over regions.

    Args:
        buffer_names: the buffers that `fit` fills.
        position: `absolute` or `relative` appends x and y to each descriptor.
        pyramid: 2 adds 2 × 2 regions to the full image, and 3 adds 4 × 4. Levels weigh equally.
        samples: about how many descriptors the codebook is fitted on.
        rounds: the number of iterations of that fit.
        seed: seeds its initialization.
    """

    position_scale: Tensor
    global_feature_weight: Tensor

    def __init__(
        self, *buffer_names: str, position: str, pyramid: int, samples: int, rounds: int, seed: int
    ) -> None:
        super().__init__(
            "position_scale", "global_feature_weight", *buffer_names, position=position
        )
        self.pyramid = check_int("pyramid", pyramid, 1, 4)
        self.samples = check_int("samples", samples)
        self.rounds = check_int("rounds", rounds)
        self.seed = check_int("seed", seed, 0)

    @property
    def region_count(self) -> int:
        return (4**self.pyramid - 1) // 3

    def trainable(self, enabled: bool = True) -> Self:
        """Turn the fitted codebook into parameters for an optimizer, or back into buffers."""
        self.check_fitted()
        for codebook in self.children():
            for name, tensor in codebook.state_dict().items():
                if tensor.is_floating_point():
                    delattr(codebook, name)
                    if enabled:
                        codebook.register_parameter(name, torch.nn.Parameter(tensor))
                    else:
                        codebook.register_buffer(name, tensor)
        return self

    def get_fit_patch_count(self, image_count: int) -> int | None:
        return max(FIT_PATCHES_PER_IMAGE, math.ceil(self.samples / image_count))

    def learn(self, features: BatchIterable[Features]) -> None:
        if list(self.parameters()):
            self.trainable(False)
        global_feature_weight = compute_global_feature_weight(features.image_count)
        features = features.take_images(math.ceil(self.samples / FIT_PATCHES_PER_IMAGE))
        count = math.ceil(self.samples / features.image_count)

        def sample_points(batch: Features) -> tuple[Tensor, int, Symmetry | None]:
            values, weights = batch.values, batch.weights
            if self.position != "none":
                positions, weights = batch.get_normalized_positions(self.position)
                values = torch.cat([values, positions - 0.5], 2)
            if count >= values.shape[1]:
                return values[weights > 0], batch.color_channel_count, self._get_symmetry(batch)
            points = batched_gather(values, sample_systematic(weights, count))
            return points.flatten(0, 1), batch.color_channel_count, self._get_symmetry(batch)

        parts, color_channel_counts, symmetries = zip(*features.map(sample_points), strict=True)
        points = torch.cat(parts)
        self.position_scale = points.new_ones(())
        self.global_feature_weight = points.new_tensor(global_feature_weight)
        if self.position != "none":
            # The variances of x and y sum to 1/6 over an even cover.
            variance = points[:, :-2].var(0, correction=0).sum().clamp_min(EPSILON)
            self.position_scale = (6 * POSITION_VARIANCE_RATIO * variance).sqrt()
            points[:, -2:] *= self.position_scale
        self._fit_codebook(points, color_channel_counts[0], symmetries[0])

    def encode(self, features: Features) -> Tensor:
        return self._pool_regions(*self._prepare_points(features), False).flatten(1)

    def encode_for_attribution(self, features: Features) -> Tensor:
        # The normalization would cancel an attribution: a block is the same with half its patches.
        return self._pool_regions(*self._prepare_points(features), True).flatten(1)

    def _fit_codebook(
        self, points: Tensor, color_channel_count: int, symmetry: Symmetry | None
    ) -> None:
        """Fit to `points` (N, D), whose first `color_channel_count` dimensions are color."""
        raise NotImplementedError

    def _pool_regions(self, points: Tensor, weights: Tensor, detach_norms: bool) -> Tensor:
        """Return (B, R, length) from `points` (B, N, D) with `weights` (B, R, N) in R regions."""
        raise NotImplementedError

    def _get_symmetry(self, features: Features) -> Symmetry | None:
        """Return the action on the points of the group that the codebook is tied by, if any."""
        if features.symmetry is None or not self.can_tie(features.symmetry.order):
            return None
        return features.symmetry if self.position == "none" else features.symmetry.append_position()

    def _prepare_points(self, features: Features) -> tuple[Tensor, Tensor]:
        points, weights = features.values, features.weights
        if self.position != "none" or self.pyramid > 1:
            positions, weights = features.get_normalized_positions(self.position)
        if self.position != "none":
            points = torch.cat([points, (positions - 0.5) * self.position_scale], 2)
        if self.pyramid == 1:
            return points, weights[:, None]
        masks = [_create_region_masks(positions, 2**level) for level in range(self.pyramid)]
        return points, weights[:, None] * torch.cat(masks, 1)

    def _append_zeroth_order_statistics(self, vectors: Tensor, counts: Tensor) -> Tensor:
        """Append the square roots of the normalized `counts` (B, R, K, 1) to (B, R, length).

        Residuals average zero, so they cannot show that only one class uses a cluster.
        """
        fractions = counts[..., 0] / counts.sum((1, 2)).clamp_min(EPSILON)[..., None]
        return torch.cat([vectors, self.global_feature_weight * safe_sqrt(fractions)], 2)

    def _normalize_blocks(self, blocks: Tensor, balance: bool, detach_norms: bool) -> Tensor:
        """Apply `normalize_blocks`, and give each pyramid level the same norm."""
        vectors = normalize_blocks(blocks, balance, detach_norms)
        if self.pyramid == 1:
            return vectors
        counts = [4**level for level in range(self.pyramid)]
        divisors = [vectors.new_full((count, 1), count * self.pyramid) for count in counts]
        return vectors * torch.cat(divisors).rsqrt()


def compute_global_feature_weight(image_count: int) -> float:
    """Weight histograms and mean colors, which are what a few training images can teach."""
    return min(1.0, 2.5 / math.sqrt(image_count))


def _create_region_masks(positions: Tensor, grid_size: int) -> Tensor:
    """Return (B, grid_size², N), which is one where a patch lies in a region."""
    x, y = (positions.detach() * grid_size).floor().clamp(0, grid_size - 1).long().unbind(2)
    return F.one_hot(y * grid_size + x, grid_size**2).mT
