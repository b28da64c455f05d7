"""The base class of samplers with a fixed number of patches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from patchguide.ops.indexing import sample_systematic, sample_uniform
from patchguide.samplers.base import Sampler
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches
from patchguide.validation import check_int, check_int_sequence

MAX_PATCH_COUNT = 100_000
R2_INCREMENTS = (0.7548776662466927, 0.5698402909980532, 0.6180339887498949)
"""Roberts's R2 sequence for x and y, and the golden ratio for the size."""


class Budgeted(Sampler):
    """Takes a fixed number of patches from every image.

    Args:
        buffer_names: the buffers that `fit` fills.
        patches: the number of patches.
        sizes: their sizes in pixels, used equally often.
        seed: seeds `table`.
        pool: how many rows `table` has for each patch.
    """

    table: Tensor
    """(patches × pool, 3): samples in [0, 1) for each patch's x, y and size."""
    size_options: Tensor

    def __init__(
        self, *buffer_names: str, patches: int, sizes: Sequence[int], seed: int, pool: int = 1
    ) -> None:
        super().__init__(*buffer_names)
        self.patches = check_int("patches", patches, 1, MAX_PATCH_COUNT)
        self.sizes = check_int_sequence("sizes", sizes, 4, 1024)
        self.seed = check_int("seed", seed, 0)
        self.register_buffer("table", self.generate_unit_samples(self.patches * pool))
        self.register_buffer("size_options", torch.tensor(self.sizes).float(), persistent=False)

    def generate_unit_samples(self, count: int) -> Tensor:
        """Return (count, 3) points of a low-discrepancy sequence, of which any range is even."""
        points = np.arange(count)[:, None] * R2_INCREMENTS + sample_uniform(self.seed, 3).numpy()
        return torch.from_numpy((points % 1).astype(np.float32)).clamp_max(1 - 1e-6)

    def sample_unfitted(self, images: Images) -> Patches:
        return self.create_patches(images, self.table[: self.patches])

    def estimate_patch_count(self, pixel_count: int) -> int:
        return len(self.table)

    def create_patches(self, images: Images, table: Tensor) -> Patches:
        """Return one patch for each row of `table` (N, 3)."""
        sizes = self.get_patch_sizes(table)
        return Patches.from_normalized_positions(images, table[None, :, :2], sizes)

    def in_cells(self, images: Images, saliency: Tensor, table: Tensor) -> Patches:
        """Distribute patches over a grid in proportion to saliency (Bai et al., Equation 6).

        Args:
            images: the batch.
            saliency: (B, n, n), not negative. Each cell's count is within one of its expectation.
            table: (N, 3), each patch's position within its cell, and its size.
        """
        grid_size = saliency.shape[2]
        cells = sample_systematic(saliency.flatten(1), len(table))
        corners = torch.stack([cells % grid_size, cells // grid_size], 2)
        centers = (corners + table[:, :2]) * (images.extent[:, None] / grid_size)
        sizes = self.get_patch_sizes(table).expand_as(cells)
        return Patches(centers, sizes, torch.ones_like(sizes))

    def get_patch_sizes(self, table: Tensor) -> Tensor:
        """Return the size (N,) that each row of `table` selects."""
        return self.size_options[(table[:, 2] * len(self.sizes)).long()]
