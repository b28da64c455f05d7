"""The feature maps of a pretrained network, sampled at the patches."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from patchguide.descriptors.base import Descriptor
from patchguide.descriptors.timm_network import SAVED_PREFIX, TimmNetwork
from patchguide.ops.precision import disable_autocast
from patchguide.stats.pca import PCA, Moments
from patchguide.structures.batches import BatchIterable
from patchguide.structures.features import FIT_PATCHES_PER_IMAGE, Features
from patchguide.structures.images import Images, restore_order
from patchguide.structures.patches import Patches
from patchguide.validation import check_int

ACTIVATION_BYTES_PER_PIXEL = 100
MIN_VARIANCE = 1e-7


class Backbone(Descriptor):
    """Runs a frozen timm network once for each image, and interpolates its maps at patch centers.

    A descriptor is `levels` blocks of `components` values, one block for each map. A model whose
    first branch has this descriptor pools each block separately: see `FeatureMapBranch`.

    Args:
        model: a timm model name, or a directory with timm's `config.json` and weights. `fit`
            downloads or reads the weights, which then belong to the state dict.
        size: each image is stretched to a square of this many pixels.
        levels: the number of feature maps: a CNN's last stages, or evenly spaced ViT blocks.
        components: the dimension of each map after a PCA. A narrower map is padded with zeros.
        samples: about how many patches each PCA is fitted on, or `None` for all.
    """

    def __init__(
        self,
        model: str = "vit_small_patch14_dinov2.lvd142m",
        size: int = 224,
        levels: int = 3,
        components: int = 128,
        samples: int | None = 20_000,
    ) -> None:
        super().__init__(None, samples)
        self.size, self.levels = check_int("size", size, 32, 2048), check_int("levels", levels)
        self.components: int = check_int("components", components)
        self.model = str(model)
        self.network = TimmNetwork(self.model, self.size, self.levels)
        self.projections: Any = nn.ModuleList(PCA(self.components) for _ in range(self.levels))

    def get_saved_config(self) -> dict[str, Any]:
        return {**self.get_config(), "model": SAVED_PREFIX + self.network.name}

    def get_output_dimension(self, channel_count: int = 1) -> int:
        return self.levels * self.components

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        activation_bytes = ACTIVATION_BYTES_PER_PIXEL * self.size**2
        return max(super().estimate_memory(pixel_count, patch_count), activation_bytes)

    @disable_autocast
    @torch.no_grad()
    def fit(self, images: Any, sample: Callable[[Images], Patches], symmetry: str = "none") -> Self:
        self.network.load_weights()
        batches = BatchIterable.from_batches(images, Images.from_images)
        if self.samples:
            batches = batches.take_images(math.ceil(self.samples / FIT_PATCHES_PER_IMAGE))

        def summarize_batch(batch: Images) -> list[Moments]:
            patches = sample(batch).draw_subset(batch, FIT_PATCHES_PER_IMAGE)
            return [
                Moments.from_rows(_interpolate_map(each, batch, patches), patches.weights)
                for each in self.compute_outputs(batch)[0]
            ]

        moments_by_level = zip(*batches.map(summarize_batch), strict=True)
        for projection, moments in zip(self.projections, moments_by_level, strict=True):
            projection.fit(moments)
        return self

    def compute_outputs(self, images: Images) -> tuple[list[Tensor], Tensor]:
        """Return the maps (B, H, W, C), whose vectors have unit norm, and the output (B, D)."""

        def run_network() -> tuple[list[Tensor], Tensor]:
            stacks, indices = images.split_unpadded()
            resized = [F.interpolate(s, self.size, mode="bicubic", antialias=True) for s in stacks]
            maps, output = self.network(restore_order(resized, indices).clamp(0, 1))
            maps = [F.normalize(each.movedim(1, 3), dim=3) for each in maps]
            return [F.pad(m, (0, max(0, self.components - m.shape[3]))) for m in maps], output

        return images.get_or_compute(("backbone", id(self)), run_network)

    def compute_descriptors(
        self, images: Images, patches: Patches, permutations: list[Tensor | None]
    ) -> list[Tensor]:
        blocks = []
        for pca, feature_map in zip(self.projections, self.compute_outputs(images)[0], strict=True):
            # Partial whitening, so that the leading components do not dominate k-means.
            scales = (pca.explained_variance + MIN_VARIANCE) ** -0.25
            blocks.append(_interpolate_map(pca(feature_map), images, patches) * scales)
        return [torch.cat(blocks, 2)]

    def split_levels(self, features: Features) -> list[Features]:
        """Return the features of each map."""
        return [replace(features, values=each) for each in features.values.chunk(self.levels, 2)]


def _interpolate_map(feature_map: Tensor, images: Images, patches: Patches) -> Tensor:
    """Sample `feature_map` (B, H, W, C), which covers each image, as (B, N, C)."""
    grid = 2 * patches.centres[:, None] / images.extent[:, None, None] - 1
    samples = F.grid_sample(feature_map.movedim(3, 1), grid, "bilinear", "border", False)
    return samples[:, :, 0].mT
