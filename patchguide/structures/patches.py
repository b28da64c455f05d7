"""Sets of square patches, and their pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from patchguide.ops.gradients import compute_gradient_energy_moments
from patchguide.ops.indexing import batched_gather, sample_systematic, to_device_tensor
from patchguide.ops.patches import resize_patches
from patchguide.ops.symmetry import transform_positions
from patchguide.structures.images import Images

MAX_PATCH_SIZE = 4096
MAX_OFFSET_STD = 2.5
MIN_STD = 4.0


@dataclass(frozen=True)
class PatchGrid:
    """Top left corners every `step` pixels. The patches are ordered by size, row and column."""

    sizes: tuple[int, ...]
    step: int


@dataclass(frozen=True)
class Patches:
    """N patches in each of B images, in pixels.

    Attributes:
        centres: (B, N, 2) as (x, y).
        sizes: (B, N) edge lengths.
        weights: (B, N), one for a patch and zero for padding.
        grid: set if the patches are regular, which some descriptors compute faster.

    >>> patches = Patches.from_grid(Images(torch.rand(2, 1, 8, 8)), sizes=[4], step=2)
    >>> patches.centres[0, :3].tolist()
    [[2.0, 2.0], [4.0, 2.0], [6.0, 2.0]]
    """

    centres: Tensor
    sizes: Tensor
    weights: Tensor
    grid: PatchGrid | None = None

    @staticmethod
    def from_grid(images: Images, sizes: Sequence[int], step: int = 1) -> "Patches":
        """Create every grid patch that lies inside its image, or the first one if none does."""
        counts = [max(0, length - min(sizes)) // step + 1 for length in images.pixels.shape[2:]]
        size_column = to_device_tensor(sizes, images.device).float()[:, None]
        y, x = (torch.arange(count, device=images.device) * step for count in counts)
        max_offsets = (images.extent[:, :, None, None] - size_column).clamp_min(0)
        is_valid_x, is_valid_y = (x <= max_offsets[:, 0]).float(), (y <= max_offsets[:, 1]).float()
        centers = (x + size_column / 2)[:, None], (y + size_column / 2)[..., None]
        image_count = images.pixels.shape[0]
        return Patches(
            torch.stack(torch.broadcast_tensors(*centers)).flatten(1).T.expand(image_count, -1, -1),
            size_column.expand(-1, counts[0] * counts[1]).flatten().expand(image_count, -1),
            (is_valid_y[..., None] * is_valid_x[..., None, :]).flatten(1),
            PatchGrid(tuple(sizes), step),
        )

    @staticmethod
    def from_normalized_positions(images: Images, positions: Tensor, sizes: Tensor) -> "Patches":
        """Create patches of `sizes` (N,) at `positions` (B or 1, N, 2) in [0, 1]².

        At 0 and 1, a quarter of the patch's width lies outside the image.
        """
        sizes = sizes.expand(images.pixels.shape[0], -1)
        ranges = (images.extent[:, None] - sizes[..., None] / 2).clamp_min(0)
        centers = images.extent[:, None] / 2 + (positions - 0.5) * ranges
        return Patches(centers, sizes, torch.ones_like(sizes))

    @staticmethod
    def concatenate_sets(parts: Sequence["Patches"]) -> "Patches":
        """Concatenate sets of patches of the same images."""
        fields = zip(*((part.centres, part.sizes, part.weights) for part in parts), strict=True)
        centers, sizes, weights = (torch.cat(field, 1) for field in fields)
        return Patches(centers, sizes, weights)

    @property
    def count(self) -> int:
        return self.weights.shape[1]

    def select_indices(self, indices: Tensor) -> "Patches":
        """Return the patches `indices` (B, M) of each image."""
        sizes, weights = self.sizes.gather(1, indices), self.weights.gather(1, indices)
        return Patches(batched_gather(self.centres, indices), sizes, weights)

    def apply_transform(self, images: Images, transform: int) -> "Patches":
        """Return the same patches in `images.apply_transform(transform)`."""
        centers = transform_positions(self.centres, images.extent[:, None], transform)
        return Patches(centers, self.sizes, self.weights)

    def draw_subset(self, images: Images, count: int | None) -> "Patches":
        """Return at most `count` valid patches of each image, for fitting."""
        if count is None or count >= self.count:
            return self
        # An offset that depends on the content selects different patches in each image.
        offset = (images.pixels[:, 0, :8, :8].sum((1, 2)) * 997).remainder(1)
        return self.select_indices(sample_systematic(self.weights, count, offset[:, None]))

    def split_chunks(self, chunk_size: int) -> list["Patches"]:
        """Split into consecutive chunks of `chunk_size` patches, to bound memory."""
        fields = [field.split(chunk_size, 1) for field in (self.centres, self.sizes, self.weights)]
        return [Patches(*chunk) for chunk in zip(*fields, strict=True)]

    def get_top_left_corners(self, images: Images) -> tuple[Tensor, Tensor]:
        """Return integer corners (B, N, 2), moved inside the image, and integer sizes (B, N)."""
        sizes = self.sizes.nan_to_num().round().clamp(1, MAX_PATCH_SIZE)
        max_offsets = (images.extent[:, None] - sizes[..., None]).clamp_min(0)
        corners = (
            (self.centres.nan_to_num() - sizes[..., None] / 2)
            .round()
            .clamp_min(0)
            .minimum(max_offsets)
        )
        return corners.long(), sizes.long()

    def normalize_positions(self, images: Images, mode: str) -> tuple[Tensor, Tensor | None]:
        """Express the centers from about 0 to 1.

        Args:
            images: the batch that holds the patches.
            mode: `relative` measures from the mean and standard deviation of the gradient
                energy's position. Any other mode measures from the image's edges.

        Returns:
            The (x, y) positions (B, N, 2), and for `relative` a mask (B, N) that is false for
            patches far outside the content, which would only reveal where that content lies.
        """
        if mode != "relative":
            return (self.centres.mT / images.extent[..., None]).mT, None
        mean, std = images.get_or_compute(
            "energy_moments", lambda: compute_gradient_energy_moments(images.grey, images.extent)
        )
        offsets = (self.centres - mean[:, None]) / std.clamp_min(MIN_STD)[:, None]
        is_near = (offsets.abs().amax(2) < MAX_OFFSET_STD) & (self.weights > 0)
        # Uniform energy gives the absolute position.
        return offsets / math.sqrt(12) + 0.5, is_near | ~is_near.any(1, keepdim=True)


def extract_patches(
    images: Images | Tensor | Sequence[Tensor], patches: Patches, side: int = 15
) -> Tensor:
    """Crop patches, and resize each by area averaging.

    Args:
        images: a batch, a (B, C, H, W) tensor or a list of (C, H, W) tensors.
        patches: N patches of each image. One that overlaps the edge is moved inside.
        side: the output size.

    Returns:
        (B, N, C, side, side).

    >>> images = Images(torch.rand(2, 1, 16, 16))
    >>> extract_patches(images, Patches.from_grid(images, sizes=[7, 11])).shape
    torch.Size([2, 200, 1, 15, 15])
    """
    images = Images.from_images(images)
    return resize_patches(images.pixels, *patches.get_top_left_corners(images), side)
