"""A low-discrepancy cover of the image."""

from collections.abc import Sequence

from patchguide.samplers.base import DescriptorFunction
from patchguide.samplers.budget import Budgeted
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches


class Even(Budgeted):
    """Distributes patches evenly over the image, without gaps or clusters.

    Args:
        patches: the number of patches.
        sizes: their sizes in pixels.
        seed: seeds the positions, which are the same for every image.

    >>> import torch
    >>> Even(patches=100)(torch.rand(2, 1, 96, 96)).centres.shape
    torch.Size([2, 100, 2])
    """

    def __init__(
        self, patches: int = 500, sizes: Sequence[int] = (32, 48, 64), seed: int = 0
    ) -> None:
        super().__init__(patches=patches, sizes=sizes, seed=seed)

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        return self.sample_unfitted(images)
