"""Raw grayscale patches, optionally passed through any module."""

import torch
from torch import Tensor, nn

from patchguide.descriptors.base import PATCH_CHUNK_SIZE, Descriptor
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches, extract_patches
from patchguide.validation import check_int


class Crops(Descriptor):
    """Resizes each grayscale patch, and flattens it or passes it to `network`.

    Args:
        side: the size after resizing.
        components: the dimension after a PCA, or `None` for no PCA.
        samples: about how many patches the PCA is fitted on, or `None` for all.
        network: maps (N, 1, side, side) to (N, D), as kornia's descriptors do.

    >>> from patchguide.samplers import Dense
    >>> images = torch.rand(2, 1, 32, 32)
    >>> Crops(side=8)(images, Dense(sizes=[16], step=16)(images)).values.shape
    torch.Size([2, 4, 64])
    """

    def __init__(
        self,
        side: int = 32,
        components: int | None = None,
        samples: int | None = 20_000,
        network: nn.Module | None = None,
    ) -> None:
        super().__init__(components, samples)
        self.side = check_int("side", side, 1, 256)
        self.network = None if network is None else network.eval()

    @property
    def measured_dimensions(self) -> int:
        if self.network is None:
            return self.side**2
        device = next((tensor.device for tensor in self.network.state_dict().values()), None)
        with torch.no_grad():
            return self.network(torch.zeros(2, 1, self.side, self.side, device=device))[0].numel()

    def estimate_memory(self, pixel_count: int, patch_count: int) -> int:
        crop_bytes = 16 * min(patch_count, PATCH_CHUNK_SIZE) * self.side**2
        return super().estimate_memory(pixel_count, patch_count) + crop_bytes

    def measure(self, images: Images, patches: Patches) -> Tensor:
        crops = extract_patches(images.replace_pixels(images.grey), patches, self.side)
        vectors = crops if self.network is None else self.network(crops.flatten(0, 1))
        return vectors.reshape(*crops.shape[:2], -1)
