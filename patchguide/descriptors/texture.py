"""Small contrast-normalized pixel patches, for the fine texture and color that SIFT misses."""

import torch
from torch import Tensor

from patchguide.descriptors.base import Descriptor
from patchguide.ops.color import average_blocks, to_opponent_colors
from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.symmetry import get_patch_permutation
from patchguide.ops.texture import gather_normalized_patches
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int


class Texture(Descriptor):
    """Reads `side` × `side` pixels from the pyramid level that is nearest each patch's size.

    The patch's mean is removed and its norm is compressed logarithmically. The mean opponent color
    and the level precede the principal components.

    Args:
        components: the number of principal components.
        side: the patch size at each level, in that level's pixels.
        levels: the number of pyramid levels, each half the size of the one before.
        samples: about how many patches the PCA is fitted on, or `None` for all.

    >>> from patchguide.samplers import Even
    >>> images, sampler = torch.rand(2, 3, 64, 64), Even(100, sizes=[6, 12])
    >>> Texture().fit(images, sampler)(images, sampler(images)).values.shape
    torch.Size([2, 100, 24])
    """

    def __init__(
        self, components: int = 20, side: int = 6, levels: int = 2, samples: int | None = 10_000
    ) -> None:
        side = check_int("side", side, 2, 16)
        super().__init__(check_int("components", components, 1, side**2), samples)
        self.side, self.levels = side, check_int("levels", levels, 1, 6)

    def get_output_dimension(self, channel_count: int = 1) -> int:
        return super().get_output_dimension() + channel_count + 1

    def get_color_dimension(self, channel_count: int = 1) -> int:
        return channel_count

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        return super().estimate_memory(pixel_count, patch_count) + 4 * patch_count * self.side**2

    def get_permutation(self, images: Images, patches: Patches, transform: int) -> Tensor:
        return get_patch_permutation(images.pixels.shape[1], self.side, transform, images.device)

    def measure(self, images: Images, patches: Patches) -> Tensor:
        return self.measure_with_invariants(images, patches)[-1]

    def measure_with_invariants(self, images: Images, patches: Patches) -> list[Tensor]:
        min_size = self.side << (self.levels - 1)
        height, width = (max(size, min_size) for size in images.pixels.shape[2:])
        maps = [to_opponent_colors(crop_or_pad(images.pixels, height, width))]
        for _ in range(1, self.levels):
            maps.append(average_blocks(maps[-1], 2))
        pyramid = torch.cat([level.flatten(2) for level in maps], 2)
        invariants, values = gather_normalized_patches(
            pyramid,
            images.extent,
            patches.centres,
            patches.sizes,
            height,
            width,
            self.side,
            self.levels,
        )
        return [invariants, values]
