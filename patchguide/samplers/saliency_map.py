"""Sampling from a saliency map that is updated as patches are classified (Moosmann et al.)."""

import math
from collections.abc import Sequence

import torch

from patchguide.ops.precision import EPSILON
from patchguide.samplers.base import DescriptorFunction, require_descriptor, require_labels
from patchguide.samplers.budget import Budgeted
from patchguide.stats.forest import ExtraTrees
from patchguide.structures.batches import BatchIterable
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_float, check_int

FIT_PATCH_COUNT = 60_000
MAX_FIT_IMAGES = 500
MAP_SIZE = 16
KERNEL_SIGMA = 0.04
"""As a fraction of the image's size."""


class SaliencyMap(Budgeted):
    """Draws patches in several passes: the first evenly, each later one from the map so far.

    The map is the kernel-weighted mean of the classified patches' confidence above chance.

    Args:
        patches: the total number of patches.
        sizes: their sizes in pixels.
        rounds: the number of passes.
        trees: the number of randomized trees that classify a patch.
        sharpness: the exponent of the map.
        seed: seeds the positions and the trees.

    >>> from patchguide.descriptors import Sift
    >>> images = Images.from_images(torch.rand(4, 1, 80, 80), labels=[0, 1, 0, 1])
    >>> SaliencyMap(patches=20).fit(images, Sift())(images, Sift()).centres.shape
    torch.Size([4, 20, 2])
    """

    def __init__(
        self,
        patches: int = 500,
        sizes: Sequence[int] = (32, 48, 64),
        rounds: int = 4,
        trees: int = 10,
        sharpness: float = 2.0,
        seed: int = 0,
    ) -> None:
        super().__init__(patches=patches, sizes=sizes, seed=seed)
        self.rounds = check_int("rounds", rounds, 1, 64)
        self.trees = check_int("trees", trees, 1, 1000)
        self.sharpness = check_float("sharpness", sharpness, 0, 8)
        self.forest = ExtraTrees(self.trees, seed=seed)

    def learn(self, images: BatchIterable[Images], describe: DescriptorFunction | None) -> None:
        descriptor, images = require_descriptor(describe), images.take_images(MAX_FIT_IMAGES)
        table = self.table[: math.ceil(FIT_PATCH_COUNT / images.image_count)]
        results = images.map(
            lambda b: (descriptor(b, self.create_patches(b, table)).values, require_labels(b))
        )
        points, labels = (torch.cat(parts) for parts in zip(*results, strict=True))
        self.forest.fit(points.flatten(0, 1), labels[:, None].expand(-1, len(table)).flatten())

    @torch.no_grad()
    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        first_table, *later_tables = self.table.tensor_split(min(self.rounds, self.patches))
        parts = [self.create_patches(images, first_table)]
        grid = (torch.arange(MAP_SIZE, device=images.device) + 0.5) / MAP_SIZE
        confidence_sums, density = grid.new_zeros(2, images.pixels.shape[0], MAP_SIZE, MAP_SIZE)
        for table in later_tables:
            probabilities = self.forest(require_descriptor(describe)(images, parts[-1]).values)
            confidence = (probabilities.amax(2) - 1 / probabilities.shape[2]).clamp_min(0)
            positions = parts[-1].centres / images.extent[:, None]
            offsets = (positions[..., None] - grid) / KERNEL_SIGMA
            x_kernel, y_kernel = (offsets.square() / -2).clamp_min(-30).exp().unbind(2)
            confidence_sums = confidence_sums + (y_kernel * confidence[..., None]).mT @ x_kernel
            density = density + y_kernel.mT @ x_kernel
            # Where no patch was drawn yet, the map tends to the image's mean.
            mean = confidence_sums.sum((1, 2), keepdim=True) / density.sum((1, 2), keepdim=True)
            saliency = ((confidence_sums + 0.1 * mean) / (density + 0.1)) ** self.sharpness
            parts.append(self.in_cells(images, saliency + EPSILON, table))
        return Patches.concatenate_sets(parts)
