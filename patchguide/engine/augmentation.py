"""Seeded, edited copies of the training images, for conditions that those images lack."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from patchguide.errors import ParameterError
from patchguide.ops.indexing import to_device_tensor
from patchguide.structures.images import Images, ShapeGroups

COPIES_PER_TRANSFORM = 3
COMBINATION_PROBABILITY = 0.25
"""How often a copy for one transform also gets each of the others."""
MAX_SCALE_FACTOR, MAX_GAIN = 1.5, 1.6
BLUR_SIGMA_RANGE, BLUR_KERNEL_SIZE = (0.5, 2.0), 13
MAX_NOISE_STD = 0.08
BLACK_FILL_PROBABILITY = 1 / 3
"""Corners are black in an image that software turned, and show more of a part that was turned."""


def _warp_pixels(pixels: Tensor, degrees: Tensor, factors: Tensor, random_values: Tensor) -> Tensor:
    from kornia.geometry.transform import get_rotation_matrix2d, warp_affine

    height, width = pixels.shape[2:]
    centers = pixels.new_tensor([[(width - 1) / 2, (height - 1) / 2]]).expand(len(pixels), -1)
    matrices = get_rotation_matrix2d(centers, degrees, factors[:, None].expand(-1, 2))
    warp = partial(warp_affine, pixels, matrices, (height, width))
    is_black = random_values[:, None, None, None] < BLACK_FILL_PROBABILITY
    return warp(padding_mode="zeros").where(is_black, warp(padding_mode="reflection"))


def _rotate_pixels(pixels: Tensor, strengths: Tensor, random_values: Tensor) -> Tensor:
    return _warp_pixels(pixels, 360 * strengths, torch.ones_like(strengths), random_values)


def _scale_pixels(pixels: Tensor, strengths: Tensor, random_values: Tensor) -> Tensor:
    factors = MAX_SCALE_FACTOR ** (2 * strengths - 1)
    return _warp_pixels(
        pixels, torch.zeros_like(strengths), factors, torch.ones_like(random_values)
    )


def _apply_gain(pixels: Tensor, strengths: Tensor, random_values: Tensor) -> Tensor:
    from kornia.enhance import adjust_contrast

    return adjust_contrast(pixels, MAX_GAIN ** (2 * strengths - 1))


def _blur_pixels(pixels: Tensor, strengths: Tensor, random_values: Tensor) -> Tensor:
    from kornia.filters import gaussian_blur2d

    low, high = BLUR_SIGMA_RANGE
    sigmas = (low * (high / low) ** strengths)[:, None].expand(-1, 2)
    return gaussian_blur2d(pixels, BLUR_KERNEL_SIZE, sigmas, border_type="replicate")


def _add_noise(pixels: Tensor, strengths: Tensor, random_values: Tensor) -> Tensor:
    seeds = (random_values * 2**31).long().tolist()
    generators = (torch.Generator(pixels.device).manual_seed(seed) for seed in seeds)
    noise = torch.stack([torch.empty_like(pixels[0]).normal_(generator=g) for g in generators])
    return pixels + MAX_NOISE_STD * strengths[:, None, None, None] * noise


TRANSFORMS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "rotation": _rotate_pixels,
    "scale": _scale_pixels,
    "gain": _apply_gain,
    "blur": _blur_pixels,
    "noise": _add_noise,
}
"""Each takes pixels (B, C, H, W), and two uniform samples (B,). They apply in this order."""


def check_transform_names(value: Any) -> tuple[str, ...]:
    """Return the distinct names in `value`, which is a list of them or one, in applied order."""
    names = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(names, Sequence) or any(name not in tuple(TRANSFORMS) for name in names):
        raise ParameterError(f"augment must be a list of {', '.join(TRANSFORMS)}, got {value!r}")
    return tuple(name for name in TRANSFORMS if name in names)


def get_multiplicity(transform_names: Sequence[str]) -> int:
    """Return how many training items each image becomes, including itself."""
    return 1 + COPIES_PER_TRANSFORM * len(transform_names)


class Augmentation:
    """Defines item i as a copy of image i mod `image_count`. The first of each is unedited.

    Args:
        transform_names: keys of `TRANSFORMS`.
        image_count: the number of source images.
        seed: seeds each copy's parameters.
    """

    def __init__(self, transform_names: Sequence[str], image_count: int, seed: int) -> None:
        self.transform_names = transform_names
        shape = get_multiplicity(transform_names), image_count, len(transform_names)
        generator = torch.Generator().manual_seed(seed)
        choices, strengths, random_values = torch.rand(3, *shape, generator=generator, device="cpu")
        is_applied = choices < COMBINATION_PROBABILITY
        is_applied[0] = False
        for copy_index in range(1, len(is_applied)):
            # An image's copies for one transform cover its range evenly.
            transform, stratum = divmod(copy_index - 1, COPIES_PER_TRANSFORM)
            is_applied[copy_index, :, transform] = True
            strengths[copy_index, :, transform].add_(stratum).div_(COPIES_PER_TRANSFORM)
        self._is_applied = is_applied.flatten(0, 1)
        self._parameters = torch.stack([strengths, random_values], 3).flatten(0, 1)

    def edit_batch(self, images: Images, item_indices: Sequence[int]) -> Images:
        """Turn a prepared batch of source images into the items `item_indices`."""
        if not self.transform_names:
            return images
        items = torch.tensor(item_indices, device="cpu")
        stacks, groups = images.split_unpadded()
        edited = [self._edit_stack(s, items[rows]) for s, rows in zip(stacks, groups, strict=True)]
        return images.replace_pixels(Images.from_groups(ShapeGroups(edited, groups)).pixels)

    def _edit_stack(self, stack: Tensor, items: Tensor) -> Tensor:
        stack = stack.clone()
        for column, name in enumerate(self.transform_names):
            if rows := self._is_applied[items, column].nonzero()[:, 0].tolist():
                parameters = self._parameters[items[rows], column].to(stack.device)
                indices = to_device_tensor(rows, stack.device)
                stack[indices] = TRANSFORMS[name](stack[indices], *parameters.T)
        return stack
