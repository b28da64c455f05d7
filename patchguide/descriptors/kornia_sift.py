"""kornia's dense SIFT, sampled at the patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from patchguide.descriptors.base import Descriptor
from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.indexing import batched_gather, to_device_tensor
from patchguide.ops.sift import SIFT_DIMENSION
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int, check_int_sequence


class KorniaSift(Descriptor):
    """Runs `kornia.feature.DenseSIFTDescriptor` at several scales, and looks up each patch.

    A patch takes the scale whose 4 × 4 cells are nearest its size, and the output nearest its
    center. The descriptors keep kornia's layout, clipping and RootSIFT.

    Args:
        components: the dimension after a PCA, or `None` for all 128.
        cell_sizes: kornia's `spatial_bin_size` at each scale.
        stride: the distance between kornia's outputs, in pixels.
        samples: about how many patches the PCA is fitted on, or `None` for all.

    >>> from patchguide.samplers import Even
    >>> images = torch.rand(2, 1, 64, 64)
    >>> KorniaSift()(images, Even(patches=10)(images)).values.shape
    torch.Size([2, 10, 128])
    """

    def __init__(
        self,
        components: int | None = None,
        cell_sizes: Sequence[int] = (4, 8, 12, 16),
        stride: int = 4,
        samples: int | None = 20_000,
    ) -> None:
        from kornia.feature import DenseSIFTDescriptor

        if components is not None:
            check_int("components", components, 1, SIFT_DIMENSION)
        super().__init__(components, samples)
        self.cell_sizes = check_int_sequence("cell_sizes", cell_sizes, 2, 64)
        self.stride = check_int("stride", stride, 1, 64)
        # A tuple keeps kornia's constant filters out of the state dict, and kornia moves them to
        # the input's device itself. Its constructor draws from the global generator.
        with torch.random.fork_rng(devices=[]):
            self.dense_descriptors = tuple(
                DenseSIFTDescriptor(
                    spatial_bin_size=size, stride=self.stride, padding=0
                ).requires_grad_(False)
                for size in self.cell_sizes
            )

    @property
    def measured_dimensions(self) -> int:
        return SIFT_DIMENSION

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        map_bytes = 4 * SIFT_DIMENSION * (len(self.cell_sizes) + 3) * pixel_count // self.stride**2
        return super().estimate_memory(5 * pixel_count, patch_count) + map_bytes

    def measure(self, images: Images, patches: Patches) -> Tensor:
        maps = images.get_or_compute(
            f"kornia_sift/{self.cell_sizes}/{self.stride}", lambda: self._compute_maps(images)
        )
        supports = 4 * to_device_tensor(self.cell_sizes, images.device)
        scale_indices = (patches.sizes[..., None] / supports).log().abs().argmin(2, keepdim=True)
        values = patches.sizes.new_zeros(())
        for index, (size, dense) in enumerate(zip(self.cell_sizes, maps, strict=True)):
            # Output 0 is centered on this coordinate, by kornia's convention.
            origin = 1.5 * size + size % 2 / 2
            max_steps = ((images.extent[:, None] - 2 * origin) / self.stride).floor().clamp_min(0)
            steps = ((patches.centres - origin) / self.stride).round().clamp_min(0)
            x, y = steps.minimum(max_steps).long().unbind(2)
            descriptors = batched_gather(dense.flatten(2).mT, y * dense.shape[3] + x)
            values = descriptors.where(scale_indices == index, values)
        return values

    def _compute_maps(self, images: Images) -> list[Tensor]:
        maps = []
        for size, descriptor in zip(self.cell_sizes, self.dense_descriptors, strict=True):
            # The margin keeps kornia's zero padding, which depends on the batch, out of reach.
            shape = (max(length, 3 * size + 1) + size for length in images.pixels.shape[2:])
            maps.append(descriptor(crop_or_pad(images.grey, *shape)))
        return maps
