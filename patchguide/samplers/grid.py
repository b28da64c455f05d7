"""One patch for each cell of a grid that is stretched over the image."""

import torch

from patchguide.ops.geometry import create_cell_centers
from patchguide.samplers.base import DescriptorFunction, Sampler
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int


class Grid(Sampler):
    """Centers a patch on each cell. The patches are twice the cells' size, so they overlap.

    Args:
        cells: the number of cells along each axis.

    >>> Grid(cells=2)(torch.rand(1, 1, 8, 16)).centres[0].tolist()
    [[4.0, 2.0], [12.0, 2.0], [4.0, 6.0], [12.0, 6.0]]
    """

    is_exhaustive = True

    def __init__(self, cells: int = 16) -> None:
        super().__init__()
        self.cells = check_int("cells", cells, 1, 256)

    def sample(self, images: Images, describe: DescriptorFunction | None) -> Patches:
        return self.sample_unfitted(images)

    def sample_unfitted(self, images: Images) -> Patches:
        centers = create_cell_centers(self.cells, images.device) * images.extent[:, None]
        sizes = 2 * images.extent.prod(1, keepdim=True).sqrt() / self.cells
        sizes = sizes.expand(-1, self.cells**2)
        return Patches(centers, sizes, torch.ones_like(sizes))

    def estimate_patch_count(self, pixel_count: int) -> int:
        return self.cells**2
