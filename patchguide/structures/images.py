"""The batch of images that the stages receive."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from patchguide.errors import InputError
from patchguide.ops.color import LUMA_WEIGHTS, to_float, to_grayscale
from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.indexing import concatenate, to_device_tensor
from patchguide.structures.grouping import group_indices

T = TypeVar("T")


class ShapeGroups(NamedTuple):
    """Images stacked by shape and dtype, with each stack's indices in the original order."""

    stacks: list[Tensor]
    indices: list[list[int]]


def get_image_shape(image: Tensor) -> tuple[int, int]:
    """Validate a (C, H, W) image, and return its height and width."""
    if not isinstance(image, Tensor):
        raise InputError(f"an image must be a (C, H, W) tensor, got {type(image).__name__}")
    if image.ndim != 3 or len(image) not in (1, 3) or not image.numel():
        raise InputError(
            f"an image must be (C, H, W) with 1 or 3 channels, got {tuple(image.shape)}"
        )
    if image.is_complex() or image.is_meta:
        raise InputError(f"an image must hold real values, got {image.dtype} on {image.device}")
    return image.shape[1], image.shape[2]


def validate_batch(images: Tensor) -> Tensor:
    """Return `images` if it is a valid (B, C, H, W) batch."""
    if images.ndim != 4:
        raise InputError(
            f"images must be (B, C, H, W) or a list of (C, H, W), got {tuple(images.shape)}"
        )
    if not images.shape[0]:
        raise InputError("images is empty")
    get_image_shape(images[0])
    return images


def stack_by_shape(images: Tensor | Sequence[Tensor] | ShapeGroups) -> ShapeGroups:
    """Stack the images that have the same shape, dtype and device."""
    if isinstance(images, ShapeGroups):
        return images
    if isinstance(images, Tensor):
        return ShapeGroups([validate_batch(images)], [list(range(len(images)))])
    if not len(images):
        raise InputError("images is empty")
    keys = ((get_image_shape(image), len(image), image.dtype, image.device) for image in images)
    groups = list(group_indices(keys).values())
    return ShapeGroups([torch.stack([images[i] for i in group]) for group in groups], groups)


def restore_order(parts: Sequence[Tensor], groups: Iterable[Sequence[int]]) -> Tensor:
    """Concatenate the result of each group along dimension 0, in the order before grouping."""
    rows = concatenate(parts)
    order = [index for group in groups for index in group]
    if order == sorted(order):
        return rows
    return rows[to_device_tensor(sorted(range(len(order)), key=order.__getitem__), rows.device)]


class Images:
    """Images of any sizes in one padded tensor, with a cache for the maps derived from them.

    Each image lies at the top left, and is padded by replicating its edge. Coordinates are (x, y),
    and pixel (0, 0) covers [0, 1) × [0, 1).

    Args:
        pixels: (B, C, H, W) float32, from about 0 to 1.
        shapes: each image's height and width, if they are not (H, W).
        labels: (B,) class indices, while a stage is being fitted.

    >>> images = Images.from_images([torch.rand(1, 20, 30), torch.rand(1, 40, 10)])
    >>> images.pixels.shape, images.extent.tolist()
    (torch.Size([2, 1, 40, 30]), [[30.0, 20.0], [10.0, 40.0]])
    """

    def __init__(
        self,
        pixels: Tensor,
        shapes: Sequence[tuple[int, int]] | None = None,
        labels: Tensor | None = None,
    ) -> None:
        self.pixels, self.labels, self._shapes = pixels, labels, shapes
        self.gray_weights: Sequence[float] = LUMA_WEIGHTS
        self._cache: dict[Hashable, Any] = {}

    @staticmethod
    def from_images(images: "Images | Tensor | Sequence[Tensor]", labels: Any = None) -> "Images":
        """Create a batch from a (B, C, H, W) tensor or a list of (C, H, W) tensors."""
        if isinstance(images, Images):
            return images
        if isinstance(images, Tensor):
            batch = Images(to_float(validate_batch(images)))
        else:
            stacks, indices = stack_by_shape(images)
            batch = Images.from_groups(ShapeGroups([to_float(s) for s in stacks], indices))
        if labels is not None:
            batch.labels = torch.as_tensor(labels, device=batch.device)
        return batch

    @staticmethod
    def from_groups(groups: ShapeGroups) -> "Images":
        """Create a batch by padding the stacks of `groups` to a common shape."""
        if len(groups.stacks) == 1:
            return Images(groups.stacks[0])
        height, width = (max(stack.shape[dim] for stack in groups.stacks) for dim in (2, 3))
        shapes = {
            index: (stack.shape[2], stack.shape[3])
            for stack, indices in zip(*groups, strict=True)
            for index in indices
        }
        padded = [crop_or_pad(stack, height, width) for stack in groups.stacks]
        return Images(restore_order(padded, groups.indices), [shapes[i] for i in sorted(shapes)])

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each image's height and width."""
        return list(self._shapes or [(self.pixels.shape[2], self.pixels.shape[3])] * len(self))

    @property
    def extent(self) -> Tensor:
        """(B, 2): each image's width and height."""
        return self.get_or_compute("extent", self._create_extent)

    @property
    def grey(self) -> Tensor:
        """(B, 1, H, W): the images in grayscale."""
        return self.get_or_compute("gray", lambda: to_grayscale(self.pixels, self.gray_weights))

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called once for this batch and `key`."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def replace_pixels(self, pixels: Tensor) -> "Images":
        """Return a batch of the same shapes with other `pixels`."""
        images = Images(pixels, self._shapes)
        images.gray_weights = self.gray_weights
        return images

    def split_unpadded(self) -> ShapeGroups:
        """Return the images without their padding, stacked by shape."""
        if self._shapes is None:
            return ShapeGroups([self.pixels], [list(range(len(self)))])
        groups = group_indices(self._shapes)
        stacks = [
            self.pixels[..., :height, :width][to_device_tensor(indices, self.device)]
            for (height, width), indices in groups.items()
        ]
        return ShapeGroups(stacks, list(groups.values()))

    def apply_transform(self, transform: int) -> "Images":
        """Return the batch with a flip or quarter turn applied to each image within its extent."""
        pixels = self.pixels
        for axis in (axis for axis in (0, 1) if transform >> axis & 1):
            steps = torch.arange(pixels.shape[3 - axis], device=self.device)
            indices = (self.extent[:, axis, None].long() - 1 - steps).clamp_min(0)[:, None, None]
            pixels = pixels.gather(3 - axis, (indices.mT if axis else indices).expand_as(pixels))
        if transform & 4:
            images = self.replace_pixels(pixels.mT.contiguous())
            images._shapes = self._shapes and [(width, height) for height, width in self._shapes]
            return images
        return self.replace_pixels(pixels) if transform else self

    def _create_extent(self) -> Tensor:
        if self._shapes is not None:
            return to_device_tensor([(float(w), float(h)) for h, w in self._shapes], self.device)
        count, _, height, width = self.pixels.shape
        return torch.stack([self.pixels.new_full((count,), size) for size in (width, height)], 1)
