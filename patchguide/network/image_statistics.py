"""A branch of image-level statistics: the mean color, and the extrema of small boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.encoders.base import POSITION_MODES
from patchguide.encoders.codebook import compute_global_feature_weight
from patchguide.errors import ParameterError
from patchguide.network.branch import Branch, PatchFunction
from patchguide.ops.extrema import (
    EXTREMA_PER_CHANNEL,
    INVALID_VALUE,
    compute_extrema,
    locate_extrema,
)
from patchguide.ops.gradients import pool_gradient_magnitudes
from patchguide.ops.indexing import concatenate
from patchguide.ops.linalg import compute_weighted_mean, safe_sqrt
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images
from patchguide.structures.maps import (
    COLOR_STRIDE,
    get_block_colors,
    get_orientation_integral,
    sample_colors,
)
from patchguide.structures.patches import Patches
from patchguide.structures.specs import EmbeddingSpec
from patchguide.validation import check_bool, check_choice

MAX_FIT_IMAGES = 150
QUANTILES = (0.08, 0.3)
"""The normal range is estimated at the low end, because half the images may be defective."""
MIN_SCALE = 0.002
THRESHOLD_FACTOR, RAMP_WIDTH = 4.0, 4.0
"""In units of the distance between the quantiles, which is about one standard deviation."""
EXTREMA_WEIGHT, MEAN_COLOR_WEIGHT = 0.2, 3.0
MEAN_COLOR_GAIN = 2.0
"""Offsets a unit-norm embedding's noise. It is saved with the model, so older files keep theirs."""
GRADIENT_STRIDE = 2


class ImageStatistics(Branch):
    """Features of the full image that pooled descriptors lose.

    Args:
        extrema: how far the extreme brightness, color and gradient of small boxes exceed the
            training images' normal range. They reveal defects too small to show in a sum over
            patches, and are zero within that range.
        mean_color: the mean opponent color of the first branch's patches.
        position: `relative` leaves the patches far from the content out of that mean.
        weight: multiplies the embedding.
    """

    thresholds: Tensor
    scales: Tensor
    global_feature_weight: Tensor

    def __init__(
        self,
        extrema: bool = True,
        mean_color: bool = True,
        position: str = "none",
        weight: float = 1.0,
    ) -> None:
        super().__init__("thresholds", "scales", "global_feature_weight", weight=weight)
        self.extrema = check_bool("extrema", extrema)
        self.mean_color = check_bool("mean_color", mean_color)
        self.position = check_choice("position", position, POSITION_MODES)
        if not (extrema or mean_color):
            raise ParameterError("extrema and mean_color cannot both be false")

    def get_output_spec(self, channel_count: int) -> EmbeddingSpec:
        extrema_count = EXTREMA_PER_CHANNEL * (channel_count + 1)
        return EmbeddingSpec(self.mean_color * channel_count + self.extrema * extrema_count)

    @torch.no_grad()
    def fit(
        self,
        batches: BatchIterable[Images],
        sample_shared_patches: PatchFunction,
        symmetry: str = "none",
    ) -> None:
        weight = MEAN_COLOR_GAIN * compute_global_feature_weight(batches.image_count)
        self.global_feature_weight = self.thresholds.new_tensor(weight)
        if not self.extrema:
            return
        subset = batches.take_images(MAX_FIT_IMAGES)
        extrema = torch.cat(list(subset.map(lambda b: compute_extrema(*compute_block_maps(b)))))
        is_valid = extrema > INVALID_VALUE
        quantiles = extrema.where(is_valid, torch.nan).nanquantile(extrema.new_tensor(QUANTILES), 0)
        # A box that fits in no training image never exceeds its threshold.
        low, high = quantiles.nan_to_num(-INVALID_VALUE)
        self.scales = (high - low).clamp_min(MIN_SCALE)
        # The margin is wider with few images, whose quantiles are uncertain.
        margin = THRESHOLD_FACTOR * (1 + 20 / is_valid.sum(0).clamp_min(1))
        self.thresholds = high + margin * self.scales

    def forward(
        self,
        images: Images,
        patches: Patches,
        orders: Sequence[int] = (1,),
        for_attribution: bool = False,
    ) -> list[Tensor]:
        self.check_fitted()
        parts = [self._compute_mean_color(images, patches)] if self.mean_color else []
        if self.extrema:
            parts.append(self._compute_excess(images, patches, for_attribution))
        # Both statistics are invariant to flips and quarter turns.
        return [concatenate(parts, 1)] * len(orders)

    def _compute_mean_color(self, images: Images, patches: Patches) -> Tensor:
        is_relative = self.position == "relative"
        mask = patches.normalize_positions(images, self.position)[1] if is_relative else None
        weights = patches.weights if mask is None else patches.weights * mask
        mean = compute_weighted_mean(sample_colors(images, patches), weights)
        return MEAN_COLOR_WEIGHT * self.global_feature_weight * mean

    def _compute_excess(self, images: Images, patches: Patches, for_attribution: bool) -> Tensor:
        maps = compute_block_maps(images)
        excess = (compute_extrema(*maps) - self.thresholds) / (RAMP_WIDTH * self.scales)
        excess = EXTREMA_WEIGHT * excess.clamp(0, 1)
        if not for_attribution:
            return excess
        # Each extremum is attributed to a small patch near it.
        distances = torch.cdist(COLOR_STRIDE * locate_extrema(*maps), patches.centres)
        costs = distances + patches.sizes[:, None] / 4
        nearest = costs.masked_fill(patches.weights[:, None] == 0, torch.inf).argmin(2)
        return excess * patches.weights.gather(1, nearest)


def compute_block_maps(images: Images) -> tuple[Tensor, Tensor]:
    """Return the blocks' colors and root gradient magnitudes (B, C + 1, H, W), and their counts."""
    table, unit = get_orientation_integral(images, GRADIENT_STRIDE)
    magnitudes = pool_gradient_magnitudes(table, COLOR_STRIDE // GRADIENT_STRIDE)
    magnitudes = safe_sqrt(magnitudes * (unit / COLOR_STRIDE**2)[:, None, None])
    maps = torch.cat([get_block_colors(images), magnitudes[:, None]], 1)
    return maps, (images.extent / COLOR_STRIDE).floor()
