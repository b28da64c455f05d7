"""Patches at every position (Deselaers et al., section 2.1)."""

from collections.abc import Sequence

from patchguide.samplers.base import DescriptorFunction, Sampler
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int, check_int_sequence


class Dense(Sampler):
    """Takes every patch on a regular grid that lies inside the image.

    Args:
        sizes: the patch sizes in pixels.
        step: the grid's spacing in pixels.

    >>> import torch
    >>> int(Dense(sizes=[7, 11])(torch.rand(1, 1, 16, 16)).weights.sum())
    136
    """

    is_exhaustive = True

    def __init__(self, sizes: Sequence[int] = (7, 11, 21, 31), step: int = 1) -> None:
        super().__init__()
        self.sizes = check_int_sequence("sizes", sizes, 1, 1024)
        self.step = check_int("step", step)

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        return self.sample_unfitted(images)

    def sample_unfitted(self, images: Images) -> Patches:
        return Patches.from_grid(images, self.sizes, self.step)

    def estimate_patch_count(self, pixel_count: int) -> int:
        return len(self.sizes) * pixel_count // self.step**2
