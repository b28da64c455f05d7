"""SIFT at any position and size."""

import torch
from torch import Tensor

from patchguide.descriptors.base import Descriptor
from patchguide.ops.sift import SIFT_DIMENSION, get_sift_permutation
from patchguide.structures.images import Images
from patchguide.structures.maps import sample_colors, sample_sift
from patchguide.structures.patches import Patches
from patchguide.validation import check_bool, check_int


class Sift(Descriptor):
    """Upright RootSIFT of 4 × 4 cells and 8 orientations, from 25 lookups a patch.

    Args:
        components: the dimension after a PCA, or `None` for all 128.
        appearance: prepend what SIFT ignores: brightness, two opponent colors in a color image,
            and log contrast.
        grain: cell edges snap to multiples of this many pixels.
        samples: about how many patches the PCA is fitted on, or `None` for all.

    >>> from patchguide.samplers import Even
    >>> images = torch.rand(2, 1, 64, 64)
    >>> Sift()(images, Even(patches=10)(images)).values.shape
    torch.Size([2, 10, 128])
    """

    def __init__(
        self,
        components: int | None = None,
        appearance: bool = False,
        grain: int = 2,
        samples: int | None = 20_000,
    ) -> None:
        if components is not None:
            check_int("components", components, 1, SIFT_DIMENSION)
        super().__init__(components, samples)
        self.appearance = check_bool("appearance", appearance)
        self.grain = check_int("grain", grain, 1, 16)

    @property
    def measured_dimensions(self) -> int:
        return SIFT_DIMENSION

    def get_output_dimension(self, channel_count: int = 1) -> int:
        return super().get_output_dimension(channel_count) + (1 + channel_count) * self.appearance

    def get_color_dimension(self, channel_count: int = 1) -> int:
        return channel_count if self.appearance else 0

    def measure(self, images: Images, patches: Patches) -> Tensor:
        return sample_sift(images, patches.centres, patches.sizes[..., None], self.grain)[0]

    def measure_with_invariants(self, images: Images, patches: Patches) -> list[Tensor]:
        sift, contrast = sample_sift(images, patches.centres, patches.sizes[..., None], self.grain)
        if not self.appearance:
            return [sift]
        return [
            sample_colors(images, patches),
            0.1 * torch.log(contrast[..., None] * 50 + 0.05),
            sift,
        ]

    def get_permutation(self, images: Images, patches: Patches, transform: int) -> Tensor:
        return get_sift_permutation(transform, images.device)
