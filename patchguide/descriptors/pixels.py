"""Resized patches reduced by PCA (Deselaers et al., section 2.1)."""

from torch import Tensor

from patchguide.descriptors.base import PATCH_CHUNK_SIZE, Descriptor
from patchguide.ops.patches import project_dense_patches
from patchguide.ops.symmetry import get_patch_permutation
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches, extract_patches
from patchguide.validation import check_bool, check_int


class Pixels(Descriptor):
    """Resizes each patch, and projects it onto principal components.

    Both steps are linear, so on a regular grid each pair of a size and a component is one filter,
    and no patch is cropped.

    Args:
        components: the number of principal components.
        side: the size after resizing.
        drop_first: replace the first component, which is brightness, by one more at the end.
        samples: about how many patches the PCA is fitted on, or `None` for all.

    >>> import torch
    >>> from patchguide.samplers import Dense
    >>> images, sampler = torch.rand(2, 1, 32, 32), Dense(sizes=[7])
    >>> Pixels().fit(images, sampler)(images, sampler(images)).values.shape
    torch.Size([2, 676, 6])
    """

    def __init__(
        self,
        components: int = 6,
        side: int = 15,
        drop_first: bool = True,
        samples: int | None = 100_000,
    ) -> None:
        skip = int(check_bool("drop_first", drop_first))
        side = check_int("side", side, 2, 64)
        super().__init__(check_int("components", components, 1, side**2 - skip), samples, skip)
        self.side, self.drop_first = side, drop_first

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        crop_bytes = 4 * min(patch_count, PATCH_CHUNK_SIZE) * self.side**2
        return max(super().estimate_memory(pixel_count, patch_count), crop_bytes)

    def measure(self, images: Images, patches: Patches) -> Tensor:
        return extract_patches(images, patches, self.side).flatten(2)

    def get_permutation(self, images: Images, patches: Patches, transform: int) -> Tensor | None:
        if patches.grid is None:
            # Such a patch may be larger than its image, whose padding is not symmetric.
            return None
        return get_patch_permutation(images.pixels.shape[1], self.side, transform, images.device)

    def compute_descriptors(
        self, images: Images, patches: Patches, permutations: list[Tensor | None]
    ) -> list[Tensor]:
        if self.pca is None or patches.grid is None:
            return super().compute_descriptors(images, patches, permutations)
        grid = patches.grid.sizes, patches.grid.step
        return [
            project_dense_patches(images.pixels, *self.pca.get_projection(each), *grid)
            .flatten(2)
            .mT
            for each in permutations
        ]
